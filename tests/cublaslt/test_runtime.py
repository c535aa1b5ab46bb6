"""Memory, streams, events and graphs."""

from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest
from cuda.bindings.driver import CUstreamCaptureMode

from gemmtune.errors import LibraryError, OutOfMemory
from gemmtune.tuner.backends.protocols import beside_captures
from tests.cublaslt.common import LAYER, LAYER_NAME, config_of, driver_fails
from tests.cublaslt.fake.machine import machine
from tests.cublaslt.fake.recordings import recording


@contextmanager
def new_stream(runtime):
    stream = runtime.create_stream()
    yield stream
    runtime.destroy_stream(stream)


def test_selecting_the_device_gives_the_one_to_go_back_to(library):
    for selected, to_go_back_to in ((1, 1), (None, 0)):
        machine.thread.device = selected
        assert library.runtime.make_current() == to_go_back_to
        assert machine.thread.device == 0


def test_memory_is_filled_copied_and_counted(library):
    runtime, host = library.runtime, np.arange(8, dtype=np.uint8)
    pointer, empty = runtime.allocate(8), runtime.allocate(0)
    runtime.copy(pointer, host.ctypes.data, 8, 0)
    runtime.fill(pointer + 2, 9, 3, 0)
    runtime.copy(host.ctypes.data, pointer, 8, 0)
    runtime.synchronize(0)
    assert host.tolist() == [0, 1, 9, 9, 9, 5, 6, 7]
    free_bytes, total_bytes = runtime.memory_bytes()
    assert free_bytes < total_bytes == 80 << 30
    runtime.free(pointer)
    runtime.free(empty)


def test_too_large_an_allocation_is_out_of_memory(library):
    with pytest.raises(OutOfMemory, match="CUDA_ERROR_OUT_OF_MEMORY"):
        library.runtime.allocate(81 << 30)


def test_a_graph_runs_only_when_replayed_and_events_time_it_in_microseconds(library):
    runtime = library.runtime
    with closing(library.plan(LAYER)) as plan, new_stream(runtime) as stream, ExitStack() as cleanup:
        memory, start, stop = runtime.allocate(1024), runtime.create_event(), runtime.create_event()
        cleanup.callback(runtime.free, memory)
        cleanup.callback(runtime.destroy_event, start)
        cleanup.callback(runtime.destroy_event, stop)
        kernel = plan.default(0)

        def launch_three():
            assert runtime.is_capturing(stream)
            for _ in range(3):
                kernel.launch(memory, memory, memory, memory, 0, 0, stream)

        graph = runtime.capture(stream, launch_three)
        cleanup.callback(runtime.destroy_graph, graph)
        assert not runtime.is_capturing(stream)
        assert not machine.launches
        runtime.record(start, stream)
        runtime.replay(graph, stream)
        runtime.record(stop, stream)
        recorded_us = recording(LAYER_NAME).rows[config_of(kernel.solution)].time_us
        assert runtime.elapsed_us(start, stop) == pytest.approx(3 * recorded_us)


def test_a_capture_that_fails_is_ended(library):
    runtime = library.runtime
    with new_stream(runtime) as stream:
        with pytest.raises(LibraryError, match="CAPTURE_UNSUPPORTED"):
            runtime.capture(stream, lambda: runtime.synchronize(stream))
        assert not runtime.is_capturing(stream)
        with driver_fails("cuGraphInstantiate", "OUT_OF_MEMORY"), pytest.raises(OutOfMemory):
            runtime.capture(stream, lambda: None)


def test_the_default_stream_counts_as_captured_when_the_driver_refuses_to_say(library):
    with driver_fails("cuStreamIsCapturing", "STREAM_CAPTURE_IMPLICIT"):
        assert library.runtime.is_capturing(0)


def test_the_threads_capture_mode_is_relaxed_and_put_back(library):
    with beside_captures(library.runtime):
        assert machine.thread.capture_mode == CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    assert machine.thread.capture_mode == CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
