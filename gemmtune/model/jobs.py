"""The queue's values: jobs, workers, and the problems that workers hold."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from gemmtune.model.guidance import Guidance
from gemmtune.model.labels import LabelName
from gemmtune.model.problem import Problem
from gemmtune.model.providers import DeviceProviders
from gemmtune.model.result import Settings
from gemmtune.model.target import Target
from gemmtune.model.value import Label, Text, Value, optional

LEASE_S = 30.0
Priority = Annotated[int, Field(ge=-1000, le=1000, description="Higher goes first.")]
JobState = Literal["queued", "running", "done", "failed", "cancelled"]


class JobOrigin(Value):
    """Where a job's problems came from."""

    label: LabelName | None = optional(None, "Given to each of its problems.")
    source: Label = optional("", "The name of the file that was read.")
    remarks: tuple[Text, ...] = optional((), "What was assumed or left out in reading it.")


class Job(JobOrigin):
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
    blocked: str | None = optional(None, "Why none of those can work on it: each lacks a named provider.")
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
    providers: DeviceProviders | None = optional(None, "Those beside `lt`. Default: it has none.")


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
