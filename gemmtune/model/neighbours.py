"""Borrowing a solution for an untuned token count from the tuned ones on either side of it."""

from collections.abc import Iterable
from dataclasses import dataclass

from gemmtune.model.problem import Problem
from gemmtune.model.result import Baseline, Result
from gemmtune.model.solution import Solution

# A solution must beat the default by this much on both sides. Between them the default may switch to a
# better kernel, which would overtake a narrow lead.
MIN_SPEEDUP = 1.03
# It must also be within this of the best kernel on both sides. If the default is the best kernel in between,
# this is the most that borrowing loses.
MAX_LAG = 1.03
# The most that the two tuned sizes may differ, as a ratio. Further apart, they say little about the middle.
MAX_SPAN = 2
# How many tuned sizes on each side are looked at. The nearest may lie differently in memory, and not count.
NEAREST_EACH_SIDE = 8


@dataclass(frozen=True, slots=True)
class _Candidate:
    owner: Result
    speedup: float


def borrow(problem: Problem, family: Iterable[Result], workspace_bytes: int | None = None) -> Result | None:
    """A neighbour's winner, if at the nearest tuned n on each side it beat the default and was near the best.

    `family` holds one target's current results, with their finalists; unrelated ones are ignored.
    The times of the answer are estimates, and the caller's library must still confirm it at the real size.
    """
    # A grouped key already covers a range of n. With block scales, cuBLASLt 13.1 has kernels that are right
    # only while each multiprocessor gets one tile, so a check at one n says nothing of another.
    if problem.groups or problem.has_block_scales:
        return None
    peers = sorted(family, key=lambda result: abs(result.problem.n - problem.n))
    below = _nearest(problem, (peer for peer in peers if peer.problem.n < problem.n))
    above = _nearest(problem, (peer for peer in peers if peer.problem.n > problem.n))
    if below is None or above is None or above.problem.n > MAX_SPAN * below.problem.n:
        return None
    # Only a winner has had its numbers checked, so other finalists are never borrowed.
    candidates = [
        _Candidate(owner, min(_speedup_if_near_best(side, owner.solution) for side in (below, above)))
        for owner in (above.within(workspace_bytes), below.within(workspace_bytes))
        if owner is not None and not owner.is_default
    ]
    best = max(candidates, key=lambda candidate: candidate.speedup, default=None)
    if best is None or best.speedup < MIN_SPEEDUP:
        return None
    position = (problem.n - below.problem.n) / (above.problem.n - below.problem.n)
    default_time_us = (1 - position) * below.default_time_us + position * above.default_time_us
    return Result(
        problem=problem,
        target=best.owner.target,
        solution=best.owner.solution,
        is_default=False,
        time_us=default_time_us / best.speedup,
        default_time_us=default_time_us,
        pytorch=_baseline_between(below.pytorch, above.pytorch, position),
        pytorch_fast_accum=_baseline_between(below.pytorch_fast_accum, above.pytorch_fast_accum, position),
        verified=best.owner.verified,
        notes=(f"Not timed at this size: estimated from n={below.problem.n} and n={above.problem.n}.",),
        settings=best.owner.settings,
        created_by=best.owner.created_by,
        created_at=best.owner.created_at,
        borrowed_from_n=best.owner.problem.n,
    )


def _baseline_between(below: Baseline | None, above: Baseline | None, position: float) -> Baseline | None:
    """PyTorch counts as beaten only if it was on both sides."""
    if below is None or above is None:
        return next((side for side in (below, above) if side and not side.is_beaten), None)
    time_us = (1 - position) * below.time_us + position * above.time_us
    return Baseline(version=above.version, time_us=time_us, is_beaten=below.is_beaten and above.is_beaten)


def _nearest(problem: Problem, peers: Iterable[Result]) -> Result | None:
    return next((peer for peer in peers if _differs_only_in_n(peer.problem, problem)), None)


def _differs_only_in_n(tuned: Problem, wanted: Problem) -> bool:
    try:
        return tuned.family == wanted.family and tuned.with_n(wanted.n).key == wanted.key
    except ValueError:  # its padded strides leave no room for that n
        return False


def _speedup_if_near_best(side: Result, solution: Solution) -> float:
    speedup = _speedup(side, solution)
    return speedup if speedup * MAX_LAG >= side.speedup else 0.0


def _speedup(side: Result, solution: Solution) -> float:
    """What was measured for a solution at one size; 0 if it was not among the finalists there."""
    if side.solution.kernel == solution.kernel:
        return side.speedup
    times_us = {timing.solution.kernel: timing.time_us for timing in side.runners_up}
    if solution.kernel not in times_us:
        return 0.0
    # The default's time in the same rounds is the fairer one to compare with.
    raced_default_us = side.default_solution and times_us.get(side.default_solution.kernel)
    return (raced_default_us or side.default_time_us) / times_us[solution.kernel]
