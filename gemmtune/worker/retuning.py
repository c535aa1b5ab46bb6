"""Tuning another target's problems on these devices, as after a library upgrade, and comparing the two."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from more_itertools import map_reduce

from gemmtune.model import Choice, Demand, Result, StoredResult, Target
from gemmtune.model.comparison import change
from gemmtune.model.flops_share import FlopsShare
from gemmtune.model.queries import coverage_of
from gemmtune.model.schedule import Effort
from gemmtune.model.store import Store
from gemmtune.model.workload import weight, weighted_speedup
from gemmtune.worker.outcome import Solved
from gemmtune.worker.protocols import DeviceTuner
from gemmtune.worker.retune_jobs import carry_labels, choose_old_results
from gemmtune.worker.run import Run


@dataclass(frozen=True, slots=True)
class Comparison:
    """One problem's winners on the old target and on a new one."""

    old: StoredResult
    new: Result

    @property
    def change(self) -> str:
        """`faster`, `slower` or `same`."""
        return _change(self.old.winner, self.new.winner)

    @property
    def lt_change(self) -> str:
        """The same for the Lt winners alone, where both targets have one."""
        return (
            _change(self.old, self.new) if self.old.has_lt_kernel and self.new.has_lt_kernel else self.change
        )


def _change(old: Result | Choice, new: Result | Choice) -> str:
    return change(old.time_us, new.time_us, old.spread, new.spread)


@dataclass(frozen=True, slots=True)
class RetuneReport:
    """How one new target compares with the old one. `coverage` is of all that the old one was asked for."""

    target: Target
    comparisons: tuple[Comparison, ...]
    coverage: FlopsShare | None

    @property
    def counts(self) -> Counter[str]:
        return Counter(each.change for each in self.comparisons)

    @property
    def speedup(self) -> float:
        """The compared problems' old time over their new time."""
        return weighted_speedup(
            (each.old.calls, each.old.winner.time_us, each.new.winner.time_us) for each in self.comparisons
        )


class Retune:
    """Plans a `run` of the old target's problems, the most called first. The caller executes it."""

    def __init__(
        self,
        store: Store,
        tuners: Sequence[DeviceTuner],
        effort: Effort,
        old_name: str | None = None,
        label: str | None = None,
    ) -> None:
        here = map_reduce(tuners, lambda tuner: tuner.target, lambda tuner: tuner.availability)
        self.old_target, old = choose_old_results(store, here, effort.settings, old_name, label)
        self._old = {each.problem.key: each for each in old}
        demands = [Demand(problem=each.problem, calls=each.calls) for each in self._old.values()]
        self._old_coverage = coverage_of(store, self.old_target, label)
        self.run = Run(store, tuners, demands, effort)
        for target in self.run.targets:
            carry_labels(store, target, self._old.values())

    def compare(self, solved: Solved) -> Comparison:
        return Comparison(self._old[solved.demand.problem.key], solved.result)

    def reports(self) -> list[RetuneReport]:
        """One for each new target, of the problems that are solved so far."""
        by_target = groupby(self.run.solved, key=lambda solved: solved.result.target)
        return [self._report(target, tuple(map(self.compare, solved))) for target, solved in by_target]

    def _report(self, target: Target, comparisons: tuple[Comparison, ...]) -> RetuneReport:
        flops = sum(weight(each.old.calls) * each.old.problem.flops for each in comparisons)
        return RetuneReport(target, comparisons, self._old_coverage and self._old_coverage.narrowed_to(flops))
