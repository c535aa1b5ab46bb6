import sys
from unittest import mock

from benchmarks.problems import parse_name, to_config
from gemmtune.model import Problem, Solution
from tests.cublaslt.fake.recordings import UNALIGNED, Config

WORKSPACE = 32 << 20
# The largest recording, and the smallest, whose default sums split K in f16 and needs a workspace.
LAYER_NAME, VOCABULARY_NAME = "bf16_TN_2304_197_768", UNALIGNED
LAYER, VOCABULARY = parse_name(LAYER_NAME), parse_name(VOCABULARY_NAME)
ALLOC_FAILED, EXECUTION_FAILED, NOT_SUPPORTED = 3, 13, 15


def small(**changes):
    return Problem(**{"m": 80, "n": 48, "k": 112, "dtype": "f16", "trans_a": "T", **changes})


def config_of(solution):
    """As the recordings have it."""
    return Config(**solution.config.model_dump())


def solution_of(config):
    return Solution(config=to_config(config))


def lt():
    """The binding that the backend has in this process."""
    return sys.modules["nvmath.bindings.cublasLt"]


def driver():
    return sys.modules["cuda.bindings.driver"]


def lt_fails(function, status):
    return mock.patch.object(lt(), function, side_effect=lt().cuBLASLtError(status))


def driver_fails(function, status):
    answer = (getattr(driver().CUresult, f"CUDA_ERROR_{status}"), None)
    return mock.patch.object(driver(), function, return_value=answer)
