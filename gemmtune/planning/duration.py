"""How long a schedule takes: it is played through as `tune` would, with an estimate for each search."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import accumulate
from statistics import fmean

from more_itertools import map_reduce

from gemmtune.model import Demand, Result, Settings
from gemmtune.model.coverage import flops_of
from gemmtune.model.schedule import Schedule
from gemmtune.planning.plan import Duration, Shortcut, Work

# A shortcut is worth naming if it has this much of the FLOPs, and takes at most that much of a long run.
_MOST_FLOPS = 0.9
_LITTLE_TIME = 0.5
_LONG_RUN_S = 120


class SearchTimes:
    """How long a target's earlier searches took. One can end before its budget, or overrun it."""

    def __init__(self, results: Iterable[Result]) -> None:
        self._times_s = map_reduce(
            (result for result in results if result.tuning_s),
            lambda result: budget_of(result.settings),
            lambda result: result.tuning_s,
        )
        # Means, as the times are to be added up.
        self._mean_s = {budget_s: fmean(times_s) for budget_s, times_s in self._times_s.items()}

    def expected_s(self, budget_s: float | None) -> float | None:
        return self._mean_s.get(budget_s, budget_s)

    def count(self, budgets_s: Iterable[float | None]) -> int:
        return sum(len(self._times_s.get(budget_s, ())) for budget_s in set(budgets_s))


@dataclass(frozen=True, slots=True)
class Search:
    demand: Demand
    budget_s: float | None
    ends_at_s: float


def budget_of(settings: Settings) -> float | None:
    return None if settings.exhaustive else settings.budget_s


def play_through(schedule: Schedule, times: SearchTimes, devices: int) -> list[Search]:
    """Uses up the schedule. Devices matter to the budgets too: a size is quick once a neighbour has ended."""
    searches: list[Search] = []
    running: list[tuple[float, int]] = []
    now_s = 0.0
    while schedule.waiting:
        if len(running) == devices:
            now_s, ended = heappop(running)
            schedule.mark_finished(searches[ended].demand.problem, tuned=True)
        demand = schedule.waiting.popleft()
        budget_s = budget_of(schedule.settings_for(demand.problem))
        ends_at_s = now_s + (times.expected_s(budget_s) or 0)
        heappush(running, (ends_at_s, len(searches)))
        searches.append(Search(demand, budget_s, ends_at_s))
    return searches


def duration_of(
    searches: Sequence[Search], times: SearchTimes, devices: int, total_budget_s: float | None
) -> Duration:
    limit_s = total_budget_s or math.inf
    is_known = all(times.expected_s(search.budget_s) for search in searches)
    whole_s = max((search.ends_at_s for search in searches), default=0)
    return Duration(
        seconds=min(whole_s, limit_s) if is_known else total_budget_s,
        devices=devices,
        timed_searches=times.count(search.budget_s for search in searches),
        beyond_total_budget=sum(search.ends_at_s > limit_s for search in searches),
        shortcut=_shortcut(searches, whole_s) if whole_s > _LONG_RUN_S and not total_budget_s else None,
    )


def _shortcut(searches: Sequence[Search], whole_s: float) -> Shortcut | None:
    so_far = list(accumulate(flops_of([search.demand]) for search in searches))
    count = next(place for place, flops in enumerate(so_far, 1) if flops >= _MOST_FLOPS * so_far[-1])
    needed_s = max(search.ends_at_s for search in searches[:count])
    if needed_s > _LITTLE_TIME * whole_s:
        return None
    return Shortcut(
        work=Work.of(each.demand for each in searches[:count]), total_budget_s=math.ceil(needed_s)
    )
