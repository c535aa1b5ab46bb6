"""Problems that stand for all those which a key cannot tell from a given one.

Each is launched and checked when a row is written, so one variant changes as much at once as it can.
"""

from gemmtune.model import Problem
from gemmtune.model.dtypes import is_fp8
from gemmtune.model.problem import Epilogue

# In elements. It keeps every column as well aligned as it was.
_PADDING = 16


def with_epilogues(problem: Problem, *epilogues: Epilogue) -> list[Problem]:
    return [problem.replace(epilogue=epilogue) for epilogue in epilogues]


def with_padded_columns(problem: Problem, operands: str) -> Problem:
    """With larger leading dimensions for the operands named by their letters, as slices of tensors have."""
    changes: dict[str, int | None] = {}
    for name in operands:
        changes |= {f"ld{name}": getattr(problem, name).ld + _PADDING, f"stride_{name}": None}
    return problem.replace(**changes)


def with_other_batch_strides(problem: Problem) -> list[Problem]:
    """With each input broadcast in turn, and with gaps between the entries of the other operands."""
    if problem.batch == 1:
        return []
    matrices = {"a": problem.a, "b": problem.b, "c": problem.c, "d": problem.d}
    gaps = {f"stride_{name}": matrix.ld * matrix.cols + _PADDING for name, matrix in matrices.items()}
    return [problem.replace(**gaps | {broadcast: 0}) for broadcast in ("stride_a", "stride_b")]


def with_row_scales(problem: Problem) -> list[Problem]:
    return [problem.replace(scale_a="row", scale_b="row")] if is_fp8(problem.a_type) else []
