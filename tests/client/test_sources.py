import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import func

from gemmtune import Client, GemmtuneError, Problem
from gemmtune.cache import Database
from gemmtune.cache.schema import results
from gemmtune.client import refresher
from gemmtune.client.api import Api
from gemmtune.client.pin_file import write_snapshot_unless_present
from gemmtune.client.snapshot_files import read_snapshot
from gemmtune.model import Timing
from gemmtune.model.snapshot import Snapshot
from tests.cache.helpers import execute
from tests.client.cpu import CPU, DEFAULT, LAYER, TUNED, random, run_layer, tuned
from tests.support.server import running_server
from tests.support.waiting import eventually

PATIENT = {"device": "cpu", "timeout_s": 120}


@pytest.fixture(autouse=True)
def _report_at_once(monkeypatch):
    monkeypatch.setattr(refresher, "REPORT_EVERY_S", 0.02)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("service")) as server, closing(Api(server.url)) as api:
        api.results.add(tuned())
        yield api


@pytest.fixture
def local(tmp_path):
    with closing(Database(tmp_path / "local.db")) as db:
        db.results.add(tuned())
        yield db


@pytest.fixture(params=["service", "local"])
def store(request):
    return request.getfixturevalue(request.param)


def layer(out_features):
    """Tests that share the service keep apart by their layers."""
    return Problem.linear(5, 12, out_features, "f32")


def misses_of(store, problem):
    return sum(each.misses for each in store.demand.most_wanted() if each.problem.key == problem.key)


def local_copies():
    return list(Path(os.environ["XDG_CACHE_HOME"]).rglob("*.part"))


def test_results_arrive_and_a_quarantine_follows_in_the_background(store, launched):
    stored = store.results.add(tuned(layer(21)))
    x, weight = random(5, 12), random(21, 12)
    with Client(store.location, refresh_s=0.05, **PATIENT) as client:
        eventually(lambda: client.solve(layer(21)))
        client.linear(x, weight)
        store.results.quarantine(stored.id, "it was wrong")
        eventually(lambda: not client.solve(layer(21)))
        client.linear(x, weight)
    assert launched == [TUNED, DEFAULT]


def test_a_miss_is_reported_once_however_often_it_runs(store):
    with Client(store.location, **PATIENT) as client, ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: client.linear(random(5, 12), random(22, 12)), range(30)))
        eventually(lambda: misses_of(store, layer(22)))
    assert misses_of(store, layer(22)) == 1


def test_a_short_program_reports_its_misses_as_it_ends(local):
    code = (
        "from gemmtune import Client, Problem\n"
        "client = Client(device='cpu', timeout_s=120)\n"
        "client.solve(Problem.linear(5, 12, 23, 'f32'))"
    )
    subprocess.run(
        [sys.executable, "-c", code], env={**os.environ, "GEMMTUNE_DB": local.location}, check=True
    )
    assert misses_of(local, layer(23)) == 1


def test_a_borrowing_client_gets_the_finalists_and_borrows_nothing_after_a_quarantine(store):
    store.results.quarantine(store.results.add(tuned(layer(24).with_n(21))).id)
    raced = (Timing(solution=tuned().solution, time_us=42),)
    store.results.add(tuned(layer(24).with_n(16)))
    store.results.add(tuned(layer(24).with_n(24), DEFAULT, is_default=True, time_us=50, runners_up=raced))
    with Client(store.location, borrow=True, refresh_s=0.05, **PATIENT) as client:
        eventually(lambda: client.solve(layer(24).with_n(20)))
        assert client.solve(layer(24).with_n(20)).borrowed_from_n == 16
        assert not client.solve(layer(24).with_n(21))


def test_an_unchanged_snapshot_is_not_fetched_again(local):
    with Client(local.location, **PATIENT) as client:
        index = client.dispatcher.refresher.index
        assert client.refresh()
        assert client.dispatcher.refresher.index is index


def test_waiting_gets_a_problem_tuned_by_the_service(tuning_server):
    with Client(tuning_server.url, **PATIENT) as client:
        assert client.solve(layer(25), wait_s=120).verified
        client.linear(random(5, 12), random(25, 12))
        assert client.stats().hits == 2


def test_waiting_on_a_database_tunes_here_and_stores_the_result(local):
    with Client(local.location, **PATIENT) as client:
        result = client.solve(layer(26), wait_s=0.2)
    assert local.results.lookup(CPU.id, [layer(26)])[0].solution == result.solution


def test_waiting_in_vain_gives_none_and_the_reason(service, caplog):
    with Client(service.location, **PATIENT) as client:
        assert client.solve(layer(27), wait_s=0.05) is None
    assert "worker" in caplog.messages[0]


def test_the_local_copy_serves_while_the_service_is_down_unless_damaged(
    local, start_server, launched, caplog
):
    server = start_server(db=local.location)
    Client(server.url, **PATIENT).close()
    [copy] = local_copies()
    whole = copy.read_bytes()
    copy.write_bytes(whole.replace(b'"skipped":0', b'"skipped":1'))
    Client(server.url, **PATIENT).close()
    assert copy.read_bytes() == whole
    assert "checksum" in caplog.text

    server.stop()
    for content in (whole, whole[:-20], b"\0\0\0"):
        copy.write_bytes(content)
        with Client(server.url, **PATIENT) as client:
            run_layer(client)
            assert "no answer" in client.stats().error
    assert launched == [TUNED, DEFAULT, DEFAULT]


def test_a_service_that_never_answers_holds_up_no_gemm(silent_url, caplog):
    with Client(silent_url, device="cpu", timeout_s=0.05, refresh_s=0.01) as client:
        for _ in range(20):
            run_layer(client)
        assert "did not answer" in client.stats().error
    assert sum("running on" in message for message in caplog.messages) == 1


