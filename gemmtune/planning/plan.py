"""A plan's values, which are also its JSON. Each `flops` and `bytes` is summed over the calls."""

from collections.abc import Iterable
from typing import Literal, Self

from gemmtune.model import Demand, Problem, Target, Value
from gemmtune.model.roofline import Roofline
from gemmtune.model.workload import weight

# `again` has a result, but `tune` would search anew.
State = Literal["cached", "again", "new", "untunable"]
WhyAgain = Literal["force", "provider", "check", "effort"]
# `partial`: only some problems have a result. `inconclusive`: all have one and show no gain, but `tune` would
# search further, or there was nothing to compare with. `other_traffic`: it would miss most of `traffic`.
Verdict = Literal["untunable", "unmeasured", "partial", "gain", "no_gain", "inconclusive", "other_traffic"]
# Who would do the tuning.
RunsOn = Literal["this_machine", "another_machine", "workers", "absent_workers"]


class Work(Value):
    problems: int = 0
    calls: int = 0
    flops: int = 0
    bytes: int = 0

    @classmethod
    def of(cls, demands: Iterable[Demand]) -> Self:
        weighed = [(weight(demand.calls), demand.problem) for demand in demands]
        return cls(
            problems=len(weighed),
            calls=sum(calls for calls, _ in weighed),
            flops=sum(calls * problem.flops for calls, problem in weighed),
            bytes=sum(calls * problem.traffic_bytes for calls, problem in weighed),
        )


class Measured(Value):
    """What the stored results say about `work`, and about nothing else."""

    work: Work
    speedup: float | None  # None if no result has a baseline
    without_baseline: int  # problems, which count as no gain
    cut_short: int  # problems whose budget was too small
    raced_with_pytorch: Work
    speedup_over_pytorch: float | None
    speedup_over_fast_accum: float | None  # the same if the fp8 calls set `use_fast_accum`
    roofline_share: float | None  # None if the target has too few results to tell

    @property
    def decisive_speedup(self) -> float:
        """Over PyTorch's calls if all were raced, since those are what a program would otherwise run."""
        is_all_raced = self.raced_with_pytorch == self.work
        return (self.speedup_over_pytorch if is_all_raced else self.speedup) or 1


class Difference(Value):
    aspect: str
    wanted: str
    found: str


class NearMiss(Value):
    """A problem that has or gets a result, and would serve another but for these differences."""

    problem: Problem
    differences: tuple[Difference, ...]


class PlannedProblem(Value):
    problem: Problem
    calls: int
    state: State
    why_again: WhyAgain | None = None
    budget_s: float | None = None  # if it would be tuned, and not exhaustively
    speedup: float | None = None


class Layer(Value):
    """A model's layer at all its token counts. Where the input names no layers, a `Problem.family`."""

    name: str
    shape: str  # for what no Problem describes, its kind
    calls: int
    flops: int | None
    bytes: int | None = None
    states: dict[State, int]  # how many problems have each
    measured: Measured | None = None


class LeftOut(Value):
    why: str
    calls: int
    flops: int | None


class Uncovered(Value):
    problem: Problem
    calls: int
    flops: int
    borrows_from_n: int | None = None
    near_miss: NearMiss | None = None


class Coverage(Value):
    """How many of an application's calls find a result. `missed` has the most FLOPs first."""

    total: Work  # what no Problem describes is in its calls and FLOPs only
    unsized_calls: int
    covered: Work
    borrowable: Work
    missed: tuple[Uncovered, ...]


class Shortcut(Value):
    """The first problems, where those are most of the work and a small part of the time."""

    work: Work
    total_budget_s: int


class Duration(Value):
    seconds: float | None  # None for an exhaustive search, unless the target has had one
    devices: int
    timed_searches: int  # how many earlier ones it is worked out from; with 0, from the budgets
    beyond_total_budget: int  # problems that would be left for the next run
    shortcut: Shortcut | None


class Plan(Value):
    verdict: Verdict
    target: Target | None
    store: str | None
    runs_on: RunsOn
    cached: Work
    to_tune: Work
    scaled_or_grouped: Work  # of those, the kinds for which libraries have had the weakest kernels
    duration: Duration
    needs_triton: Work  # may find no kernel, as Triton would not race
    left_out: tuple[LeftOut, ...]
    measured: Measured | None
    roofline: Roofline | None
    caveats: tuple[str, ...]
    coverage: Coverage  # of the workload, by the results that there are now
    traffic: Coverage | None  # of another workload, once this one is tuned
    layers: tuple[Layer, ...]
    problems: tuple[PlannedProblem, ...]
