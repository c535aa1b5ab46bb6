"""The least time that a problem could take on this GPU."""

from contextlib import closing

import torch

from benchmarks.retime import Retimer
from gemmtune.model import Problem
from gemmtune.tuner.backends.protocols import Library


class Roofline:
    """Ceilings measured here: a large copy, and the best of some large products of each type."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._flops_per_us: dict[str, float] = {}
        source = torch.randn(1 << 28, device="cuda")
        copy = source.clone()
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(10):
            copy.copy_(source)
        stop.record()
        stop.synchronize()
        self._bytes_per_us = 10 * 2 * source.nbytes / (start.elapsed_time(stop) * 1000)

    def floor_us(self, problem: Problem) -> float:
        if problem.a_type not in self._flops_per_us:
            large = Problem.linear(4096, 8192, 4224, problem.a_type)
            with closing(Retimer(self._library, large)) as retimer:
                time_us = retimer.times_us({0: retimer.pytorch}, rounds=3, spaced=False)[0]
            self._flops_per_us[problem.a_type] = large.flops / time_us
        return max(
            problem.flops / self._flops_per_us[problem.a_type], problem.traffic_bytes / self._bytes_per_us
        )
