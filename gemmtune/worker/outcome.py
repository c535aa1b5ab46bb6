"""How each problem of a run ended, and what the run gained."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gemmtune.model import Demand, Result, Target
from gemmtune.model.workload import weighted_speedup


@dataclass(frozen=True, slots=True)
class Solved:
    """`outranked` is an unchecked result: it was stored, but an earlier checked one stays current."""

    demand: Demand
    result: Result
    how: Literal["tuned", "cached", "outranked"]


@dataclass(frozen=True, slots=True)
class Failed:
    demand: Demand
    target: Target
    why: str


def gain(solved: Iterable[Solved]) -> float:
    """The workload's time with the defaults over its time with the winners."""
    return weighted_speedup(
        (each.demand.calls, each.result.winner.default_time_us, each.result.winner.time_us) for each in solved
    )


def gain_over_pytorch(solved: Iterable[Solved]) -> float | None:
    """The same against PyTorch's own calls, for the problems where they were raced."""
    timings = [
        (each.demand.calls, raced.time_us, raced.time_us - (each.result.gain_over_pytorch_us() or 0))
        for each in solved
        if (raced := each.result.pytorch)
    ]
    return weighted_speedup(timings) if timings else None
