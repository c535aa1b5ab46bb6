"""What a result's numeric check covered. The check itself is in `tuner/`."""

from gemmtune.model.dtypes import ITEM_BYTES
from gemmtune.model.problem import Problem
from gemmtune.model.result import Result
from gemmtune.model.solution import Solution

# Version 1 was one launch on fractions. It could miss a term where sums or inputs have few bits.
CHECK_VERSION = 2


def with_other_scalars(problem: Problem) -> list[Problem]:
    """The same product with the other kinds of alpha and beta, for which a winner is checked too.

    Other tools' keys leave both out, and a library may launch other code for a 0 or a 1.
    """
    if ITEM_BYTES[problem.a_type] == 1 or problem.c_type != problem.d_type or problem.groups:
        return []  # no such tool passes scalars with these
    scalars = [(1, 0), (2, 0), (1, 1), (2, 2)] if problem.epilogue == "none" else [(1, 0), (2, 0)]
    in_place = problem.replace(in_place=True, ldc=problem.ldd, stride_c=problem.stride_d)
    variants = (in_place.replace(alpha=alpha, beta=beta) for alpha, beta in scalars)
    return [each for each in variants if each.key != problem.key]


def was_checked_for(result: Result, problem: Problem) -> bool:
    """Whether the result's solutions, other than the library's defaults, were seen to compute `problem`."""
    if not result.verified or needs_new_check(result):
        return False
    others = with_other_scalars(result.problem) if result.check_version >= CHECK_VERSION else []
    return any(problem.key == each.key for each in (result.problem, *others))


def needs_new_check(result: Result) -> bool:
    """Whether it passed only a check that was too weak for its precision. Clients go on running it."""
    low_precision = any(is_low_precision(result.problem, solution) for solution in result.offered)
    return result.verified and result.check_version < CHECK_VERSION and low_precision


def is_low_precision(problem: Problem, solution: Solution) -> bool:
    """Whether a launch on fractions may hide a missing term, as inputs, sums or outputs have few bits."""
    narrow = min(ITEM_BYTES[problem.a_type], ITEM_BYTES[problem.d_type]) == 1 or problem.compute_type == "f16"
    return narrow or solution.lossy_reduction
