"""How each problem of a run ended, and what the run gained."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gemmtune.model import Demand, Result, Target

# Two runs on one GPU differ by this much even where each run's own samples agree.
_DRIFT = 0.02


@dataclass(frozen=True, slots=True)
class Solved:
    """`outranked` is an unchecked result that was stored behind a checked one."""

    demand: Demand
    result: Result
    how: Literal["tuned", "cached", "outranked"]


@dataclass(frozen=True, slots=True)
class Failed:
    demand: Demand
    target: Target
    why: str


def weighted_speedup(solved: Iterable[Solved]) -> float:
    """The workload's time with the defaults over its time with the winners."""
    weighted = [(max(entry.demand.calls, 1), entry.result) for entry in solved]
    default_us = sum(calls * result.default_time_us for calls, result in weighted)
    return default_us / sum(calls * result.time_us for calls, result in weighted)


def change(old: Result, new: Result) -> Literal["faster", "slower", "same"]:
    """How a problem's winner moved between two targets, beyond the noise of both."""
    noise = 1 + max(_DRIFT, old.spread, new.spread)
    if old.time_us > new.time_us * noise:
        return "faster"
    return "slower" if new.time_us > old.time_us * noise else "same"
