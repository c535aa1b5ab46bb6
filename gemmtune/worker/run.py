"""One workload tuned on several devices at once, each result committed as it finishes."""

import logging
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from statistics import median
from threading import Condition
from typing import Protocol

from more_itertools import map_reduce

from gemmtune.errors import DeviceUnavailable, GemmtuneError, Untunable, WrongIncumbent
from gemmtune.model import Demand, Problem, Settings, Solution, Target
from gemmtune.model.providers import holds_providers, require_only_lt
from gemmtune.model.queries import split_by_storable, why_unstorable
from gemmtune.model.retry import final_reason, is_permanent, is_worth_retrying, next_rest_s
from gemmtune.model.schedule import Effort, Schedule
from gemmtune.model.solution import LT
from gemmtune.model.store import Store
from gemmtune.worker.local_tuners import abort_and_wait
from gemmtune.worker.outages import OUTAGE_S, Answer, retry_during_outage
from gemmtune.worker.outcome import Failed, Solved
from gemmtune.worker.protocols import DeviceTuner

_RECENT_PROBLEMS = 15
# With this share of a budget left, the whole is spent: a shortened search would not count as cached later.
_NEARLY_ALL = 0.95

log = logging.getLogger(__name__)


class Watcher(Protocol):
    """Called from the run's threads, one call at a time."""

    def started(self, demand: Demand) -> None: ...

    def ended(self, outcome: Solved | Failed) -> None: ...


