"""The frozen values that every other package shares. They are also the JSON."""

from gemmtune.model.clients import ClientReport, ClientStatus
from gemmtune.model.comparison import TargetComparison
from gemmtune.model.dtypes import ITEM_BYTES, ComputeType, DType, parse_dtype
from gemmtune.model.guidance import Guess, Guidance
from gemmtune.model.jobs import Assignment, Job, JobItem, JobState, Worker, WorkerStatus
from gemmtune.model.labels import LabelSummary
from gemmtune.model.listing import Page, ResultFilter, TargetSummary
from gemmtune.model.matrix import Matrix
from gemmtune.model.misses import Miss, Wanted
from gemmtune.model.problem import Problem
from gemmtune.model.pruning import Pruned, PruneRequest
from gemmtune.model.result import SMALL_WORKSPACE_BYTES, Baseline, Choice, Rejection, Result, Settings, Timing
from gemmtune.model.solution import Config, ProviderBuild, Solution
from gemmtune.model.stored import StoredResult
from gemmtune.model.target import Backend, Target
from gemmtune.model.tokens import Role, Token
from gemmtune.model.value import Value, explain
from gemmtune.model.workload import Demand

__all__ = [
    "ITEM_BYTES",
    "SMALL_WORKSPACE_BYTES",
    "Assignment",
    "Backend",
    "Baseline",
    "Choice",
    "ClientReport",
    "ClientStatus",
    "ComputeType",
    "Config",
    "DType",
    "Demand",
    "Guess",
    "Guidance",
    "Job",
    "JobItem",
    "JobState",
    "LabelSummary",
    "Matrix",
    "Miss",
    "Page",
    "Problem",
    "ProviderBuild",
    "PruneRequest",
    "Pruned",
    "Rejection",
    "Result",
    "ResultFilter",
    "Role",
    "Settings",
    "Solution",
    "StoredResult",
    "Target",
    "TargetComparison",
    "TargetSummary",
    "Timing",
    "Token",
    "Value",
    "Wanted",
    "Worker",
    "WorkerStatus",
    "explain",
    "parse_dtype",
]
