"""The client over the real hipBLASLt. The functions that are not tests run in a process on the rig."""

import json
import logging
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest

from gemmtune import Client, Problem
from gemmtune.cache import Database
from gemmtune.client import NotPrepared
from gemmtune.client.snapshot_files import (
    write_snapshot,
)
from gemmtune.client.stream_contexts import MAX_UNOWNED
from gemmtune.model.snapshot import Snapshot
from gemmtune.tuner.backends.hipblaslt.status import call
from gemmtune.tuner.confirmation import examine
from gemmtune.tuner.devices import Device, open_library
from tests.client.cpu import assert_close, random
from tests.factories import make_result
from tests.support.cli import GEMMTUNE
from tests.support.rig import read_launches

LAYER = Problem.linear(tokens=48, in_features=96, out_features=80, dtype="f32")
WORKSPACE_BYTES = 76 << 20
X, WEIGHT = random(48, 96), random(80, 96)


class OnDevice:
    """On the rig, host memory is device memory."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__array_interface__


def launches_of(work):
    log = Path(os.environ["FAKEHIP_LOG"])
    log.write_text("")
    work()
    return [launch[:2] for launch in read_launches(log)]


def pick_a_winner():
    """A result whose launches differ from the default's, and those launches."""
    out = np.empty((48, 80), "float32")
    with closing(open_library(Device("hip"))) as library, closing(library.plan(LAYER)) as plan:
        pointers = (
            *(x.ctypes.data for x in (WEIGHT, X, out, out)),
            library.runtime.allocate(WORKSPACE_BYTES),
        )

        def launches(kernel):
            return launches_of(lambda: kernel.launch(*pointers, WORKSPACE_BYTES, 0))

        default = launches(plan.default(WORKSPACE_BYTES))
        for solution in iter(plan.space(WORKSPACE_BYTES, (), exhaustive=True).propose, None):
            if (launched := launches(plan.rebuild(solution, WORKSPACE_BYTES))) != default:
                return make_result(LAYER, library.target, solution=solution), launched
    raise AssertionError("every solution launches what the default does")


def run_layer(source):
    """The launches of two calls, the client's counts, and its warnings."""
    warnings, handler = [], logging.Handler()
    handler.emit = lambda record: warnings.append(record.getMessage())
    logging.getLogger("gemmtune").addHandler(handler)
    with Client(source, device="hip:0", timeout_s=120) as client:
        launches = launches_of(lambda: [assert_close(client.linear(X, WEIGHT), X @ WEIGHT.T) for _ in "12"])
    logging.getLogger("gemmtune").removeHandler(handler)
    return launches, client.stats(), warnings


def own_target():
    with closing(open_library(Device("hip"))) as library:
        return library.target


def verdict(result):
    with closing(open_library(Device("hip"))) as library:
        return examine(library, result)


def saved(folder, *results):
    write_snapshot(Snapshot.of(results), folder / "snapshot.jsonl")
    return folder / "snapshot.jsonl"


@pytest.fixture(scope="module")
def on_old(rig, tmp_path_factory):
    with rig.process(log=tmp_path_factory.mktemp("old") / "log") as call:
        yield call


@pytest.fixture(scope="module")
def on_new(newer_rig, tmp_path_factory):
    with newer_rig.process(log=tmp_path_factory.mktemp("new") / "log") as call:
        yield call


@pytest.fixture(scope="module")
def on_more_cus(rig, tmp_path_factory):
    with rig.process(cus=110, log=tmp_path_factory.mktemp("cus") / "log") as call:
        yield call


def test_the_stored_solution_is_what_the_library_launches(on_old, tmp_path):
    result, its_launches = on_old(pick_a_winner)
    launches, stats, warnings = on_old(run_layer, saved(tmp_path, result))
    assert (launches, stats.hits, warnings) == (its_launches * 2, 2, [])
    assert on_old(verdict, result).status == "valid"


MOVES = [("on_old", "on_new"), ("on_new", "on_old"), ("on_old", "on_more_cus")]


@pytest.mark.parametrize(("tuned_on", "run_on"), MOVES)
def test_another_targets_result_is_stale_and_never_launched(request, tmp_path, tuned_on, run_on):
    (result, _), here = request.getfixturevalue(tuned_on)(pick_a_winner), request.getfixturevalue(run_on)
    default_launches, _, _ = here(run_layer, saved(tmp_path))
    launches, stats, [warning] = here(run_layer, saved(tmp_path, result))
    assert (launches, stats.rejections) == (default_launches, {"stale": 2})
    assert ("compute_units" if run_on == "on_more_cus" else "version") in warning
    assert here(verdict, result).status == "stale"


@pytest.mark.parametrize(("tuned_on", "run_on"), MOVES[:2])
@pytest.mark.parametrize("changes", [{}, {"name": ""}, {"index": 0}, {"index": 2**31 - 1}], ids=str)
def test_a_record_that_lies_about_its_target_is_never_launched(request, tmp_path, tuned_on, run_on, changes):
    (result, _), here = request.getfixturevalue(tuned_on)(pick_a_winner), request.getfixturevalue(run_on)
    lie = make_result(LAYER, here(own_target), solution=result.solution.model_copy(update=changes))
    default_launches, _, _ = here(run_layer, saved(tmp_path))
    launches, stats, [_] = here(run_layer, saved(tmp_path, lie))
    assert launches == default_launches
    assert stats.rejections in ({"renamed": 2}, {"unknown": 2})
    assert here(verdict, lie).status == "invalid"


