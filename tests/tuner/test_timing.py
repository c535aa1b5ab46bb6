"""What screening asks of the runtime. On ROCm 6.4 each graph costs a stream and device memory."""

from contextlib import closing
from unittest.mock import Mock

from gemmtune.model import Problem
from gemmtune.tuner.backends.cpu.runtime import HostRuntime
from gemmtune.tuner.buffers import Buffers
from gemmtune.tuner.timing import Stopwatch, Timer


def test_a_candidate_costs_one_graph_which_is_destroyed_only_after_the_next_reading():
    runtime = Mock(wraps=HostRuntime(), cache_bytes=1, cold_multiple=1)
    runtime.elapsed_us = lambda *_: 100.0
    with closing(Buffers(runtime, 0, Problem(m=8, n=8, k=8, dtype="f32"), 0)) as buffers:
        timer = Timer(Stopwatch(runtime), buffers)
        timer.screen(Mock(), None)
        runtime.reset_mock()
        timer.screen(Mock(), 100.0)
    assert runtime.capture.call_count == runtime.destroy_graph.call_count == 1
    assert runtime.destroy_graph.call_args.args[0] != runtime.replay.call_args.args[0]
