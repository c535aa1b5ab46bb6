"""The best speeds measured on a target, and how far a result is from them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from gemmtune.model.problem import Problem
from gemmtune.model.result import Result
from gemmtune.units import tflops


@dataclass(frozen=True, slots=True)
class Roofline:
    """Ceilings that some result has reached. The hardware's own limits are higher, and unknown here."""

    tflops_by_precision: Mapping[str, float]
    tb_per_s: float
    results: int

    @classmethod
    def of(cls, results: Collection[Result]) -> Self:
        """From one target's results."""
        peaks: dict[str, float] = {}
        tb_per_s = 0.0
        for result in results:
            problem = result.problem
            peaks[precision(problem)] = max(peaks.get(precision(problem), 0), speed_tflops(result))
            tb_per_s = max(tb_per_s, problem.traffic_bytes / result.winner.time_us / 1e6)
        return cls(peaks, tb_per_s, len(results))

    def least_us(self, problem: Problem) -> float:
        """The time under the lower ceiling. The problem's precision must be among the results'."""
        arithmetic_us = problem.flops / self.tflops_by_precision[precision(problem)] / 1e6
        return max(arithmetic_us, problem.traffic_bytes / self.tb_per_s / 1e6)


def precision(problem: Problem) -> str:
    """Each has a ceiling of its own."""
    return "tf32" if problem.compute_type == "tf32" else problem.a_type


def speed_tflops(result: Result) -> float:
    return tflops(result.problem.flops, result.winner.time_us)
