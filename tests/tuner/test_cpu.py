"""The whole tuner, with its child process, on the CPU backend."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest

from gemmtune.errors import DeviceUnavailable, Unfit, Untunable
from gemmtune.model import Problem, Settings, Solution
from gemmtune.tuner import devices
from gemmtune.tuner.devices import Device, find_devices, open_library
from gemmtune.tuner.isolation import Child
from gemmtune.tuner.tuner import Tuner

SMALL = Problem.linear(8, 130, 140, "f32")
# Its operands take under 100 MB, and a launch takes hours.
ENDLESS = {"m": 8, "n": 8, "k": 2**20, "batch": 100_000, "stride_a": 0, "stride_b": 0}


@pytest.fixture(scope="module")
def tuner():
    with Tuner(Device("cpu")) as tuner:
        yield tuner


def test_a_result_holds_real_timings_and_a_measured_error(tuner):
    result = tuner.tune(SMALL, Settings(exhaustive=True))
    assert result.target == open_library(Device("cpu")).target
    assert result.verified
    assert 0 < result.error < result.tolerance < 1e-4
    assert result.candidates_timed >= 6
    assert result.time_us <= result.default_time_us


def test_every_alternative_computes_the_same_product():
    rng = np.random.default_rng(0)
    x, weight = rng.random((260, 300)), rng.random((270, 300))
    plan = open_library(Device("cpu")).plan(Problem.linear(260, 300, 270, "f64"))
    solutions = list(iter(plan.space(0, [], exhaustive=True).propose, None))
    assert len(solutions) >= 14
    for solution in solutions:
        out = np.full((260, 270), np.nan)
        plan.rebuild(solution, 0).launch(weight.ctypes.data, x.ctypes.data, 0, out.ctypes.data, 0, 0, 0)
        np.testing.assert_allclose(out, x @ weight.T)


def test_a_foreign_solution_is_unfit():
    with pytest.raises(Unfit, match="no solution"):
        open_library(Device("cpu")).plan(SMALL).rebuild(Solution(index=3), 0)


@pytest.mark.parametrize(
    ("changes", "reason", "message"),
    [
        ({"dtype": "bf16"}, "no_solution", "f32 and f64 only"),
        ({"m": 0}, "empty", "nothing to tune"),
        ({"m": 4_000_000, "n": 4_000_000}, "too_large", r"needs [\d,]+ MiB \(A [\d,]+ MiB"),
        (ENDLESS, "too_large", "too slow for its budget"),
    ],
)
def test_what_cannot_be_tuned_is_explained_and_the_tuner_goes_on(tuner, changes, reason, message):
    with pytest.raises(Untunable, match=message) as refusal:
        tuner.tune(Problem(**{"m": 8, "n": 8, "k": 8, "dtype": "f32"} | changes), Settings())
    assert refusal.value.reason == reason
    assert tuner.tune(SMALL, Settings(budget_s=0.01)).verified


def test_a_tuner_works_again_after_an_abort(tuner):
    tuner.abort()
    assert tuner.tune(SMALL, Settings(budget_s=0.01)).verified


def test_the_child_dies_with_its_parent_even_when_it_is_busy():
    script = """
        import os, signal
        from gemmtune.model import Problem
        from gemmtune.tuner.devices import Device
        from gemmtune.tuner.isolation import Child
        child = Child(Device("cpu"))
        child.call("open", Problem(m=1000, n=1000, k=1000, dtype="f32"), 0)
        default = child.call("default", 0)
        child._connection.send(("screen", (default, None, False)))
        os.set_inheritable(os.dup(child._connection.fileno()), True)
        quiet = [(os.POSIX_SPAWN_CLOSE, 1), (os.POSIX_SPAWN_CLOSE, 2)]
        holder = os.posix_spawn("/bin/sleep", ["sleep", "600"], {}, file_actions=quiet)
        print(holder, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    # Another process keeps the connection open, so only the lifeline can end the child, which holds stderr.
    parent = subprocess.Popen([sys.executable, "-c", f"if True:{script}"], stdout=-1, stderr=-1)
    holder = int(parent.stdout.readline())
    try:
        assert parent.communicate(timeout=120) == (b"", b"")
    finally:
        os.kill(holder, signal.SIGKILL)


@pytest.mark.parametrize("spelling", ["tpu:0", "cuda:x", "", "cuda:999", "hip:999"])
def test_a_device_that_is_not_there_gets_one_sentence(spelling):
    with pytest.raises(DeviceUnavailable) as refusal:
        find_devices(spelling)
    assert "\n" not in str(refusal.value)


def test_a_gpu_that_is_present_but_unusable_never_becomes_the_cpu(monkeypatch, tmp_path):
    def broken(kind):
        raise DeviceUnavailable("the driver does not start")

    monkeypatch.setattr(devices, "count_devices", broken)
    monkeypatch.setattr(devices, "_DRIVER_FILES", {"hip": tmp_path / "kfd", "cuda": tmp_path / "nvidiactl"})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert find_devices("auto") == [Device("cpu")]
    (tmp_path / "nvidiactl").touch()
    with pytest.raises(DeviceUnavailable, match=r"present but unusable \(the driver does not start"):
        find_devices("auto")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert find_devices("auto") == [Device("cpu")]


def test_the_child_does_not_inherit_what_would_log_or_override_its_launches(monkeypatch):
    withheld = {"TENSILE_DB", "HIPBLASLT_LOG_MASK", "CUBLASLT_LOG_LEVEL", "HIPBLASLT_TUNING_OVERRIDE_FILE"}
    for name in (*withheld, "TENSILE_DB2"):
        monkeypatch.setenv(name, "1")
    with closing(Child(Device("cpu"))) as child:
        assert psutil.Process(child.pid).environ().keys() & {*withheld, "TENSILE_DB2"} == {"TENSILE_DB2"}