def test_a_service_can_be_named_without_its_scheme(service):
    with Client(service.location.removeprefix("http://"), **PATIENT) as client:
        assert client.solve(LAYER)


def test_a_damaged_database_gives_the_defaults(tmp_path):
    (tmp_path / "damaged.db").write_text("not a database")
    with Client(tmp_path / "damaged.db", device="cpu") as client:
        run_layer(client)
        assert "damaged.db" in client.stats().error


def test_a_cache_folder_that_cannot_be_written_costs_only_a_warning(service, caplog):
    Path(os.environ["XDG_CACHE_HOME"]).write_text("a file in its place")
    with Client(service.location, **PATIENT) as client:
        assert client.solve(LAYER)
    assert "cannot keep a local copy" in caplog.text


@pytest.mark.parametrize("content", [None, b"[1]", b"{", b'{"problem": 3}', b"\xff\xfe\x00", b"[" * 100_000])
def test_a_snapshot_file_that_cannot_be_read_gives_the_defaults(tmp_path, content):
    if content is not None:
        (tmp_path / "results.jsonl").write_bytes(content)
    with Client(tmp_path / "results.jsonl", device="cpu") as client:
        run_layer(client)
        assert "results.jsonl" in client.stats().error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_backup_serves_as_a_source_without_its_withdrawn_results(local, cli, tmp_path, encoding):
    local.results.quarantine(local.results.add(tuned(layer(28))).id)
    backup = tmp_path / "backup.jsonl"
    cli("export", "--db", local.location, "--format", "jsonl", "-o", backup)
    backup.write_text(backup.read_text(), encoding=encoding, newline="\r\n")
    with Client(backup, device="cpu") as client:
        assert client.solve(LAYER)
        assert not client.solve(layer(28))


def test_ranks_that_share_a_pin_run_the_same_kernels_whatever_happens_later(local, tmp_path):
    first = Client(local.location, pin=tmp_path / "job" / "pin", **PATIENT)
    unshared = Client(local.location, pin=True, **PATIENT)
    local.results.add(tuned(layer(29)))
    second = Client(local.location, pin=tmp_path / "job" / "pin", **PATIENT)
    for client in (first, second, unshared):
        with client:
            assert not client.refresh()
            assert client.solve(LAYER)
            assert not client.solve(layer(29), wait_s=60)
            assert client.stats().etag == first.stats().etag


@pytest.mark.parametrize(("kept_share", "message"), [(0, "is empty"), (0.5, "cannot read")])
def test_an_unfinished_pin_gives_the_defaults_until_it_is_whole(local, tmp_path, caplog, kept_share, message):
    pin = tmp_path / "pin"
    Client(local.location, pin=pin, **PATIENT).close()
    whole = pin.read_bytes()
    pin.write_bytes(whole[: int(len(whole) * kept_share)])
    with Client(local.location, pin=pin, refresh_s=0.02, **PATIENT) as client:
        assert (client.solve(LAYER), message in client.stats().error, message in caplog.text) == (None, 1, 1)
        pin.write_bytes(whole)
        eventually(lambda: client.solve(LAYER) and client.stats().error is None)


def test_a_pin_that_cannot_be_looked_at_only_warns(local, tmp_path, caplog):
    with Client(local.location, pin=tmp_path / ("long" * 100) / "pin", **PATIENT) as client:
        assert client.solve(LAYER)
    assert "other ranks may run other kernels" in caplog.text


def test_a_pin_may_be_in_the_home_folder(local, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Client(local.location, pin="~/pin", **PATIENT).close()
    assert read_snapshot(tmp_path / "pin").size


def test_the_first_rank_to_write_a_pin_wins(tmp_path):
    for etag in ("first", "second"):
        write_snapshot_unless_present(Snapshot(etag=etag), tmp_path / "job" / "pin")
    assert [read_snapshot(path).etag for path in (tmp_path / "job").iterdir()] == ["first"]


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*")
def test_a_forked_child_runs_and_reports_on_its_own(local):
    def child():
        run_layer(client)
        client.solve(layer(30))
        assert (client.stats().hits, client.stats().misses) == (1, 1)
        client.close()

    with Client(local.location, **PATIENT) as client:
        run_layer(client)
        process = multiprocessing.get_context("fork").Process(target=child)
        with client.dispatcher.refresher._fetching:  # as in the middle of a refresh
            process.start()
        process.join()
        assert process.exitcode == 0
        assert client.refresh()
    assert misses_of(local, layer(30)) == 1


def test_a_client_that_is_dropped_leaves_no_thread(local):
    before = set(threading.enumerate())
    run_layer(Client(local.location, **PATIENT))
    eventually(lambda: set(threading.enumerate()) <= before)


def test_two_sources_in_the_environment_are_refused_unless_one_is_named(local, silent_url, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_SERVER", silent_url)
    monkeypatch.setenv("GEMMTUNE_DB", local.location)
    with pytest.raises(GemmtuneError, match="one place"):
        Client(device="cpu")
    assert Client(local.location, device="cpu").solve(LAYER)


def test_a_result_of_a_newer_release_is_skipped_counted_and_reported(local, caplog):
    local.results.add(tuned(layer(31)))
    newer = func.replace(results.c.brief, '"m":31,', '"m":31,"novelty":1,')
    execute(local.location, results.update().values(brief=newer))
    with Client(local.location, **PATIENT) as client:
        assert (bool(client.solve(LAYER)), client.solve(layer(31))) == (True, None)
        assert (client.stats().results, client.stats().skipped, client.stats().error) == (1, 1, None)
    assert "skipped 1 result" in caplog.messages[0]
