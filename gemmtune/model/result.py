"""What tuning found, and the evidence for it."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, model_validator

from gemmtune.model.dtypes import is_fp8
from gemmtune.model.problem import Problem
from gemmtune.model.solution import LT, NO_LT_KERNEL, ProviderBuild, Solution
from gemmtune.model.target import Target
from gemmtune.model.value import BigCount, Count, Label, Text, Value, optional, refuse

# Times that vary by more than this suggest that the device is shared.
NOISY_SPREAD = 0.05
# How a result's note begins if the search ran out of time.
CUT_SHORT = "The budget cut the search short"
# What PyTorch allows cuBLASLt for a linear layer with a bias, and for fp8.
SMALL_WORKSPACE_BYTES = 1 << 20
# PyTorch's own limits, so that a winner fits when it is exported there.
_DEFAULT_WORKSPACE_BYTES = {"hipblaslt": 76 << 20, "cublaslt": 32 << 20, "cpu": 0}

Microseconds = Annotated[float, Field(ge=1e-6, le=1e12)]
NonNegative = Annotated[float, Field(ge=0)]

RejectionReason = Literal[
    "unsupported",
    "workspace",
    "lossy_reduction",
    "launch_failed",
    "wrong_result",
    "crashed",
    "hung",
    "quarantined",
]
_FAULTS = ("wrong_result", "launch_failed", "crashed", "hung")


def _split_names(given: Any) -> Any:
    """An option or a form gives one text, such as `LT, triton` or `all`."""
    if not isinstance(given, str):
        return given
    names = given.lower().replace(",", " ").split()
    return None if names in ([], ["all"]) else names


def _tidy_names(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """One spelling, so that equal requests share a job."""
    return names and tuple(sorted({name.strip().lower() for name in names}))


ProviderNames = Annotated[
    Annotated[tuple[Label, ...], Field(max_length=100)] | None,
    BeforeValidator(_split_names),
    AfterValidator(_tidy_names),
]


class Settings(Value):
    """How hard to look."""

    budget_s: float = Field(default=2.0, gt=0, le=86_400, description="Ignored when exhaustive.")
    exhaustive: bool = False
    workspace_bytes: BigCount | None = Field(default=None, description="Default: as in PyTorch.")
    verify: bool = True
    providers: ProviderNames = optional(None, "Default: all that are available. `lt` always races.")

    def wants(self, provider: str) -> bool:
        return provider == LT or self.providers is None or provider in self.providers

    def named_beyond(self, builds: Iterable[ProviderBuild] = ()) -> list[str]:
        """The providers that are asked for by name, other than `lt` and these."""
        present = {LT, *(build.name for build in builds)}
        return [name for name in self.providers or () if name not in present]

    def with_providers(self, names: tuple[str, ...] | None) -> Self:
        return self.model_copy(update={"providers": names})

    @property
    def is_usual_effort(self) -> bool:
        """Whether all but the providers is as by default."""
        return self.with_providers(None) == Settings()

    def workspace_on(self, target: Target) -> int:
        if self.workspace_bytes is None or target.backend == "cpu":
            return _DEFAULT_WORKSPACE_BYTES[target.backend]
        return self.workspace_bytes

    def covers(self, wanted: "Settings", target: Target) -> bool:
        """Whether a search made with these settings makes one with `wanted` needless.

        That is on a device with every provider that `wanted` names. Only a result says which did race.
        """
        searched = self.exhaustive or (not wanted.exhaustive and self.budget_s >= wanted.budget_s)
        roomy = self.workspace_on(target) >= wanted.workspace_on(target)
        broad = self.providers is None if wanted.providers is None else all(map(self.wants, wanted.providers))
        return searched and roomy and broad and (self.verify or not wanted.verify)


class Timing(Value):
    """A finalist's samples in the race."""

    solution: Solution
    time_us: Microseconds
    samples_us: tuple[Microseconds, ...] = ()


class Rejection(Value):
    solution: Solution
    reason: RejectionReason
    detail: Text = ""


class Choice(Value):
    """The pick within a workspace limit, measured against the library's default for that limit."""

    workspace_limit_bytes: BigCount
    solution: Solution
    is_default: bool
    time_us: Microseconds
    default_time_us: Microseconds
    spread: NonNegative = 0.0
    error: NonNegative | None = None
    tolerance: NonNegative | None = None

    @property
    def speedup(self) -> float:
        return self.default_time_us / self.time_us


class Baseline(Value):
    """PyTorch's own call for a problem, raced against the winner. It is never a solution."""

    version: Label = Field(description="PyTorch's.")
    time_us: Microseconds = Field(description="The winner's time, times their ratio in that race.")
    is_beaten: bool = Field(description="By more than the noise.")


