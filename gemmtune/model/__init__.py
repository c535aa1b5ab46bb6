"""The frozen values that every other package shares. They are also the JSON."""

from gemmtune.model.dtypes import ITEM_BYTES, ComputeType, DType, parse_dtype
from gemmtune.model.matrix import Matrix
from gemmtune.model.problem import Problem
from gemmtune.model.result import SMALL_WORKSPACE_BYTES, Choice, Rejection, Result, Settings, Timing
from gemmtune.model.solution import Config, Solution
from gemmtune.model.target import Backend, Target
from gemmtune.model.value import Value, explain
from gemmtune.model.workload import Demand

__all__ = [
    "ITEM_BYTES",
    "SMALL_WORKSPACE_BYTES",
    "Backend",
    "Choice",
    "ComputeType",
    "Config",
    "DType",
    "Demand",
    "Matrix",
    "Problem",
    "Rejection",
    "Result",
    "Settings",
    "Solution",
    "Target",
    "Timing",
    "Value",
    "explain",
    "parse_dtype",
]
