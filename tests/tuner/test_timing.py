"""What screening asks of the runtime. On ROCm 6.4 each graph costs a stream and device memory."""

from contextlib import closing
from unittest.mock import Mock

import pytest

from gemmtune.model import Problem
from gemmtune.tuner.backends.cpu.runtime import HostRuntime
from gemmtune.tuner.buffers import Buffers
from gemmtune.tuner.timing import Stopwatch, Timer


def test_a_candidate_costs_one_graph_which_is_destroyed_only_after_the_next_reading():
    runtime = Mock(wraps=HostRuntime(), cache_bytes=1, cold_multiple=1)
    runtime.elapsed_us = lambda *_: 100.0
    with closing(Buffers(runtime, 0, Problem(m=8, n=8, k=8, dtype="f32"), 0)) as buffers:
        timer = Timer(Stopwatch(runtime), buffers)
        timer.screen(Mock(["launch", "solution"]), None)
        runtime.reset_mock()
        timer.screen(Mock(["launch", "solution"]), 100.0)
    assert runtime.capture.call_count == runtime.destroy_graph.call_count == 1
    assert runtime.destroy_graph.call_args.args[0] != runtime.replay.call_args.args[0]


@pytest.mark.parametrize(
    ("weight_kib", "multiple", "cold", "rotating"),
    [
        (16, 1, 20, 20),
        (16, 4, 20, 80),
        (3, 4, 107, 214),
        (1, 4, 255, 255),
        (400, 1, 1, 1),
        (400, 4, 1, 4),
        (2000, 4, 1, 1),
    ],
)
def test_the_rotation_is_whole_sets_of_copies_that_each_overflow_the_cache(
    weight_kib, multiple, cold, rotating
):
    runtime = Mock(wraps=HostRuntime(), cache_bytes=64 << 10, cold_multiple=multiple)
    with closing(Buffers(runtime, 0, Problem(m=256, n=1, k=weight_kib, dtype="f32"), 0)) as buffers:
        assert (buffers.cold_copies, buffers.copies) == (cold, rotating)
