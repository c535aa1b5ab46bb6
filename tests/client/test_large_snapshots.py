"""A client pays for the results that it uses and for those that changed."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest

from gemmtune import Client, Problem
from gemmtune.client import result_index, snapshot_files
from gemmtune.client.api import Api
from gemmtune.client.result_index import ResultIndex
from gemmtune.client.snapshot_files import read_snapshot, write_snapshot
from gemmtune.model import snapshot, snapshot_part
from gemmtune.model.pruning import PruneRequest
from gemmtune.model.snapshot import Snapshot
from tests.client.cpu import CPU, DEFAULT, LAYER, tuned
from tests.factories import MI300X, results_in
from tests.support.server import running_server

PROBLEMS = [Problem.linear(n, 12, 7, "f32") for n in range(1, 41)]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("large")) as server, Api(server.url) as api:
        api.backup.restore(map(tuned, PROBLEMS))
        yield api


@pytest.fixture
def parsed(monkeypatch):
    """The lines that clients have parsed."""
    lines, parse = [], result_index.parse_result_line
    monkeypatch.setattr(result_index, "parse_result_line", lambda line: lines.append(line) or parse(line))
    return lines


def files():
    return {path.name: path.stat().st_ino for path in Path(os.environ["XDG_CACHE_HOME"]).rglob("*.part")}


def test_only_what_is_used_is_parsed_and_only_what_changed_is_written(api, parsed):
    Client(api.location, device="cpu").close()
    before = files()
    with Client(api.location, device="cpu") as client:
        assert (client.stats().results, parsed, files()) == (40, [], before)
        assert all(map(client.solve, PROBLEMS[:2]))

        api.results.add(tuned(PROBLEMS[0], DEFAULT))
        assert client.refresh()

        assert [client.solve(problem).solution.name == DEFAULT for problem in PROBLEMS[:2]] == [True, False]
    assert (len(parsed), len(files().items() - before.items())) == (3, 1)


def test_a_pruned_result_leaves_the_client_and_its_copy(api):
    api.results.add(tuned(retired := Problem.linear(5, 12, 99, "f32")))
    api.labels.add(CPU.id, "retired", [retired])
    with Client(api.location, device="cpu") as client:
        assert client.solve(retired)
        before, shown = files(), api.pruning.prune(PruneRequest(label="retired"))
        api.pruning.prune(PruneRequest(label="retired", confirmation=shown.confirmation))
        assert client.refresh()
        assert (client.solve(retired), len(files())) == (None, len(before) - 1)


def test_a_refresh_puts_right_a_copy_that_another_process_has_set_back(api):
    with Client(api.location, device="cpu") as client:
        cache = Path(os.environ["XDG_CACHE_HOME"])
        earlier = {path: path.read_bytes() for path in cache.rglob("*.part")}
        api.results.add(tuned(PROBLEMS[2], DEFAULT))
        assert client.refresh()
        right = files().keys()

        shutil.rmtree(cache)
        for path, content in list(earlier.items())[1:]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        assert client.refresh()

    assert files().keys() == right != {path.name for path in earlier}


def test_the_copy_that_release_0_1_left_serves_only_while_the_service_is_down(api, refusing_url):
    only_in_copy = Problem.linear(5, 12, 97, "f32")
    for url, is_used in ((refusing_url, True), (api.location, False)):
        service = hashlib.sha256(url.encode()).hexdigest()[:16]
        copy = Path(os.environ["XDG_CACHE_HOME"]) / "gemmtune" / "snapshots" / f"{service}-{CPU.id}.jsonl"
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(tuned(only_in_copy).model_dump_json())
        with Client(url, device="cpu") as client:
            assert bool(client.solve(only_in_copy)) == is_used


def test_a_pin_is_read_without_parsing_it_unless_it_was_saved_anew(tmp_path, monkeypatch):
    written = Snapshot.of(map(tuned, PROBLEMS), "etag", [LAYER.key], skipped=2)
    write_snapshot(written, pin := tmp_path / "pin")
    with monkeypatch.context() as patch:
        patch.setattr(snapshot_files, "split_line", None)
        assert read_snapshot(pin) == written

    pin.write_text(pin.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_snapshot(pin) == written
    pin.write_text(pin.read_text(encoding="utf-8-sig").replace("40.0", "41.0", 1))
    with pytest.raises(snapshot_files.DamagedSnapshot, match="checksum"):
        read_snapshot(pin)


def test_a_saved_snapshot_has_the_results_that_solve_waited_for(api, tmp_path):
    with Client(api.location, device="cpu") as client:
        stored = api.results.add(tuned(Problem.linear(5, 12, 98, "f32")))
        assert client.solve(stored.problem, wait_s=60)
        client.save(tmp_path / "saved.jsonl")
    assert len(results_in(read_snapshot(tmp_path / "saved.jsonl"))) == 41
    api.results.quarantine(stored.id)


def test_keys_with_one_hash_are_told_apart(monkeypatch):
    for module in (snapshot, snapshot_part, result_index):
        monkeypatch.setattr(module, "short_hash", lambda text: 7)
    results = [tuned(PROBLEMS[0], target=MI300X), *map(tuned, PROBLEMS[:2])]
    index = ResultIndex(Snapshot.of(results), CPU, lambda: None)
    assert [index.find(problem) for problem in PROBLEMS[:3]] == [*results[1:], None]
