"""No wait of a client outlasts its timeout. Each source here stays stuck until the test has ended."""

import multiprocessing
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gemmtune import Client
from gemmtune.cache import Database
from gemmtune.cache.results import Results
from gemmtune.client import fork_guard
from gemmtune.client.local_copy import LocalCopy
from gemmtune.client.options import Options
from gemmtune.client.snapshot_files import read_snapshot
from tests.client.cpu import LAYER, run_layer, tuned
from tests.support.waiting import eventually

HASTY = {"device": "cpu", "timeout_s": 0.05, "refresh_s": 86_400}


@pytest.fixture
def _hasty(monkeypatch):
    monkeypatch.setattr(Options, "least_timeout_s", 0.05)


@pytest.fixture
def local(tmp_path):
    with Database(tmp_path / "local.db") as database:
        database.results.add(tuned())
        yield database.location


@pytest.fixture
def stick(monkeypatch):
    """`stick(owner, name)` makes a method block. It returns the events `entered` and `released`."""
    entered, released = threading.Event(), threading.Event()

    def stick(owner, name):
        method = getattr(owner, name)

        def stuck(*arguments, **options):
            entered.set()
            released.wait()
            return method(*arguments, **options)

        monkeypatch.setattr(owner, name, stuck)
        return entered, released

    yield stick
    released.set()


@pytest.mark.usefixtures("_hasty")
def test_a_silent_service_holds_up_neither_solve_nor_refresh(silent_url, caplog):
    with Client(silent_url, **HASTY) as client:
        assert (client.solve(LAYER, wait_s=0.1), client.refresh()) == (None, False)
    assert "the service did not answer within 0.15 s" in caplog.text


@pytest.mark.usefixtures("_hasty")
def test_a_locked_database_holds_up_nothing_and_is_read_once_it_is_free(postgres_url):
    import psycopg

    with Database(postgres_url) as database:
        database.results.add(tuned())
    with psycopg.connect(postgres_url) as locker:
        locker.execute("LOCK TABLE targets, problems, results")
        client = Client(postgres_url, **HASTY)
        assert (client.solve(LAYER, wait_s=0.1), client.refresh()) == (None, False)
        assert "database" in client.stats().error
        run_layer(client)
    with client:
        eventually(lambda: client.refresh() and client.solve(LAYER))


@pytest.mark.usefixtures("_hasty")
def test_a_local_copy_on_a_stuck_disk_holds_up_nothing(refusing_url, stick):
    stick(LocalCopy, "read")
    with Client(refusing_url, **HASTY) as client:
        run_layer(client)
        assert "did not answer" in client.stats().error


@pytest.mark.usefixtures("_hasty")
@pytest.mark.parametrize("in_a_file", [True, False])
def test_a_late_fetch_makes_the_pin_only_when_it_has_come(local, tmp_path, stick, caplog, in_a_file):
    file = tmp_path / "pin.jsonl"
    _, released = stick(Results, "snapshot")
    with Client(local, pin=file if in_a_file else True, **HASTY) as client:
        assert (file.exists(), client.solve(LAYER), "not pinned yet" in caplog.text) == (False, None, True)
        released.set()
        eventually(lambda: client.solve(LAYER) and client.dispatcher.refresher._pinned)
        assert not in_a_file or (eventually(file.exists) and read_snapshot(file).size == 1)


def test_a_rank_whose_fetch_fails_writes_no_pin_and_takes_the_one_that_another_writes(
    local, refusing_url, tmp_path
):
    pin = tmp_path / "pin.jsonl"
    with Client(refusing_url, pin=pin, device="cpu", refresh_s=3600) as unlucky:
        assert (pin.exists(), unlucky.solve(LAYER)) == (False, None)
        Client(local, pin=pin, device="cpu").close()
        eventually(lambda: unlucky.solve(LAYER) and unlucky.stats().error is None)


def test_an_answer_for_too_few_problems_raises_nothing_into_the_application(caplog):
    class NoAnswers(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"answers":[]}')

    with ThreadingHTTPServer(("127.0.0.1", 0), NoAnswers) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        try:
            with Client(f"127.0.0.1:{mock.server_port}", device="cpu") as client:
                assert client.solve(LAYER, wait_s=60) is None
        finally:
            mock.shutdown()
    assert "0 answers for 1 problem" in caplog.text


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*")
@pytest.mark.parametrize("ends_in_time", [True, False])
def test_a_fork_waits_until_the_sqlite_file_is_closed(local, stick, monkeypatch, ends_in_time):
    monkeypatch.setattr(fork_guard, "_MAX_WAIT_S", 60 if ends_in_time else 0)

    def child():
        assert released.is_set() == ends_in_time
        assert client.refresh() == ends_in_time
        assert ends_in_time or "was forked while" in client.stats().error
        run_layer(client)

    def release_once_the_fork_waits():
        eventually(lambda: fork_guard._guard._forking)
        released.set()

    with Client(local, device="cpu", refresh_s=0.01, report=False) as client:
        entered, released = stick(Results, "snapshot")
        entered.wait()
        if ends_in_time:
            threading.Thread(target=release_once_the_fork_waits).start()
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        released.set()
        assert (process.exitcode, client.refresh()) == (0, True)
