"""The rig's own arithmetic and settings, on which every other check here rests.

The functions that are not tests run in a process on the rig.
"""

import ctypes
import os
import time
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np
import pytest

from gemmtune.tuner.devices import Device, open_library
from tests.hipblaslt.common import candidates, small
from tests.support.rig import read_launches, read_trace

SIDE = 8
SIZE = SIDE * SIDE
IDEAL_BYTES = 3 << 20
SQUARE = small(m=SIDE, n=SIDE, k=SIDE, dtype="f32")


@pytest.mark.parametrize("seed", range(4))
def test_computing_late_gives_what_computing_at_once_would(library, seed):
    """Random GEMMs, copies, fills and frees on overlapping memory, against NumPy doing each at once."""
    runtime, rng = library.runtime, Random(seed)
    mirrors = {runtime.allocate(8 * 3 * SIZE): np.zeros(3 * SIZE) for _ in range(5)}
    kernels = {
        (beta, ld): library.plan(small(m=SIDE, n=SIDE, k=SIDE, dtype="f64", beta=beta, ldd=ld)).default(0)
        for beta in (0, 0.5)
        for ld in (SIDE, 2 * SIDE)
    }

    def place(block, ld=SIDE):
        start = rng.choice([0, 4, SIZE])
        return block + 8 * start, mirrors[block][start : start + SIDE * ld].reshape(SIDE, ld)[:, :SIDE]

    def multiply():
        (beta, ld), kernel = rng.choice(list(kernels.items()))
        blocks = rng.sample(list(mirrors), 4)
        (a, a_values), (b, b_values), (d, d_values) = place(blocks[0]), place(blocks[1]), place(blocks[2], ld)
        c, c_values = place(blocks[3], ld) if beta and rng.random() < 0.5 else (d, d_values)
        kernel.launch(a, b, c, d, 0, 0, 0)
        d_values[...] = (a_values @ b_values).T + beta * c_values

    def stretch(size):
        block, start = rng.choice(list(mirrors)), rng.randint(0, 3 * SIZE - size)
        return block + 8 * start, mirrors[block][start : start + size]

    for _ in range(1500):
        step = rng.choice([*["multiply"] * 6, "upload", "upload", "fill", "copy", "read", "free"])
        address, values = stretch(rng.choice([5, SIZE, 3 * SIZE]))
        if step == "multiply":
            multiply()
        elif step == "upload":
            values[...] = [rng.uniform(-0.3, 0.3) for _ in values]
            fresh = values.copy()
            runtime.copy(address, fresh.ctypes.data, fresh.nbytes, 0)
        elif step == "fill":
            values[...] = 0
            runtime.fill(address, 0, values.nbytes, 0)
        elif step == "copy":
            source, source_values = stretch(len(values))
            values[...] = source_values.copy()
            runtime.copy(address, source, values.nbytes, 0)
        elif step == "free":
            runtime.free(block := rng.choice(list(mirrors)))
            del mirrors[block]
            mirrors[runtime.allocate(8 * 3 * SIZE)] = np.zeros(3 * SIZE)
        else:
            seen = np.empty_like(values)
            runtime.copy(seen.ctypes.data, address, seen.nbytes, 0)
            np.testing.assert_allclose(seen, values, rtol=1e-9, atol=1e-300)


def test_host_arrays_are_computed_at_once(library):
    problem = small(m=300, n=270, k=530, dtype="f32", alpha=2)
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((300, 530), np.float32), rng.standard_normal((530, 270), np.float32)
    d = np.zeros((270, 300), np.float32)
    library.plan(problem).default(0).launch(*(array.ctypes.data for array in (a, b, d, d)), 0, 0, 0)
    np.testing.assert_allclose(d, 2 * (a @ b).T, atol=1e-3)


def launch(library, kernel, workspace=0, workspace_bytes=0, stream=0):
    operands = [library.runtime.allocate(4 * SIZE) for _ in "abcd"]
    kernel.launch(*operands, workspace, workspace_bytes, stream)


def hip_runtime():
    return ctypes.CDLL(f"{os.environ['ROCM_PATH']}/lib/libamdhip64.so")


def test_a_stream_k_kernel_needs_its_workspace_only_where_that_is_offered(library):
    with patch.dict(os.environ, FAKEHIP_STREAM_K=f"{IDEAL_BYTES}@"):
        plan = library.plan(SQUARE)
        limits = (0, IDEAL_BYTES - 1, IDEAL_BYTES, 2 * IDEAL_BYTES)
        picks = [plan.default(limit).solution for limit in limits]
        rebuilt = [plan.rebuild(picks[0], limit).solution for limit in limits]
    for solutions in (picks, rebuilt):
        assert [solution.workspace_bytes for solution in solutions] == [0, 0, IDEAL_BYTES, IDEAL_BYTES]


