"""One workload tuned on several devices at once, each result committed as it finishes."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from statistics import median
from threading import Event, RLock
from typing import Protocol

from gemmtune.errors import DeviceUnavailable, Untunable
from gemmtune.model import Demand, Result, Settings, Solution, Target
from gemmtune.worker.local_tuners import abandon
from gemmtune.worker.outages import OUTAGE_S, Answer, retry_during_outage
from gemmtune.worker.outcome import Failed, Solved
from gemmtune.worker.protocols import DeviceTuner, ResultStore
from gemmtune.worker.schedule import Effort, Schedule

_RECENT_PROBLEMS = 15
# A budget that is cut at all makes the next run tune that problem again.
_NEARLY_ALL = 0.95
# A sick GPU fails at once, and would otherwise race through the problems ahead of the healthy ones.
_LOSSES_IN_A_ROW = 2


class Watcher(Protocol):
    """Called from the run's threads, one call at a time."""

    def started(self, demand: Demand) -> None: ...

    def ended(self, outcome: Solved | Failed) -> None: ...


class Run:
    """Each problem is tuned once for each distinct target; tuners with equal targets share the work.

    `guesses` holds other tools' winners by backend and problem key.
    """

    def __init__(
        self,
        store: ResultStore,
        tuners: Sequence[DeviceTuner],
        demands: Sequence[Demand],
        effort: Effort,
        guesses: Mapping[tuple[str, str], Sequence[Solution]] | None = None,
    ) -> None:
        self._store = store
        self._tuners = tuners
        self._effort = effort
        self._guesses = guesses or {}
        self._lock = RLock()
        self._stopping = Event()
        self._paces: deque[float] = deque(maxlen=_RECENT_PROBLEMS)  # time taken over time allowed
        self._tuner_counts = Counter(tuner.target for tuner in tuners)
        real = [demand for demand in demands if not demand.problem.is_empty]
        self._places = {demand.problem.key: place for place, demand in enumerate(real)}
        self._agendas = {target: self._agenda(target, real) for target in self._tuner_counts}
        self._solved = [
            Solved(demand, result, "cached")
            for agenda in self._agendas.values()
            for demand, result in agenda.cached
        ]
        self._deadline = time.monotonic() + (effort.total_budget_s or math.inf)
        self.failed: list[Failed] = []

    @property
    def solved(self) -> list[Solved]:
        """So far, by target and in the workload's order."""
        return sorted(
            self._solved, key=lambda entry: (entry.result.target.id, self._places[entry.demand.problem.key])
        )

    @property
    def targets(self) -> list[Target]:
        return list(self._agendas)

    @property
    def unfinished(self) -> int:
        return sum(agenda.unfinished for agenda in self._agendas.values())

    @property
    def left_s(self) -> float | None:
        """An estimate; None until an exhaustive run has finished a problem."""
        if not self.unfinished:
            return 0
        if self._effort.settings.exhaustive and not self._paces:
            return None
        planned_s = max(
            agenda.planned_s / min(agenda.unfinished, self._tuner_counts[target])
            for target, agenda in self._agendas.items()
            if agenda.unfinished
        )
        return max(0, min(planned_s * median(self._paces or [1]), self._deadline - time.monotonic()))

    def execute(self, watcher: Watcher) -> None:
        """However this ends, Ctrl-C included, every finished result is stored and every tuner is idle."""
        with ThreadPoolExecutor(len(self._tuners)) as pool:
            shifts = []
            try:
                for tuner in self._tuners:
                    shifts.append((tuner, pool.submit(self._work, tuner, watcher)))
                # Other searches keep to their own budgets, which never reach past the deadline.
                limit_s = self._effort.total_budget_s if self._effort.settings.exhaustive else None
                wait([shift for _, shift in shifts], limit_s, FIRST_EXCEPTION)
            finally:
                self._stopping.set()
                for tuner, shift in shifts:
                    abandon(tuner, shift)
        for _, shift in shifts:
            shift.result()

    def _agenda(self, target: Target, demands: Sequence[Demand]) -> Schedule:
        self._store.targets.add(target)
        self._store.demand.record(target.id, demands)
        problems = [demand.problem for demand in demands]
        stored = self._store.results.lookup(target.id, problems, allow_unverified=True)
        return Schedule(target, demands, stored, self._effort)

    def _work(self, tuner: DeviceTuner, watcher: Watcher) -> None:
        agenda = self._agendas[tuner.target]
        losses = 0
        while task := self._take(agenda, watcher):
            demand, settings = task
            began = time.monotonic()
            try:
                result = self._tune(tuner, demand, settings)
            except (Untunable, DeviceUnavailable) as error:
                if not self._stopping.is_set():
                    self._end(agenda, Failed(demand, agenda.target, str(error)), watcher)
                losses += isinstance(error, Untunable) and error.reason == "device_lost"
                if isinstance(error, DeviceUnavailable) or (
                    losses >= _LOSSES_IN_A_ROW and self._retire(tuner)
                ):
                    return
            else:
                losses = 0
                solved = self._commit(demand, result)
                with self._lock:
                    self._paces.append((time.monotonic() - began) / settings.budget_s)
                    self._end(agenda, solved, watcher)

    def _retire(self, tuner: DeviceTuner) -> bool:
        """Leave the rest to the target's other tuners, if it has any."""
        with self._lock:
            if self._tuner_counts[tuner.target] == 1:
                return False
            self._tuner_counts[tuner.target] -= 1
            return True

    def _take(self, agenda: Schedule, watcher: Watcher) -> tuple[Demand, Settings] | None:
        with self._lock:
            if self._stopping.is_set() or not agenda.waiting:
                return None
            settings = self._before_deadline(agenda.settings_for(agenda.waiting[0].problem))
            if settings is None:
                return None
            demand = agenda.waiting.popleft()
            watcher.started(demand)
            return demand, settings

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

    def _tune(self, tuner: DeviceTuner, demand: Demand, settings: Settings) -> Result:
        problem = demand.problem
        known = self._patiently(lambda: self._store.results.guidance(tuner.target, problem))
        hints = (*self._guesses.get((tuner.target.backend, problem.key), ()), *known.hints)
        return tuner.tune(problem, settings, known.model_copy(update={"hints": hints}))

    def _commit(self, demand: Demand, result: Result) -> Solved:
        stored = self._patiently(lambda: self._store.results.add(result))
        return Solved(demand, result, "tuned" if stored.current else "outranked")

    def _end(self, agenda: Schedule, outcome: Solved | Failed, watcher: Watcher) -> None:
        with self._lock:
            agenda.strike_off(outcome.demand.problem, tuned=isinstance(outcome, Solved))
            if isinstance(outcome, Failed):
                self.failed.append(outcome)
            else:
                self._solved.append(outcome)
            watcher.ended(outcome)

    def _patiently(self, call: Callable[[], Answer]) -> Answer:
        return retry_during_outage(
            call, give_up=lambda waited_s: waited_s > OUTAGE_S or self._stopping.is_set()
        )
