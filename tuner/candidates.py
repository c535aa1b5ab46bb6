"""The candidates for one problem: their times so far, and which were rejected and why."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from gemmtune.model import Rejection, Solution
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.runner import Checked, Rejected, Runner, Screened

T = TypeVar("T")
Samples = dict[Solution, list[float]]

# Taking one sample costs a launch and a fifth more, or this much for a short kernel, which is repeated.
_SAMPLE_S_PER_LAUNCH_US = 1.2e-6
_SHORTEST_SAMPLE_S = 0.0013
# The most of the budget that one check counts for. Reading back a huge output then leaves time to confirm.
_CHECK_SHARE = 0.05


class Candidates:
    """Screens and checks each candidate once. Where the runner rejects one, a method returns None."""

    def __init__(self, runner: Runner, budget: Budget, quarantined: Sequence[Solution]) -> None:
        self._runner, self.budget = runner, budget
        self._quarantined = quarantined
        self._readings: dict[Hashable, Screened | None] = {}
        self._checks: dict[tuple[Solution, bool], Checked | None] = {}
        self.screened_us: dict[Solution, float] = {}
        self.samples_us: Samples = {}
        self.rejections: dict[Solution, Rejection] = {}
        self.best_us: float | None = None
        self.allow_lossy = False
        self.is_spaced = False  # how `screen` and `time_us` take their readings
        self.restarts = 0
        self.checking_s = 0.0

    def screen(
        self, proposal: Solution, *, lossy: bool = False, limit_bytes: int | None = None
    ) -> Screened | None:
        """With `limit_bytes`, as the kernel runs when it is offered only that much workspace."""
        key = _reading_key(proposal, None)
        if lossy and proposal in self.rejections and self.rejections[proposal].reason == "lossy_reduction":
            del self.rejections[proposal]  # it has turned out to be the default for a smaller workspace
            self._readings.pop(key, None)
        if limit_bytes is not None:
            known = self._readings.get(key)
            if known is None or known.solution.workspace_bytes > limit_bytes:
                key = _reading_key(proposal, limit_bytes)
        if key in self._readings:
            return self._readings[key]
        if proposal in self.rejections:
            return None
        lossy |= self.allow_lossy
        screen = self._runner.spaced_screen if self.is_spaced else self._runner.screen
        reading = self._attempt(proposal, lambda: screen(proposal, self.best_us, lossy, limit_bytes))
        # A proposal that the library refused may only have described its kernel wrongly, as a hint from
        # another build does. That kernel has not been tried.
        if reading or self.rejections[proposal].reason != "unsupported":
            self._readings[key] = reading
        if reading:
            self._readings.setdefault(_reading_key(reading.solution, limit_bytes), reading)
            self.screened_us.setdefault(reading.solution, reading.time_us)
            self.best_us = min(reading.time_us, self.best_us or reading.time_us)
            self.budget.refund(reading.slow_loading_s)
        return reading

    def screen_with_less(self, solution: Solution, limit_bytes: int) -> Screened | None:
        """A kernel that needs more workspace than this. A Stream-K kernel can do without; others cannot."""
        without = solution.model_copy(update={"workspace_bytes": 0})
        reading = self.screen(without, limit_bytes=limit_bytes)
        if without in self.rejections and self.rejections[without].reason == "workspace":
            del self.rejections[without]  # it is no news
        return reading

    def time_us(self, solution: Solution) -> float | None:
        if solution in self.rejections:
            return None
        sample = self._runner.spaced_time_us if self.is_spaced else self._runner.time_us
        return self._attempt(solution, lambda: sample(solution))

    def times_under_load_us(
        self, order: Sequence[Solution], warm_up_s: float, *, suspect: Solution
    ) -> list[float] | None:
        return self._attempt(suspect, lambda: self._runner.times_under_load_us(order, warm_up_s))

    def check(self, solution: Solution, *, other_scalars: bool) -> Checked | None:
        done = self._checks.get((solution, True)) or self._checks.get((solution, other_scalars))
        if done is None and solution not in self.rejections:
            budget = self.budget
            began_s, spent_before_s = budget.elapsed_s, budget.spent_s
            done = self._attempt(solution, lambda: self._runner.check(solution, other_scalars))
            self._checks[solution, other_scalars] = done
            self.checking_s += budget.elapsed_s - began_s
            budget.refund(budget.spent_s - spent_before_s, beyond_s=_CHECK_SHARE * budget.limit_s)
        return None if solution in self.rejections else done

    def count_as_checked(self, solution: Solution) -> None:
        """For one that an earlier search has checked."""
        self._checks[solution, True] = Checked(solution, 0, 0)

    def sample_s(self, time_us: float) -> float:
        """About how long it takes to get one sample of a kernel that runs for `time_us`."""
        return max(_SHORTEST_SAMPLE_S, _SAMPLE_S_PER_LAUNCH_US * time_us)

    def round_s(self, solutions: Iterable[Solution]) -> float:
        """About how long it takes to get one sample of each."""
        return sum(self.sample_s(self.screened_us.get(solution, 0)) for solution in solutions)

    def fastest_first(self) -> list[Solution]:
        remaining = (solution for solution in self.screened_us if solution not in self.rejections)
        return sorted(remaining, key=self.screened_us.__getitem__)

    def _attempt(self, solution: Solution, call: Callable[[], T]) -> T | None:
        began_s = self.budget.elapsed_s
        try:
            if any(map(solution.matches, self._quarantined)):
                raise Rejected("quarantined", "an administrator took it out of use")
            return call()
        except Rejected as rejected:
            self.rejections[solution] = rejected.of(solution)
            if rejected.reason in ("crashed", "hung"):
                self.restarts += 1
                self.budget.refund(self.budget.elapsed_s - began_s)
            return None


def _reading_key(solution: Solution, limit_bytes: int | None) -> Hashable:
    """Each index of a kernel is timed: hipBLASLt launches a custom kernel differently under each of them."""
    return solution.kernel, solution.index, limit_bytes
