"""A database that refuses writes: the operator is told, and lookups go on."""

import logging

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import event

from gemmtune.cache import Database
from gemmtune.service import write_watch
from gemmtune.service.app import create_app
from tests.factories import LAYER, make_result
from tests.service.helpers import metric, refusal
from tests.support.waiting import eventually

# SQLite then fails as on a full disk.
REFUSE = {True: "PRAGMA max_page_count = 1", False: "SET default_transaction_read_only = on"}
ALLOW = {True: "PRAGMA max_page_count = 1000000", False: "SET default_transaction_read_only = off"}


@pytest.fixture
def http(database_url, monkeypatch):
    """While `http.is_full`, the database refuses writes."""
    monkeypatch.setattr(write_watch, "WATCH_S", 0.02)
    with Database(database_url) as database:
        database.results.add(make_result())
        client = TestClient(create_app(database), base_url="http://localhost")
        client.is_full = False

        @event.listens_for(database._sql._engine, "checkout")
        def configure(connection, *_):
            connection.execute((REFUSE if client.is_full else ALLOW)[database._sql.is_sqlite]).close()

        with client:
            yield client


def batch(http, *token_counts):
    problems = [LAYER.with_n(count).model_dump() for count in token_counts]
    return http.post("/v1/solve/batch", json={"problems": problems})


def test_it_shows_until_writes_work_again_and_hits_are_still_answered(http, caplog):
    caplog.set_level(logging.INFO, write_watch.__name__)
    new = range(1000, 1200)  # more than the file has free room for

    def logged():
        return [record for record in caplog.records if record.name == write_watch.__name__]

    assert http.get("/readyz?writes=true").json() == {"status": "ready"}
    http.is_full = True
    refusal(batch(http, *new), 503)
    hit, miss, *_ = batch(http, LAYER.n, *new).json()["answers"]

    assert (hit["status"], miss["status"], miss["reason"]) == ("hit", "miss", "untuned")
    assert "not queued" in miss["detail"]
    assert http.get("/readyz").raise_for_status().json()["status"] == "read_only"
    refusal(http.get("/readyz?writes=true"), 503)
    assert (metric(http, "gemmtune_database_up"), metric(http, "gemmtune_database_writable")) == (1, 0)
    eventually(logged)

    http.is_full = False
    eventually(lambda: len(logged()) > 1)
    began, ended = logged()
    assert "disk is full" in began.cause or "read-only transaction" in began.cause
    assert ended.message == "database takes writes again"
    assert metric(http, "gemmtune_database_writable") == 1
    assert http.get("/readyz?writes=true").status_code == 200
    assert not http.get("/v1/guesses").content


def test_an_idle_service_finds_out_too(http, monkeypatch):
    http.is_full = True
    monkeypatch.setattr(write_watch, "_TRY_WHILE_WELL_S", 0)

    eventually(lambda: http.get("/readyz").json()["status"] == "read_only")
