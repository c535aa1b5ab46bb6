"""Where programs written for 0.1 import these names from. New code uses `gemmtune.model` and `.errors`."""

from gemmtune.errors import DatabaseUnavailable, DatabaseUnusable, LeaseLost, NotFound, QueueFull, Refused
from gemmtune.model.guidance import Guess, Guidance
from gemmtune.model.history import Standing
from gemmtune.model.jobs import LEASE_S, Assignment, Job, JobItem, JobState, Priority, Worker, WorkerStatus
from gemmtune.model.listing import MAX_PAGE, Page, ResultFilter, Sort, TargetSummary
from gemmtune.model.misses import Miss, MissReason, Wanted
from gemmtune.model.retry import MAX_ATTEMPTS
from gemmtune.model.stored import StoredResult, result_id
from gemmtune.model.tokens import Role, Token

__all__ = [
    "LEASE_S",
    "MAX_ATTEMPTS",
    "MAX_PAGE",
    "Assignment",
    "DatabaseUnavailable",
    "DatabaseUnusable",
    "Guess",
    "Guidance",
    "Job",
    "JobItem",
    "JobState",
    "LeaseLost",
    "Miss",
    "MissReason",
    "NotFound",
    "Page",
    "Priority",
    "QueueFull",
    "Refused",
    "ResultFilter",
    "Role",
    "Sort",
    "Standing",
    "StoredResult",
    "TargetSummary",
    "Token",
    "Wanted",
    "Worker",
    "WorkerStatus",
    "result_id",
]