class Run:
    """Each problem is tuned once for each distinct target; tuners with equal targets share the work.

    `guesses` holds other tools' winners by backend and problem key. A store that is down is waited for,
    `outage_s` at most. Raises Refused if a tuner lacks a provider that the settings name. A problem that
    the store is too old to hold has failed from the start.
    """

    def __init__(
        self,
        store: Store,
        tuners: Sequence[DeviceTuner],
        demands: Sequence[Demand],
        effort: Effort,
        guesses: Mapping[tuple[str, str], Sequence[Solution]] | None = None,
        *,
        outage_s: float = OUTAGE_S,
    ) -> None:
        self._store = store
        self._tuners = tuners
        self._effort = replace(effort, settings=_feasible(effort.settings, store, tuners))
        self._guesses = guesses or {}
        self._outage_s = outage_s
        self._watcher: Watcher | None = None
        self._changed = Condition()  # guards all that follows
        self._stopping = False
        self._paces: deque[float] = deque(maxlen=_RECENT_PROBLEMS)  # time taken over time allowed
        self._working = map_reduce(tuners, lambda tuner: tuner.target)
        self._idle: Counter[Target] = Counter()  # of those, the ones between two problems
        self._failed_on: dict[tuple[Target, Demand], list[DeviceTuner]] = defaultdict(list)
        self._last_error: dict[tuple[Target, Demand], str] = {}
        real, refused = split_by_storable(store, [each for each in demands if not each.problem.is_empty])
        self._places = {demand.problem.key: place for place, demand in enumerate(real)}
        self._schedules = {target: self._plan(target, real) for target in self._working}
        self._solved = [
            Solved(demand, result, "cached")
            for schedule in self._schedules.values()
            for demand, result in schedule.cached
        ]
        self._deadline = time.monotonic() + (effort.total_budget_s or math.inf)
        self.failed = [
            Failed(each, target, why_unstorable(store)) for target in self._working for each in refused
        ]

    @property
    def solved(self) -> list[Solved]:
        """So far, by target and in the workload's order."""
        return sorted(
            self._solved, key=lambda entry: (entry.result.target.id, self._places[entry.demand.problem.key])
        )

    @property
    def targets(self) -> list[Target]:
        return list(self._schedules)

    @property
    def unfinished(self) -> int:
        return sum(schedule.unfinished for schedule in self._schedules.values())

    @property
    def left_s(self) -> float | None:
        """An estimate; None until an exhaustive run has finished a problem."""
        if not self.unfinished:
            return 0
        if self._effort.settings.exhaustive and not self._paces:
            return None
        planned_s = max(
            schedule.planned_s / min(schedule.unfinished, len(self._working[target]) or 1)
            for target, schedule in self._schedules.items()
            if schedule.unfinished
        )
        return max(0, min(planned_s * median(self._paces or [1]), self._deadline - time.monotonic()))

    def execute(self, watcher: Watcher | None = None) -> None:
        """However this ends, Ctrl-C included, every finished result is stored and every tuner is idle."""
        self._watcher = watcher
        if watcher:
            for refused in self.failed:
                watcher.ended(refused)
        with ThreadPoolExecutor(len(self._tuners)) as pool:
            threads = []
            try:
                for tuner in self._tuners:
                    threads.append((tuner, pool.submit(self._work, tuner)))
                # Other searches keep to their own budgets, which never reach past the deadline.
                limit_s = self._effort.total_budget_s if self._effort.settings.exhaustive else None
                wait([thread for _, thread in threads], limit_s, FIRST_EXCEPTION)
            finally:
                with self._changed:
                    self._stopping = True
                    self._changed.notify_all()
                for tuner, thread in threads:
                    abort_and_wait(tuner, thread)
        for _, thread in threads:
            thread.result()
        self._fail_unretried()

    def _plan(self, target: Target, demands: Sequence[Demand]) -> Schedule:
        self._store.targets.add(target)
        self._store.demand.record(target.id, demands)
        problems = [demand.problem for demand in demands]
        stored = self._store.results.lookup(target.id, problems, allow_unverified=True)
        devices = [tuner.availability for tuner in self._tuners if tuner.target == target]
        return Schedule(demands, stored, self._effort, devices)

    def _work(self, tuner: DeviceTuner) -> None:
        rest_s = 0.0
        while task := self._take(tuner, rest_s):
            try:
                self._end(tuner.target, self._tune(tuner, *task))
                rest_s = 0.0
            except Untunable as error:
                self._retry_or_fail(tuner, task[0], error, permanent=is_permanent(error))
                rest_s = 0.0 if is_permanent(error) else next_rest_s(rest_s)
            except DeviceUnavailable as error:
                with self._changed:
                    self._retry_or_fail(tuner, task[0], error, permanent=self._is_alone(tuner))
                    return self._leave(tuner)
        return self._leave(tuner)

    def _leave(self, tuner: DeviceTuner) -> None:
        with self._changed:
            self._working[tuner.target].remove(tuner)
            self._changed.notify_all()

    def _take(self, tuner: DeviceTuner, rest_s: float) -> tuple[Demand, Settings] | None:
        """The tuner's next problem. While others are being tuned it waits, as one may yet come back."""
        schedule = self._schedules[tuner.target]

        def is_over() -> bool:
            return self._stopping or not schedule.unfinished

        def has_rested() -> bool:
            # Resting only helps while another tuner is at work.
            return not rest_s or self._idle[tuner.target] == len(self._working[tuner.target])

        with self._changed:
            self._idle[tuner.target] += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: is_over() or has_rested(), rest_s)
            self._changed.wait_for(lambda: is_over() or self._next_for(tuner))
            self._idle[tuner.target] -= 1
            demand = None if is_over() else self._next_for(tuner)
            settings = demand and self._before_deadline(schedule.settings_for(demand.problem))
            if not (demand and settings):
                return None
            schedule.waiting.remove(demand)
            if self._watcher:
                self._watcher.started(demand)
            return demand, settings

    def _next_for(self, tuner: DeviceTuner) -> Demand | None:
        """A problem whose last attempt failed on this tuner is left to another, if there is one."""
        for demand in self._schedules[tuner.target].waiting:
            suited = self._suited_to(tuner.target, demand.problem)
            if tuner in suited and (
                len(suited) == 1 or self._failed_on[tuner.target, demand][-1:] != [tuner]
            ):
                return demand
        return None

    def _suited_to(self, target: Target, problem: Problem) -> list[DeviceTuner]:
        """A problem that may need Triton is left to the tuners that have it, while there are any."""
        working, settings = self._working[target], self._effort.settings
        return [
            each for each in working if not each.availability.lacks_triton_for(problem, settings)
        ] or working

    def _is_alone(self, tuner: DeviceTuner) -> bool:
        return len(self._working[tuner.target]) == 1

    def _before_deadline(self, settings: Settings) -> Settings | None:
        """With the budget cut to the time that is left; None if that is too little to be of use."""
        left_s = self._deadline - time.monotonic()
        if settings.exhaustive:
            return settings if left_s > 0 else None
        if left_s >= settings.budget_s * _NEARLY_ALL:
            return settings
        if left_s < settings.budget_s / 2:
            return None
        return settings.model_copy(update={"budget_s": left_s})

    def _tune(self, tuner: DeviceTuner, demand: Demand, settings: Settings) -> Solved:
        problem, began = demand.problem, time.monotonic()
        known = self._ask_store(lambda: self._store.results.guidance(tuner.target, problem))
        hints = (*self._guesses.get((tuner.target.backend, problem.key), ()), *known.hints)
        try:
            result = tuner.tune(problem, settings, known.model_copy(update={"hints": hints}))
        except WrongIncumbent as error:
            outcome = self._quarantine_current(tuner.target, problem)
            raise Untunable(error.reason, f"{error}, {outcome}") from error
        stored = self._ask_store(lambda: self._store.results.add(result))
        with self._changed:
            self._paces.append((time.monotonic() - began) / settings.budget_s)
        return Solved(demand, result, "tuned" if stored.current else "outranked")

    def _quarantine_current(self, target: Target, problem: Problem) -> str:
        """Returns the end of a sentence that tells the user what was done."""
        try:
            for stored in self._store.results.history(target.id, problem):
                if stored.current:
                    self._store.results.quarantine(stored.id, "it failed the numeric check")
        except GemmtuneError as error:
            return f"and is still served, as it could not be quarantined ({error}); use `gemmtune quarantine`"
        return "and is now quarantined"

    def _retry_or_fail(
        self, tuner: DeviceTuner, demand: Demand, error: Exception, *, permanent: bool
    ) -> None:
        with self._changed:
            if self._stopping:
                return
            failures = self._failed_on[tuner.target, demand]
            failures.append(tuner)
            if isinstance(error, Untunable):
                self._last_error[tuner.target, demand] = str(error)
            if is_worth_retrying(len(failures), permanent=permanent):
                self._schedules[tuner.target].waiting.appendleft(demand)
                self._changed.notify_all()
            else:
                why = final_reason(str(error), len(failures), permanent=permanent)
                self._end(tuner.target, Failed(demand, tuner.target, why))

    def _fail_unretried(self) -> None:
        """A problem that failed, and for whose next attempt no time was left, must not pass for untried."""
        for (target, demand), why in self._last_error.items():
            if demand in self._schedules[target].waiting:
                self._end(target, Failed(demand, target, why))

    def _end(self, target: Target, outcome: Solved | Failed) -> None:
        with self._changed:
            schedule = self._schedules[target]
            schedule.mark_finished(outcome.demand.problem, tuned=isinstance(outcome, Solved))
            if isinstance(outcome, Failed):
                self.failed.append(outcome)
            else:
                self._solved.append(outcome)
            if self._watcher:
                self._watcher.ended(outcome)
            self._changed.notify_all()

    def _ask_store(self, call: Callable[[], Answer]) -> Answer:
        return retry_during_outage(call, give_up=lambda waited_s: waited_s > self._outage_s or self._stopping)


def _feasible(settings: Settings, store: Store, tuners: Sequence[DeviceTuner]) -> Settings:
    for tuner in tuners:
        tuner.availability.require(settings, tuner.target.device_name)
    builds = (build for tuner in tuners for build in tuner.availability.builds)
    if not any(settings.wants(build.name) for build in builds) or holds_providers(store.features):
        return settings
    require_only_lt(settings, store.location)
    # Other providers' gains would be shown and then lost, and no result would ever count as cached.
    log.warning("only the provider lt races, because %s is too old to keep the others", store.location)
    return settings.with_providers((LT,))