def test_only_the_named_kernels_are_stream_k(library):
    plan = library.plan(small(trans_b="N"))
    plain = candidates(plan, 0)
    tile = next(part for part in plain[0].name.split("_") if part.startswith("MT"))
    with patch.dict(os.environ, FAKEHIP_STREAM_K=f"{IDEAL_BYTES}@_{tile}_"):
        rebuilt = [plan.rebuild(solution, IDEAL_BYTES).solution for solution in plain]
    needs = {(f"_{tile}_" in solution.name, solution.workspace_bytes) for solution in rebuilt}
    assert needs == {(True, IDEAL_BYTES), (False, 0)}


def run_stream_k(limit_bytes, passed_bytes):
    """The virtual time of one launch, and how many bytes of the workspace it wrote."""
    library = open_library(Device("hip"))
    workspace, seen = library.runtime.allocate(2 * IDEAL_BYTES), np.empty(2 * IDEAL_BYTES, np.uint8)
    launch(library, library.plan(SQUARE).default(limit_bytes), workspace, passed_bytes)
    library.runtime.copy(seen.ctypes.data, workspace, seen.nbytes, 0)
    return read_launches(Path(os.environ["FAKEHIP_LOG"]))[-1].virtual_ns, np.count_nonzero(seen)


def test_a_stream_k_launch_uses_its_workspace_or_is_slower(rig, tmp_path):
    with rig.process(stream_k=f"{IDEAL_BYTES}@", log=tmp_path / "log") as call:
        fast_ns, written_bytes = call(run_stream_k, 2 * IDEAL_BYTES, 2 * IDEAL_BYTES)
        assert written_bytes == IDEAL_BYTES
        assert call(run_stream_k, IDEAL_BYTES, IDEAL_BYTES - 1) == (int(1.4 * fast_ns), 0)
        assert call(run_stream_k, IDEAL_BYTES - 1, IDEAL_BYTES) == (int(1.4 * fast_ns), 0)


def time_launches(count):
    """The wall time of each launch and its wait, in ns. Other load on the machine can only add to it."""
    library = open_library(Device("hip"))
    kernel, times_ns = library.plan(SQUARE).default(0), []
    for _ in range(count):
        start_ns = time.monotonic_ns()
        launch(library, kernel)
        library.runtime.synchronize(0)
        times_ns.append(time.monotonic_ns() - start_ns)
    return times_ns


def test_paced_launches_take_their_virtual_time(rig, tmp_path):
    times_ns = rig.call(time_launches, 3, pace=1000, log=tmp_path / "log")
    for wall_ns, logged in zip(times_ns, read_launches(tmp_path / "log"), strict=True):
        assert wall_ns >= logged.virtual_ns >= 10_000_000


def test_the_first_launch_loads_the_code_object(rig, tmp_path):
    first_ns, _ = rig.call(time_launches, 2, load_ms=200, trace=tmp_path / "trace")
    calls = [call for call, _ in read_trace(tmp_path / "trace")]
    assert calls[-5:] == ["load", "launch", "synchronize", "launch", "synchronize"]
    assert first_ns >= 200_000_000


def launch_on_a_new_stream():
    library = open_library(Device("hip"))
    stream = library.runtime.create_stream()
    launch(library, library.plan(SQUARE).default(0), stream=stream)
    library.runtime.synchronize(0)
    return stream


def test_the_trace_shows_which_stream_each_call_used(rig, tmp_path):
    stream = rig.call(launch_on_a_new_stream, trace=tmp_path / "trace")
    calls = read_trace(tmp_path / "trace")
    assert ("fill", 0) in calls  # a new handle clears its flags
    assert calls[-2:] == [("launch", stream), ("synchronize", 0)]


def name_and_address():
    from rocm.bindings import hip

    open_library(Device("hip"))
    (_, properties), address = hip.hipGetDeviceProperties(0), ctypes.create_string_buffer(16)
    hip_runtime().hipDeviceGetPCIBusId(address, len(address), 0)
    return properties.name, properties.pciBusID, address.value


def test_a_device_may_have_no_name_and_keeps_its_pci_address_when_others_are_hidden(rig):
    assert rig.call(name_and_address, name="", devices=4, HIP_VISIBLE_DEVICES="2") == ("", 3, b"0000:03:00.0")


@pytest.mark.parametrize(("flags", "error"), [(0, 906), (1, 0)], ids=["blocking", "non-blocking"])
def test_asking_about_the_null_stream_fails_while_a_blocking_one_is_captured(library, flags, error):
    hip, stream, status, errors = hip_runtime(), ctypes.c_void_p(), ctypes.c_int(), []
    hip.hipStreamCreateWithFlags(ctypes.byref(stream), flags)

    def ask():
        errors.append(hip.hipStreamIsCapturing(None, ctypes.byref(status)))

    library.runtime.capture(stream.value, ask)
    ask()
    assert errors == [error, 0]  # 906 is hipErrorStreamCaptureImplicit
