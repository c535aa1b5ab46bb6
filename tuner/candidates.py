"""The candidates for one problem: who has been screened, who is out and why."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from gemmtune.model import Rejection, Solution
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.runner import Checked, Rejected, Runner, Screened

T = TypeVar("T")
Samples = dict[Solution, list[float]]

_SHORTEST_SAMPLE_S = 0.0013
_CHECK_SHARE = 0.05  # of the budget


class Candidates:
    """Passes calls to the bench once, keeps the answers, and turns a rejection into None."""

    def __init__(self, bench: Runner, budget: Budget, avoid: Iterable[Solution]) -> None:
        self._bench, self.budget = bench, budget
        self._avoided = {solution.kernel for solution in avoid}
        self._readings: dict[object, Screened | None] = {}
        self._checks: dict[Solution, Checked | None] = {}
        self.screened_us: dict[Solution, float] = {}
        self.samples_us: Samples = {}
        self.rejections: dict[Solution, Rejection] = {}
        self.best_us: float | None = None
        self.allow_lossy = False
        self.restarts = 0
        self.checking_s = 0.0

    def screen(self, proposal: Solution, *, lossy: bool = False) -> Screened | None:
        if _identity(proposal) in self._readings:
            return self._readings[_identity(proposal)]
        lossy |= self.allow_lossy
        reading = self._attempt(proposal, lambda: self._bench.screen(proposal, self.best_us, lossy))
        self._readings[_identity(proposal)] = reading
        if reading:
            self._readings.setdefault(_identity(reading.solution), reading)
            self.screened_us.setdefault(reading.solution, reading.time_us)
            self.best_us = min(reading.time_us, self.best_us or reading.time_us)
        return reading

    def time_us(self, solution: Solution) -> float | None:
        if solution in self.rejections:
            return None
        return self._attempt(solution, lambda: self._bench.time_us(solution))

    def check(self, solution: Solution) -> Checked | None:
        if solution not in self._checks and solution not in self.rejections:
            began_s, spent_before_s = self.budget.elapsed_s, self.budget.spent_s
            self._checks[solution] = self._attempt(solution, lambda: self._bench.check(solution))
            self.checking_s += self.budget.elapsed_s - began_s
            # A very large output must not eat the rounds that confirm its winner.
            self.budget.excuse(self.budget.spent_s - spent_before_s - _CHECK_SHARE * self.budget.limit_s)
        return None if solution in self.rejections else self._checks[solution]

    def sample_s(self, time_us: float) -> float:
        """About what one call of `time_us` costs for a kernel of that speed."""
        return max(_SHORTEST_SAMPLE_S, 1.2e-6 * time_us)

    def round_s(self, runners: Iterable[Solution]) -> float:
        return sum(self.sample_s(self.screened_us.get(runner, 0)) for runner in runners)

    def fastest_first(self) -> list[Solution]:
        running = (solution for solution in self.screened_us if solution not in self.rejections)
        return sorted(running, key=self.screened_us.__getitem__)

    def _attempt(self, solution: Solution, call: Callable[[], T]) -> T | None:
        began_s = self.budget.elapsed_s
        try:
            if solution.kernel in self._avoided:
                raise Rejected("quarantined", "an administrator took it out of use")
            return call()
        except Rejected as rejected:
            detail = rejected.detail[:1000]
            self.rejections[solution] = Rejection(solution=solution, reason=rejected.reason, detail=detail)
            if rejected.reason in ("crashed", "hung"):
                self.restarts += 1
                self.budget.excuse(self.budget.elapsed_s - began_s)
            return None


def _identity(solution: Solution) -> object:
    """Leaves out what only the library can fill in, so that a proposal meets its confirmed self."""
    return solution.index, solution.config, solution.name
