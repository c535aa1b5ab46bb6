"""Two targets' winners side by side."""

from typing import Literal

from pydantic import Field

from gemmtune.model.flops_share import FlopsShare
from gemmtune.model.problem import Problem
from gemmtune.model.target import Target
from gemmtune.model.value import Value

Change = Literal["faster", "slower", "same"]

# Two runs on one GPU differ by this much even where each run's own samples agree.
_DRIFT = 0.02


def change(old_us: float, new_us: float, *spreads: float) -> Change:
    """How a problem's time moved between two targets, beyond the noise of both."""
    noise = 1 + max((_DRIFT, *spreads))
    if old_us > new_us * noise:
        return "faster"
    return "slower" if new_us > old_us * noise else "same"


class ComparedWinner(Value):
    """A result's fastest solution, of whichever provider."""

    result_id: str
    provider: str
    time_us: float
    default_time_us: float


class ComparedProblem(Value):
    problem: Problem
    calls: int = Field(description="The larger of its two counts.")
    first: ComparedWinner
    second: ComparedWinner
    change: Change = Field(description="What the second target is.")


class TargetComparison(Value):
    """Of the problems with a checked result on both. `faster` and `slower` describe the second target."""

    first: Target
    second: Target
    only_first: int
    only_second: int
    faster: int
    slower: int
    same: int
    speedup: float | None = Field(description="The first's time over the second's, summed over all calls.")
    default_speedup: float | None = Field(description="The same for the libraries' own picks.")
    without_lt_kernel: int = Field(description="Left out of `default_speedup`, as a library has no kernel.")
    first_coverage: FlopsShare = Field(
        description="The problems on both, of all that the first was asked for."
    )
    second_coverage: FlopsShare
    problems: tuple[ComparedProblem, ...] = Field(description="The largest differences in total time first.")

    @property
    def shared(self) -> int:
        return self.faster + self.slower + self.same
