"""Which of a workload's problems need tuning on a target, in what order, and with what budget."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gemmtune.model import ITEM_BYTES, Demand, Problem, Result, Settings, Target

# A layer that a workload holds at this many token counts is a sweep.
SWEEP_SIZES = 10
# What a size in a sweep needs once it can start from the winner of a close one.
SWEEP_BUDGET_S = 0.4
_CLOSE_RATIO = 2

# A round-figure GPU. Only the order of the estimates matters, and that differs little between GPUs.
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
    return sorted(demands, key=lambda demand: -max(demand.calls, 1) * _estimated_us(demand.problem))


def _estimated_us(problem: Problem) -> float:
    arithmetic_us = problem.flops * ITEM_BYTES[problem.a_type] / _ONE_BYTE_FLOPS_PER_US
    return _LAUNCH_US + arithmetic_us + problem.traffic_bytes / _BYTES_PER_US


class Schedule:
    """One target's problems, split into `cached` and `waiting`, both in the order given.

    `unfinished` and `planned_s`, the sum of their likely budgets, also count what is being tuned.
    """

    def __init__(
        self, target: Target, demands: Sequence[Demand], stored: Sequence[Result | None], effort: Effort
    ) -> None:
        self.target = target
        self.cached: list[tuple[Demand, Result]] = []
        self.waiting: deque[Demand] = deque()
        self._full = self._quick = effort.settings
        if effort.quick_sweeps and self._full.budget_s > SWEEP_BUDGET_S:
            self._quick = self._full.model_copy(update={"budget_s": SWEEP_BUDGET_S})
        self._sizes = Counter(demand.problem.family for demand in demands)
        self._tuned_n: dict[str, list[int]] = defaultdict(list)

        usable = [None if effort.force else self._usable(result) for result in stored]
        for neighbour in filter(None, usable):
            self._note_tuned(neighbour.problem)
        for demand, result in zip(demands, usable, strict=True):
            if result and result.settings.covers(self.settings_for(demand.problem), target):
                self.cached.append((demand, result))
            else:
                self.waiting.append(demand)
        self.unfinished = len(self.waiting)
        self.planned_s = sum(self._least_for(demand.problem).budget_s for demand in self.waiting)

    def settings_for(self, problem: Problem) -> Settings:
        return self._least_for(problem) if self._has_close_neighbour(problem) else self._full

    def strike_off(self, problem: Problem, *, tuned: bool) -> None:
        self.unfinished -= 1
        self.planned_s -= self._least_for(problem).budget_s
        if tuned:
            self._note_tuned(problem)

    def _least_for(self, problem: Problem) -> Settings:
        return self._quick if self._sizes[problem.family] >= SWEEP_SIZES else self._full

    def _note_tuned(self, problem: Problem) -> None:
        insort(self._tuned_n[problem.family], problem.n)

    def _usable(self, result: Result | None) -> Result | None:
        if result is None or not result.settings.covers(self._quick, self.target):
            return None
        return result.within(self._full.workspace_on(self.target))

    def _has_close_neighbour(self, problem: Problem) -> bool:
        sizes, n = self._tuned_n[problem.family], problem.n
        below, above = bisect_left(sizes, n) - 1, bisect_right(sizes, n)
        close_below = below >= 0 and sizes[below] * _CLOSE_RATIO >= n
        return close_below or (above < len(sizes) and sizes[above] <= n * _CLOSE_RATIO)
