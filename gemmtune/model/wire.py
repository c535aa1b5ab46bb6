"""The bodies of the service's requests and answers, and the limits that both ends know."""

from typing import Annotated, Any, Generic, Literal, Self

from pydantic import ConfigDict, Discriminator, Field, Tag, model_validator

from gemmtune.model.guidance import Guess
from gemmtune.model.jobs import Job, Priority
from gemmtune.model.labels import LabelName
from gemmtune.model.listing import MAX_PAGE, Item
from gemmtune.model.misses import MissReason
from gemmtune.model.problem import Problem
from gemmtune.model.result import ProviderNames, Result, Settings
from gemmtune.model.stored import StoredResult
from gemmtune.model.target import Target
from gemmtune.model.value import BigCount, Label, Text, Value, optional, refuse
from gemmtune.model.workload import Demand

MAX_BATCH = 1000
MAX_JOB_PROBLEMS = 10_000
MAX_WAIT_S = 300

_EXAMPLE: dict[str, Any] = {"m": 1024, "n": 128, "k": 1024, "dtype": "f32"}

WaitSeconds = Annotated[float, Field(ge=0, le=MAX_WAIT_S, description="How long to wait for tuning to end.")]
# The tags appear in the path of a validation error, where the service leaves them out.
TargetRef = Annotated[
    Annotated[Label, Tag("<id>")] | Annotated[Target, Tag("<object>")],
    Discriminator(lambda given: "<object>" if isinstance(given, dict | Target) else "<id>"),
]


def _list_of_at_most(count: int, min_length: int = 0) -> Any:
    """Validation stops at the first bad item, so a bad list costs no more time than a good one."""
    return Field(min_length=min_length, max_length=count, fail_fast=True)


class Targeted(Value):
    target: TargetRef | None = Field(
        default=None, description="An id or a Target. Default: the service's default, or its only one."
    )


class DemandRequest(Targeted):
    problems: list[Problem] = _list_of_at_most(MAX_BATCH)
    calls: Annotated[list[BigCount], _list_of_at_most(MAX_JOB_PROBLEMS)] | None = Field(
        default=None, description="How often each problem ran. Default: once."
    )

    @classmethod
    def of(cls, demands: list[Demand], **fields: Any) -> Self:
        return cls(
            problems=[each.problem for each in demands], calls=[each.calls for each in demands], **fields
        )

    @property
    def demands(self) -> list[Demand]:
        return [Demand(problem=problem, calls=calls) for problem, calls in self.counted]

    @property
    def counted(self) -> list[tuple[Problem, int]]:
        return list(zip(self.problems, self.calls or [1] * len(self.problems), strict=True))

    @model_validator(mode="after")
    def _one_count_each(self) -> Self:
        if self.calls is not None and len(self.calls) != len(self.problems):
            refuse(
                "DemandRequest",
                "calls",
                None,
                f"needs one count for each of the {len(self.problems)} problems",
            )
        return self


class SolveOptions(Targeted):
    workspace_bytes: BigCount | None = Field(default=None, description="The most that the caller can give.")
    wait_s: WaitSeconds = 0
    tune: bool = Field(default=True, description="Queue a miss for tuning. Needs the role `submit`.")
    neighbour: bool = Field(default=False, description="For an untuned n, accept a neighbouring n's winner.")
    providers: ProviderNames = optional(None, "Those to race for a miss. Default: the service's.")


class SolveRequest(SolveOptions):
    model_config = ConfigDict(json_schema_extra={"examples": [{"problem": _EXAMPLE, "wait_s": 10}]})

    problem: Problem


class BatchRequest(SolveOptions, DemandRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"problems": [_EXAMPLE]}]})


class JobRequest(DemandRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"problems": [_EXAMPLE]}]})

    problems: list[Problem] = _list_of_at_most(MAX_JOB_PROBLEMS, min_length=1)
    settings: Settings | None = Field(default=None, description="Default: the service's.")
    priority: Priority = 0
    force: bool = Field(default=False, description="Also tune what is cached.")
    quick_sweeps: bool = optional(
        False, "For a layer at ten or more token counts, spend 0.4 s on each size that has a tuned neighbour."
    )
    label: LabelName | None = optional(None, "A name for these problems, such as their model's.")


class RetuneRequest(Value):
    source: Label | None = Field(default=None, description="The old target. Needed if there are several.")
    target: TargetRef = Field(description="The new one.")
    label: LabelName | None = Field(default=None, description="Only the problems with this label.")
    settings: Settings | None = Field(default=None, description="Default: the service's.")
    priority: Priority = 0
    force: bool = Field(default=False, description="Also tune what the new target has cached.")


class ComparisonRequest(Value):
    first: Label = Field(min_length=1, description="A target's id, or part of its device's name.")
    second: Label = Field(min_length=1)
    label: LabelName | None = Field(default=None, description="Only the problems with this label.")
    limit: int = Field(default=100, ge=1, le=MAX_PAGE, description="On the problems that are listed.")


class LabelRequest(Targeted):
    label: LabelName
    problems: list[Problem] = _list_of_at_most(MAX_BATCH)


class LookupRequest(Targeted):
    problems: list[Problem] = _list_of_at_most(MAX_BATCH)
    workspace_bytes: BigCount | None = None
    allow_unverified: bool = False


class ProblemRequest(Targeted):
    problem: Problem


class GuidanceRequest(Value):
    target: Target
    problem: Problem


class GuessesRequest(Value):
    guesses: list[Guess] = _list_of_at_most(MAX_BATCH)


class RestoreRequest(Value):
    results: list[StoredResult] = _list_of_at_most(MAX_BATCH)


class Withdrawal(Value):
    reason: Text = ""


class Failure(Value):
    reason: Text
    permanent: bool = Field(description="Whether another attempt would end the same way.")


class Answer(Value):
    """What the service has for one problem. `empty` means that nothing is multiplied."""

    status: Literal["hit", "neighbour", "queued", "miss", "empty"]
    result: Result | None = optional(None, "For a hit or a neighbour, without the bulky evidence.")
    job: Job | None = optional(None, "The job that tunes the problem.")
    reason: MissReason | None = optional(None, "Why a miss missed.")
    detail: str | None = optional(None, "What happened, and what to do about it.")


class Answers(Value):
    answers: list[Answer]


class Items(Value, Generic[Item]):
    items: list[Item]


class ServedResults(Value):
    """Everything that is served for one target."""

    results: list[Result]


class Current(Value):
    current: StoredResult | None = Field(description="What the problem's current result now is.")


class Added(Value):
    added: int = Field(description="How many were new.")


class FieldError(Value):
    field: str
    detail: str


class ProblemDetails(Value):
    """An error, as RFC 9457 lays it out."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="What happened, and what to do about it.")
    field: str | None = optional(None, "The field, parameter or header at fault.")
    errors: list[FieldError] | None = optional(None, "The first invalid fields.")
    reason: MissReason | None = optional(None, "Why a lookup missed.")
