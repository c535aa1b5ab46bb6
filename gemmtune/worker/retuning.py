"""Tuning another target's problems on these devices, as after a library upgrade, and comparing the two."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from gemmtune.errors import GemmtuneError
from gemmtune.model import Demand, Result, StoredResult, Target, TargetSummary
from gemmtune.model.schedule import Effort
from gemmtune.model.store import Store
from gemmtune.model.target import match_target
from gemmtune.model.workload import weighted_speedup
from gemmtune.worker.outcome import Solved, change
from gemmtune.worker.protocols import DeviceTuner
from gemmtune.worker.run import Run


@dataclass(frozen=True, slots=True)
class Comparison:
    """One problem's winners on the old target and on a new one."""

    old: StoredResult
    new: Result

    @property
    def change(self) -> str:
        """`faster`, `slower` or `same`."""
        return change(self.old, self.new)


@dataclass(frozen=True, slots=True)
class RetuneReport:
    """How one new target compares with the old one."""

    target: Target
    comparisons: tuple[Comparison, ...]

    @property
    def counts(self) -> Counter[str]:
        return Counter(each.change for each in self.comparisons)

    @property
    def speedup(self) -> float:
        """The workload's old time over its new time."""
        return weighted_speedup(
            (each.old.calls, each.old.time_us, each.new.time_us) for each in self.comparisons
        )


class Retune:
    """Plans a `run` of the old target's problems, the most called first. The caller executes it."""

    def __init__(
        self, store: Store, tuners: Sequence[DeviceTuner], effort: Effort, old_name: str | None = None
    ) -> None:
        here = [tuner.target for tuner in tuners]
        self.old_target = choose_old_target(store.targets.summaries(), here, old_name)
        results = store.results.current(self.old_target.id, allow_unverified=True)
        self._old = {each.problem.key: each for each in results}
        demands = [Demand(problem=each.problem, calls=each.calls) for each in self._old.values()]
        self.run = Run(store, tuners, demands, effort)

    def compare(self, solved: Solved) -> Comparison:
        return Comparison(self._old[solved.demand.problem.key], solved.result)

    def reports(self) -> list[RetuneReport]:
        """One for each new target, of the problems that are solved so far."""
        by_target = groupby(self.run.solved, key=lambda solved: solved.result.target)
        return [RetuneReport(target, tuple(map(self.compare, solved))) for target, solved in by_target]


def choose_old_target(stored: Sequence[TargetSummary], here: Sequence[Target], name: str | None) -> Target:
    """Without a name, another target with the same device is preferred: that is an older library."""
    others = [summary.target for summary in stored if summary.results and summary.target not in here]
    if not others:
        raise GemmtuneError("no other target has results here, so there is nothing to carry over")
    devices = {target.device_name for target in here}
    same_device = [target for target in others if target.device_name in devices]
    try:
        return match_target(others if name else same_device or others, name)
    except GemmtuneError as error:
        raise GemmtuneError(f"--from: {error}") from error
