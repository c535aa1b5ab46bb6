"""How each problem of a run ended, and what the run gained."""

from collections.abc import Iterable, Sequence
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


def gain_over_pytorch(solved: Iterable[Solved], *, fast_accum: bool = False) -> float | None:
    """The same against PyTorch's own calls, for the problems where they were raced."""
    timings = []
    for each in solved:
        result = each.result
        if raced := (result.pytorch_fast_accum if fast_accum else None) or result.pytorch:
            saved_us = result.gain_over_pytorch_us(fast_accum=fast_accum) or 0
            timings.append((each.demand.calls, raced.time_us, raced.time_us - saved_us))
    return weighted_speedup(timings) if timings else None


def gain_over_fast_accum(solved: Sequence[Solved]) -> float | None:
    """For a program that sets `use_fast_accum`, which no key shows. None if that mode was never raced."""
    was_raced = any(each.result.pytorch_fast_accum for each in solved)
    return gain_over_pytorch(solved, fast_accum=True) if was_raced else None