class Result(Value):
    """The winner for one problem on one target. If `is_default`, `solution` is the library's own pick.

    `solution` and `alternatives` are always plain Lt calls, since 0.1's clients and all exports run those.
    Where the library has no kernel, only `best` can run. The default's time is then that of PyTorch's call if
    `best` beat it, and otherwise that of `best` itself, so that no speed-up is claimed.
    """

    problem: Problem
    target: Target
    solution: Solution
    is_default: bool
    time_us: Microseconds
    default_time_us: Microseconds
    speedup: NonNegative = Field(default=0.0, description="default_time_us / time_us; always recomputed.")
    verified: bool
    check_version: Count = optional(1, "Of the numeric check, if `verified`.")
    candidates_timed: Count = 0
    tuning_s: NonNegative = Field(default=0.0, description="All of it, checking included.")
    checking_s: NonNegative = 0.0
    spread: NonNegative = Field(
        default=0.0, description="Interquartile range of the samples over their median."
    )
    error: NonNegative | None = Field(default=None, description="The largest, over the output's RMS.")
    tolerance: NonNegative | None = Field(default=None, description="What `error` was allowed to be.")
    alternatives: tuple[Choice, ...] = Field(
        default=(), description="Checked if `verified`, like the winner."
    )
    best: Choice | None = optional(None, "Another provider's solution, where that is faster still.")
    providers: tuple[ProviderBuild, ...] = optional((), "Those that took part in the search, beside `lt`.")
    pytorch: Baseline | None = optional(None, "Where the tuner had PyTorch for this GPU.")
    pytorch_fast_accum: Baseline | None = optional(None, "The same with `use_fast_accum`, for fp8.")
    runners_up: tuple[Timing, ...] = Field(default=(), description="All finalists, fastest first. Unchecked.")
    default_solution: Solution | None = None
    screened_us: tuple[Microseconds, ...] = Field(
        default=(), description="Up to 200 quantiles of the screen."
    )
    rejections: tuple[Rejection, ...] = ()
    notes: tuple[Text, ...] = ()
    settings: Settings = Settings()
    created_by: Label = ""
    created_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    borrowed_from_n: Count | None = Field(default=None, description="Set on a neighbour's; never stored.")

    @property
    def winner(self) -> "Choice | Result":
        """What a client with every provider runs. Its times are the ones to show, sort by and add up."""
        return self.best or self

    @property
    def offered(self) -> tuple[Solution, ...]:
        """Every solution that a client may run from this result."""
        solutions = [self.solution] if self.has_lt_kernel else []
        solutions += [choice.solution for choice in self.alternatives]
        if self.best:
            solutions.append(self.best.solution)
        return tuple(solutions)

    @property
    def has_lt_kernel(self) -> bool:
        return self.solution != NO_LT_KERNEL

    @property
    def beats_default(self) -> bool:
        """`is_default` alone will not do: it describes only the Lt winner."""
        if not self.has_lt_kernel:
            return self.winner.speedup > 1
        return self.best is not None or not self.is_default

    @property
    def has_fast_accum(self) -> bool:
        """Whether PyTorch's `use_fast_accum` runs another kernel here."""
        problem = self.problem  # with block scales, PyTorch refuses it
        return is_fp8(problem.a_type) and not problem.has_block_scales and self.target.backend == "cublaslt"

    def gain_over_pytorch_us(self, *, fast_accum: bool = False) -> float | None:
        """What a call saves a PyTorch program. None where PyTorch's own operator should run.

        If PyTorch was not raced, it is taken to be as fast as the library's default.
        """
        winner = self.winner
        fast_accum &= self.has_fast_accum
        if raced := self.pytorch_fast_accum if fast_accum else self.pytorch:
            # The race was against the full winner. A pick for a smaller workspace can be the slower one.
            is_faster = raced.is_beaten and winner.time_us < raced.time_us
            return raced.time_us - winner.time_us if is_faster else None
        return winner.default_time_us - winner.time_us if self.beats_default and not fast_accum else None

    def saw_fail(self, solution: Solution) -> bool:
        """Whether the search found a fault in this kernel. Only a result with its evidence can tell."""
        return any(each.reason in _FAULTS and solution.matches(each.solution) for each in self.rejections)

    @property
    def was_cut_short(self) -> bool:
        return any(note.startswith(CUT_SHORT) for note in self.notes)

    def within(self, workspace_bytes: int | None) -> Self | None:
        """This result as a consumer with that much workspace should see it; None if no kernel fits."""
        if workspace_bytes is None:
            return self
        if self.best and self.best.solution.workspace_bytes > workspace_bytes:
            without_best = self.model_copy(update={"best": None})
            return without_best.within(workspace_bytes) if self.has_lt_kernel else None
        if self.solution.workspace_bytes <= workspace_bytes:
            return self
        fitting = [
            choice for choice in self.alternatives if choice.solution.workspace_bytes <= workspace_bytes
        ]
        if not fitting:
            return None
        fastest = min(fitting, key=lambda choice: choice.time_us)
        picked = {name: value for name, value in fastest if name != "workspace_limit_bytes"}
        return self.model_copy(update={**picked, "speedup": fastest.default_time_us / fastest.time_us})

    def brief(self) -> Self:
        """Without the bulky evidence: all that a client needs."""
        bulk = {"runners_up": (), "screened_us": (), "rejections": (), "default_solution": None}
        return self.model_copy(update=bulk)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.solution.provider != LT or any(each.solution.provider != LT for each in self.alternatives):
            refuse("Result", "solution", None, "must be the Lt library's; another provider's goes in `best`")
        self.__dict__["speedup"] = self.default_time_us / self.time_us
        return self
