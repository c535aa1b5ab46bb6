"""What the database holds besides results: their standing, jobs, workers and tokens.

The service passes these values and errors on unchanged, so workers and clients need no SQL.
"""

import hashlib
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import AwareDatetime, Field, model_validator

from gemmtune.errors import GemmtuneError
from gemmtune.model.dtypes import SpelledDType
from gemmtune.model.problem import Problem
from gemmtune.model.result import Result, Settings
from gemmtune.model.solution import Solution
from gemmtune.model.target import Backend, Target
from gemmtune.model.value import BigCount, Count, Label, Text, Value

LEASE_S = 30.0
MAX_ATTEMPTS = 5
MAX_PAGE = 1000

Item = TypeVar("Item")
Priority = Annotated[int, Field(ge=-1000, le=1000, description="Higher goes first.")]
Role = Literal["read", "submit", "worker", "admin"]
JobState = Literal["queued", "running", "done", "failed", "cancelled"]
Standing = Literal["active", "quarantined", "rolled_back"]
MissReason = Literal[
    "empty", "untuned", "other_targets", "unverified", "workspace", "quarantined", "untunable"
]
Sort = Literal[
    "stored", "-stored", "speedup", "-speedup", "time_us", "-time_us", "calls", "-calls",
    "flops", "-flops", "m", "-m", "n", "-n", "k", "-k",
]  # fmt: skip


class DatabaseUnavailable(GemmtuneError):
    """The database cannot be reached or written to just now. The same call may work later."""


class DatabaseUnusable(GemmtuneError):
    """The location is wrong, or holds something that this release must not touch."""


class NotFound(GemmtuneError):
    """No target, result, job or token has that id."""


class Refused(GemmtuneError):
    """A request is ambiguous or contradicts what is stored. `field` is the argument at fault."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class LeaseLost(GemmtuneError):
    """The work was cancelled or given to another worker. Drop it and claim again."""


class QueueFull(GemmtuneError):
    """The limit on queued work is reached."""


def result_id(result: Result) -> str:
    """The same in every database and release, with or without the bulky evidence."""
    made = (result.created_at.timestamp(), result.created_by, result.tuning_s)
    found = (result.solution.index, result.solution.name, result.time_us, result.default_time_us)
    identity = (result.target.id, result.problem.key, *made, *found, result.verified)
    return hashlib.sha256("\0".join(map(str, identity)).encode()).hexdigest()[:20]


def _optional(default: object, description: str) -> Any:
    return Field(default=default, description=description, exclude_if=lambda value: value == default)


class StoredResult(Result):
    """A result with its place in the history. Any Result's JSON also reads as one."""

    id: Label = Field(default="", description="Always recomputed.")
    current: bool = Field(default=False, description="Whether it is the one for its problem and target.")
    calls: BigCount = _optional(0, "How often its problem was called on this target.")
    standing: Standing = _optional("active", "Only an active result can be current.")
    reason: Text = _optional("", "Why it is not active.")
    decided_at: AwareDatetime | None = _optional(None, "When its standing last changed.")
    ranked_at: AwareDatetime | None = _optional(
        None, "Orders the history where its maker's clock was behind."
    )

    @property
    def result(self) -> Result:
        return Result.model_construct(**{name: getattr(self, name) for name in Result.model_fields})

    @model_validator(mode="after")
    def _identify(self) -> Self:
        self.__dict__["id"] = result_id(self)
        return self


class Page(Value, Generic[Item]):
    items: tuple[Item, ...]
    next: str | None = Field(default=None, description="The cursor of the following page, if there is one.")


class ResultFilter(Value):
    """Which current results to list. A field that is left out matches everything."""

    target: Label | None = Field(default=None, description="A target's id, or a unique prefix.")
    backend: Backend | None = None
    m: Count | None = None
    n: Count | None = None
    k: Count | None = None
    batch: Count | None = None
    dtype: SpelledDType | None = Field(default=None, description="The type of A.")
    trans: Literal["NN", "NT", "TN", "TT"] | None = None
    family: Text | None = Field(default=None, description="One layer at all token counts.")
    min_speedup: float | None = None
    is_default: bool | None = None
    verified: bool | None = None
    sort: Sort = Field(default="-stored", description="A leading minus puts the largest or newest first.")


class Miss(Value):
    """Why a lookup found nothing to serve."""

    reason: MissReason
    detail: str


class Guess(Value):
    """Another tool's winner: measured early when its problem is tuned, and never served."""

    problem: Problem
    backend: Backend
    solution: Solution
    source: Label = ""


class Guidance(Value):
    """What the database knows that helps to tune one problem."""

    hints: tuple[Solution, ...] = Field(default=(), description="Best first; some are another library's.")
    incumbent: Solution | None = Field(default=None, description="The current winner, to be raced again.")
    avoid: tuple[Solution, ...] = Field(default=(), description="Quarantined for this problem.")


class Job(Value):
    """One request to tune problems on a target. It has `failed` if it ended with any problem failed."""

    id: str
    state: JobState
    target: str
    title: str = Field(description="Its problem, or how many there are.")
    priority: Priority
    settings: Settings
    force: bool
    total: int
    queued: int
    running: int
    done: int = Field(description="Including those that were cached.")
    cached: int
    failed: int
    error: str | None = Field(description="Why the first failed problem failed.")
    live_workers: int = Field(description="On its target. With none, it waits until one starts.")
    created_by: str
    created_at: AwareDatetime
    finished_at: AwareDatetime | None

    @property
    def is_finished(self) -> bool:
        return self.finished_at is not None


class JobItem(Value):
    """One of a job's problems."""

    problem: Problem
    state: JobState
    cached: bool
    attempts: int
    error: str | None = Field(description="The last failure, also while it is being retried.")
    result_id: str | None


class Worker(Value):
    """One device of one worker process."""

    id: Label = Field(min_length=1, description="Chosen by the worker; unique in the fleet.")
    host: Label = ""
    device: Label = ""
    target: Target


class WorkerStatus(Worker):
    live: bool
    seen_at: AwareDatetime
    working_on: str | None


class Assignment(Guidance):
    """A problem that one worker holds for as long as it keeps renewing the lease."""

    lease: str
    lease_s: float
    attempt: int
    problem: Problem
    target: str
    settings: Settings


class Wanted(Value):
    """A problem that lookups asked for and that has no checked result."""

    target: str
    problem: Problem
    misses: int
    queued: bool
    failure: str | None


class TargetSummary(Value):
    target: Target
    results: int = Field(description="Problems with a current result.")
    faster: int = Field(description="Those where the default was beaten.")
    mean_speedup: float | None = Field(description="Geometric mean.")
    weighted_speedup: float | None = Field(description="Default time over tuned time, summed over all calls.")
    hits: int
    misses: int
    queued: int
    running: int
    live_workers: int


class Token(Value):
    """A token without its secret, which is never stored."""

    id: str
    name: Label
    role: Role
    created_at: AwareDatetime
    revoked_at: AwareDatetime | None = None

    def allows(self, needed: Role) -> bool:
        """Every role can read, and an admin can do everything."""
        return needed == "read" or self.role in (needed, "admin")
