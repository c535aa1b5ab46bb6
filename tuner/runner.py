"""What the search needs from a device. A GPU, a child process or a recording can stand behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from gemmtune.model import Rejection, Solution
from gemmtune.model.result import RejectionReason
from gemmtune.tuner.space import Space

# Loading one kernel takes less than this. A longer load has read a file of many.
_USUAL_LOADING_S = 0.02


class Rejected(Exception):
    """A candidate cannot win, for the given reason."""

    def __init__(self, reason: RejectionReason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason: RejectionReason = reason
        self.detail = detail

    def of(self, solution: Solution) -> Rejection:
        return Rejection(solution=solution, reason=self.reason, detail=self.detail[:1000])


@dataclass(frozen=True, slots=True)
class Screened:
    solution: Solution  # as the library describes it
    time_us: float
    loading_s: float = 0.0  # what its first launch spent on loading code

    @property
    def slow_loading_s(self) -> float:
        return max(0.0, self.loading_s - _USUAL_LOADING_S)


@dataclass(frozen=True, slots=True)
class Checked:
    solution: Solution  # with the workspace that it was seen to need
    error: float
    tolerance: float


@dataclass(frozen=True, slots=True)
class Offer:
    """One provider's candidates."""

    space: Space
    to_compile: Sequence[Solution] = ()


class Runner(Protocol):
    """One problem on one device. Every method that takes a solution may raise Rejected."""

    def default(self, workspace_bytes: int) -> Solution:
        """The library's own pick under a workspace limit. Raises Untunable if it has none."""

    def space(self, hints: Sequence[Solution], exhaustive: bool) -> Space: ...

    def screen(
        self, solution: Solution, best_us: float | None, allow_lossy: bool, limit_bytes: int | None
    ) -> Screened:
        """A quick, rough time. It stops early for a kernel that is far slower than `best_us`.

        With `limit_bytes` the kernel is offered only that much workspace, now and in later calls.
        """

    def spaced_screen(
        self, solution: Solution, best_us: float | None, allow_lossy: bool, limit_bytes: int | None
    ) -> Screened:
        """The same, with launches as in `spaced_time_us`."""

    def time_us(self, solution: Solution) -> float:
        """One precise sample. Comparable with other samples, not with screening."""

    def spaced_time_us(self, solution: Solution) -> float:
        """The same with a small kernel that writes B before each launch. That kernel's time is taken off."""

    def times_under_load_us(self, order: Sequence[Solution], warm_up_s: float) -> list[float]:
        """A sample for each, taken with no pause on a device that has been kept busy for `warm_up_s`."""

    def check(self, solution: Solution, other_scalars: bool) -> Checked:
        """Compare the whole output with a reference; with `other_scalars`, for other alphas and betas too."""


class RunnerWithProviders(Runner, Protocol):
    def offer_of(self, provider: str, hints: Sequence[Solution], most_compiled: int | None) -> Offer | None:
        """Compiling starts now. With no limit, the search is exhaustive.

        None if it has no candidate, and Rejected as unsupported if it cannot express the problem.
        """

    def await_compilers(self, solutions: Sequence[Solution]) -> list[str]:
        """Returns why, for each that could not be compiled."""
