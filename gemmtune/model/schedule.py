"""Which of a workload's problems need tuning on a target, in what order, and with what budget.

`gemmtune tune`, jobs and `Client.solve` all plan their work here.
"""

from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gemmtune.model.checks import needs_new_check
from gemmtune.model.dtypes import ITEM_BYTES
from gemmtune.model.problem import Problem
from gemmtune.model.providers import DeviceProviders, misses_a_provider
from gemmtune.model.result import Result, Settings
from gemmtune.model.workload import Demand, tuned_n, weight

# A sweep is one layer at this many token counts or more.
SWEEP_SIZES = 10
# Enough for a size in a sweep, once it can start from the winner of a size within _CLOSE_RATIO of it.
SWEEP_BUDGET_S = 0.4
_CLOSE_RATIO = 2

# Rough figures for any GPU. They only order the problems, and that order differs little between GPUs.
_LAUNCH_US = 3
_ONE_BYTE_FLOPS_PER_US = 1e9
_BYTES_PER_US = 2e6


@dataclass(frozen=True, slots=True)
class Effort:
    """How much work a run may do."""

    settings: Settings
    force: bool = False
    quick_sweeps: bool = False
    total_budget_s: float | None = None


def by_importance(demands: Iterable[Demand]) -> list[Demand]:
    """Largest calls times estimated time first."""
    return sorted(demands, key=lambda demand: -weight(demand.calls) * _estimated_us(demand.problem))


def _estimated_us(problem: Problem) -> float:
    arithmetic_us = problem.flops * ITEM_BYTES[problem.a_type] / _ONE_BYTE_FLOPS_PER_US
    return _LAUNCH_US + arithmetic_us + problem.traffic_bytes / _BYTES_PER_US


def sweep_settings(settings: Settings) -> Settings:
    return settings.model_copy(update={"budget_s": min(settings.budget_s, SWEEP_BUDGET_S)})


def is_cached(result: Result, wanted: Settings, devices: Sequence[DeviceProviders] = ()) -> bool:
    """Whether a stored result makes tuning with these settings, on one of these devices, needless."""
    if misses_a_provider(result, wanted, devices):
        return False
    searched = result.settings.model_copy(update={"verify": result.verified, "providers": None})
    fits = result.within(wanted.workspace_on(result.target)) is not None
    return fits and searched.covers(wanted, result.target) and not (wanted.verify and needs_new_check(result))


class Schedule:
    """One target's problems, split into `cached` and `waiting`, both in the order given.

    `stored` has each demand's current result, if any, and `devices` are those that will do the work.
    `unfinished` and `planned_s`, the sum of the likely budgets, count the waiting problems and those being
    tuned.
    """

    def __init__(
        self,
        demands: Sequence[Demand],
        stored: Sequence[Result | None],
        effort: Effort,
        devices: Sequence[DeviceProviders] = (),
    ) -> None:
        self.cached: list[tuple[Demand, Result]] = []
        self.waiting: deque[Demand] = deque()
        self._full = effort.settings
        self._quick = sweep_settings(self._full) if effort.quick_sweeps else self._full
        self._sizes = Counter(demand.problem.family for demand in demands)
        self._tuned_n: dict[str, list[int]] = defaultdict(list)

        usable = [
            each if each and not effort.force and is_cached(each, self._quick, devices) else None
            for each in stored
        ]
        for neighbour in filter(None, usable):
            self._note_tuned(neighbour.problem)
        for demand, result in zip(demands, usable, strict=True):
            if result and is_cached(result, self.settings_for(demand.problem), devices):
                self.cached.append((demand, result.within(self._full.workspace_on(result.target)) or result))
            else:
                self.waiting.append(demand)
        self.unfinished = len(self.waiting)
        self.planned_s = sum(self._least_for(demand.problem).budget_s for demand in self.waiting)

    def settings_for(self, problem: Problem) -> Settings:
        """Given what is tuned so far."""
        return self._least_for(problem) if self._has_close_neighbour(problem) else self._full

    def mark_finished(self, problem: Problem, *, tuned: bool) -> None:
        self.unfinished -= 1
        self.planned_s -= self._least_for(problem).budget_s
        if tuned:
            self._note_tuned(problem)

    def plan_ahead(self) -> Iterator[tuple[Demand, Settings]]:
        """For a job: take every waiting problem, with the settings that one device would give it in turn."""
        while self.waiting:
            demand = self.waiting.popleft()
            yield demand, self.settings_for(demand.problem)
            self.mark_finished(demand.problem, tuned=True)

    def _least_for(self, problem: Problem) -> Settings:
        return self._quick if self._sizes[problem.family] >= SWEEP_SIZES else self._full

    def _note_tuned(self, problem: Problem) -> None:
        insort(self._tuned_n[problem.family], tuned_n(problem))

    def _has_close_neighbour(self, problem: Problem) -> bool:
        sizes, n = self._tuned_n[problem.family], tuned_n(problem)
        below, above = bisect_left(sizes, n) - 1, bisect_right(sizes, n)
        close_below = below >= 0 and sizes[below] * _CLOSE_RATIO >= n
        return close_below or (above < len(sizes) and sizes[above] <= n * _CLOSE_RATIO)