def test_a_solution_of_this_build_for_another_problem_is_not_confirmed(on_old):
    result, _ = on_old(pick_a_winner)
    other = make_result(Problem.linear(48, 96, 80, "f64"), result.target, solution=result.solution)
    assert on_old(verdict, other)[:2] == ("invalid", "unsupported")


def test_after_an_upgrade_verify_and_the_client_say_that_the_database_is_stale(
    on_old, on_new, newer_rig, tmp_path
):
    with closing(Database(tmp_path / "old.db")) as db:
        db.results.add(on_old(pick_a_winner)[0])
    command = [*GEMMTUNE, "verify", "--db", tmp_path / "old.db", "--json"]
    verify = subprocess.run(command, env=newer_rig.env(), capture_output=True, check=False)
    assert (verify.returncode, json.loads(verify.stdout)["status"]) == (1, "stale")
    _, stats, warnings = on_new(run_layer, tmp_path / "old.db")
    assert stats.hits == 0
    assert "stale" in warnings[-1]


def compute_every_way(source):
    a, b, c, bias = random(3, 24, 40), random(40, 32), random(3, 24, 32), random(32)
    for spelling in (0, "GPU:0", "hip:0"):
        Client(source, device=spelling).close()
    with Client(source) as client:
        out = client.matmul(a, b, alpha=2, beta=3, c=c, bias=bias, activation="relu")
        assert_close(out, np.maximum(2 * a @ b + 3 * c + bias, 0))
        assert_close(client.matmul(a, b, c.copy(), beta=1), a @ b + c)
        assert_close(client.matmul(a[..., :0], b[:0], beta=2, c=c, bias=bias), 2 * c + bias)
        client.matmul(OnDevice(a), OnDevice(b), OnDevice(out))
        assert_close(out, a @ b)
        return client.device


def test_host_and_device_arrays_compute_what_numpy_does(on_old, tmp_path):
    assert on_old(compute_every_way, saved(tmp_path)) == Device("hip", 0)


def capture_and_close(source):
    """The workspaces that are held at each step, counted by the memory in use."""
    x, out = X.copy(), np.zeros((48, 80), "float32")
    with closing(open_library(Device("hip"))) as library:
        runtime = library.runtime
        streams, held, at_first = [runtime.create_stream() for _ in range(3)], [], runtime.memory_bytes()[0]
        client = Client(source, workspace="4GiB")

        def count():
            held.append((at_first - runtime.memory_bytes()[0]) >> 32)

        def capture(stream):
            operands = {"x": OnDevice(x), "weight": OnDevice(WEIGHT), "out": OnDevice(out)}
            return runtime.capture(stream, lambda: client.linear(**operands, stream=stream))

        count()
        graph = capture(streams[0])
        count()
        with pytest.raises(NotPrepared, match="prepare"):
            capture(streams[1])
        client.prepare(streams[1])
        capture(streams[1])
        count()
        client.release(streams[1], graphs_destroyed=True)
        count()
        client.close()
        count()
        x *= 2
        runtime.replay(graph, streams[2])
    assert_close(out, x @ WEIGHT.T)
    return held


def test_capture_allocates_nothing_and_closing_frees_all_that_no_graph_points_to(on_old, tmp_path):
    assert on_old(capture_and_close, saved(tmp_path, on_old(pick_a_winner)[0])) == [1, 1, 3, 2, 1]


@contextmanager
def capturing_as_pytorch_does():
    """No thread may allocate in this mode, and the null stream does not give the capture away."""
    from rocm.bindings import hip

    stream = call(hip.hipStreamCreateWithFlags, hip.hipStreamNonBlocking)
    call(hip.hipStreamBeginCapture, stream, hip.hipStreamCaptureMode.hipStreamCaptureModeGlobal)
    yield
    assert hip.hipMalloc(1)[0] == hip.hipError_t.hipErrorStreamCaptureUnsupported  # our mode was put back
    call(hip.hipStreamEndCapture, stream)


def work_in_threads_that_end(source, surroundings):
    """The workspaces that are held once the threads have ended, and after another thread's call."""
    threads = MAX_UNOWNED + 2
    with closing(open_library(Device("hip"))) as library:
        at_first, together = library.runtime.memory_bytes()[0], Barrier(threads)
        with surroundings(), Client(source, workspace="1GiB") as client:
            client.linear(X, WEIGHT)
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(lambda _: (client.linear(X, WEIGHT), together.wait()), range(threads)))
            before = (at_first - library.runtime.memory_bytes()[0]) >> 30
            assert_close(client.linear(X, WEIGHT), X @ WEIGHT.T)
            return before, (at_first - library.runtime.memory_bytes()[0]) >> 30


@pytest.mark.parametrize("surroundings", [nullcontext, capturing_as_pytorch_does])
def test_the_workspaces_of_finished_threads_are_freed(on_old, tmp_path, surroundings):
    before, after = on_old(work_in_threads_that_end, saved(tmp_path, on_old(pick_a_winner)[0]), surroundings)
    assert before - after == 2
