"""Grouped and block-scaled problems, and made-up results for them that have no Lt kernel."""

from gemmtune.model import Baseline, Choice, Problem, Solution
from gemmtune.model.checks import CHECK_VERSION
from gemmtune.model.solution import NO_LT_KERNEL
from tests.factories import MI300X, TRITON_BUILD, make_result

EXPERTS = Problem.linear(tokens=100, in_features=2048, out_features=1536, dtype="bf16", groups=128)
BLOCK_SCALED = Problem.linear(7, 7168, 4096, "f8e4m3", scale_a="block2d", scale_b="block")


def tiling(name):
    return Solution(provider="triton", name=name)


def without_lt_kernel(problem=EXPERTS, target=MI300X, *, kernel="64x64", pytorch_us=30, **changes):
    """A generated kernel of 20 us. With `pytorch_us` None, nothing was raced against it."""
    raced = pytorch_us and Baseline(version="2.11.0", time_us=pytorch_us, is_beaten=pytorch_us > 20)
    default_us = max(pytorch_us or 0, 20)
    best = Choice(
        workspace_limit_bytes=0,
        solution=tiling(kernel),
        is_default=False,
        time_us=20,
        default_time_us=default_us,
    )
    fields = {
        "solution": NO_LT_KERNEL,
        "is_default": True,
        "time_us": default_us,
        "default_time_us": default_us,
        "best": best,
        "pytorch": raced,
        "providers": (TRITON_BUILD,),
        "check_version": CHECK_VERSION,
    }
    return make_result(problem.as_tuned(), target, **{**fields, **changes})


def every_outcome(target=MI300X):
    """PyTorch's call was beaten, was not beaten, and was not raced."""
    return [
        without_lt_kernel(EXPERTS, target),
        without_lt_kernel(EXPERTS.with_n(4096), target, pytorch_us=18),
        without_lt_kernel(BLOCK_SCALED, target, pytorch_us=None),
    ]
