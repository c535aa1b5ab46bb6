import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import make_url

from gemmtune.cache import Database
from gemmtune.errors import DatabaseUnavailable, DatabaseUnusable
from tests.cache.helpers import TARGET, WORKER, served_index, won_by
from tests.factories import LAYER


def test_the_default_is_a_file_in_the_data_folder_with_a_write_ahead_log(tmp_path):
    with Database() as db, closing(sqlite3.connect(db.location)) as raw:
        assert db.location == str(tmp_path / "xdg-data" / "gemmtune" / "gemmtune.db")
        assert raw.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_a_path_and_its_url_are_the_same_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Database("new folder/naïve #1.db") as db:
        db.results.add(won_by(1))
    with Database(f"sqlite:///{tmp_path}/new folder/naïve #1.db") as db:
        assert served_index(db) == 1


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (".", "is a folder"),
        ("notes.txt", "not a database"),
        ("notes.txt/inside.db", "cannot create"),
        ("other.db", "another program's table"),
        ("sqlite://", "in memory"),
        ("mysql://me:hunter2@localhost/db", "mysql is not"),
        ("postgresql://me:hunter2@localhost:port/db", "malformed"),
        ("postgresql:/me:hunter2@localhost/db", "malformed"),
        ("postgresql://me:x@hunter2@localhost/db", "%40"),
        ("host=localhost password=hunter2", "malformed"),
    ],
)
def test_a_wrong_location_is_explained_and_left_untouched(tmp_path, monkeypatch, given, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("Not a database. " * 20)
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE recipes (name)")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(DatabaseUnusable, match=complaint) as refusal:
        Database(given)
    assert "hunter2" not in str(refusal.value)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg", "postgresql+psycopg2"])
def test_the_usual_spellings_of_a_postgres_url_work(postgres_url, scheme):
    with Database(f"{scheme}://{postgres_url.partition('://')[2]}") as db:
        assert db.targets.all() == []


def test_a_file_that_stays_locked_is_unavailable_but_can_be_read(tmp_path):
    with Database(tmp_path / "a.db", lock_wait_s=0) as db, closing(sqlite3.connect(db.location)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(DatabaseUnavailable, match="locked"):
            db.results.add(won_by(1))
        assert served_index(db) is None
        other.rollback()
        assert db.results.add(won_by(1)).current


def test_an_outage_is_reported_without_the_password_and_ends_unaided(private_postgres):
    url = make_url(private_postgres.url).set(password="hunter2", query={"sslpassword": "hunter2"})
    url = url.render_as_string(hide_password=False)
    with Database(url) as db:
        db.targets.add(WORKER.target)
        db.jobs.request(TARGET, [LAYER])
        lease = db.queue.claim(WORKER).lease
        private_postgres.stop()
        with Database(url, lazy=True) as late:
            for call in (
                db.ping,
                db.targets.all,
                lambda: db.queue.finish(lease, won_by(1)),
                late.targets.all,
            ):
                with pytest.raises(DatabaseUnavailable, match="is unavailable") as outage:
                    call()
                assert "hunter2" not in str(outage.value) + db.location
            private_postgres.start()
            db.queue.finish(lease, won_by(1))
            assert served_index(late) == 1
            # A restart between two calls goes unnoticed.
            private_postgres.restart()
            assert db.results.add(won_by(2)).current
            assert served_index(late) == 2
