"""When a handle is made, and what is waited for before it is used."""

from contextlib import contextmanager

import pytest

from gemmtune.client.stream_contexts import StreamContexts
from gemmtune.errors import DeviceUnavailable
from gemmtune.tuner.devices import Device, open_library, open_runtime
from tests.support.rig import read_trace

_DEVICE = Device("hip")


def _calls_for_new_contexts(trace):
    """The runtime's calls for a new stream's context, and then for that of a stream being captured."""
    runtime = open_runtime(_DEVICE)
    contexts = StreamContexts(_DEVICE, runtime, workspace_bytes=0)
    plain, captured = runtime.create_stream(), runtime.create_stream()
    trace.write_text("")
    contexts.get(plain, capturing=False)
    for_plain = read_trace(trace)
    trace.write_text("")
    runtime.capture(captured, lambda: contexts.get(captured, capturing=True))
    return for_plain, read_trace(trace)


def test_a_new_handles_flags_are_cleared_before_use_and_a_capture_waits_for_nothing(rig, tmp_path):
    for_plain, for_captured = rig.call(_calls_for_new_contexts, tmp_path / "trace", trace=tmp_path / "trace")
    assert for_plain[-2:] == [("fill", 0), ("synchronize", 0)]
    assert for_captured == []


@contextmanager
def _blocking_stream_captured():
    """HIP then answers for the null stream with an error, which it also keeps as the thread's last one."""
    from rocm.bindings import hip

    from gemmtune.tuner.backends.hipblaslt.status import call

    stream = call(hip.hipStreamCreate)
    call(hip.hipStreamBeginCapture, stream, hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed)
    try:
        yield hip
    finally:
        call(hip.hipStreamEndCapture, stream)


def test_the_null_stream_counts_as_captured_while_a_blocking_stream_is(library):
    with _blocking_stream_captured() as hip:
        assert library.runtime.is_capturing(0)
        assert hip.hipGetLastError() == (hip.hipError_t.hipSuccess,)


def test_no_handle_is_made_during_such_a_capture(library):
    contexts = StreamContexts(_DEVICE, library.runtime, workspace_bytes=0)
    contexts.get(0, capturing=True)  # takes the spare
    with _blocking_stream_captured():
        contexts.ensure_spare()
        assert not contexts.has_spare
        with pytest.raises(DeviceUnavailable, match="a graph is being captured"):
            open_library(_DEVICE)
    contexts.ensure_spare()
    assert contexts.has_spare
    contexts.close(graphs_destroyed=True)
