"""What a GEMM reads and writes. The tuner's buffers, its checker and the client all follow this table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from gemmtune.model.dtypes import DType
from gemmtune.model.matrix import Matrix
from gemmtune.model.scales import scale_table

if TYPE_CHECKING:
    from gemmtune.model.problem import Problem

# A matrix is passed with each launch. The others are vectors, which `Plan.set_vectors` takes by name.
Role = Literal["matrix", "bias", "scale", "offsets"]

_POINTER_BYTES = 8


@dataclass(frozen=True, slots=True)
class OperandSpec:
    """One operand of one problem. A vector is laid out as a matrix of one column."""

    name: str
    role: Role
    layout: Matrix
    is_written: bool
    is_pointer_array: bool  # passed as a table of its batch entries' addresses

    @property
    def size_bytes(self) -> int:
        """Of the memory whose address is passed."""
        return self.layout.batch * _POINTER_BYTES if self.is_pointer_array else self.layout.span_bytes


@dataclass(frozen=True, slots=True)
class _Row:
    role: Role
    layout: Callable[["Problem"], Matrix | None]  # None where the problem has no such operand
    is_written: bool = False


def _vector(dtype: DType, length: int) -> Matrix:
    return Matrix(dtype, rows=length, cols=1, ld=length, stride=length, batch=1)


def _bias(problem: "Problem") -> Matrix | None:
    return _vector(problem.bias_type, problem.m) if problem.has_bias and problem.bias_type else None


def _scales_of_a(problem: "Problem") -> Matrix | None:
    return scale_table(problem.scale_a, problem.m, problem.k, tables=problem.groups or 1)


def _offsets(problem: "Problem") -> Matrix | None:
    """Where each group's columns of B and D end. The first group starts at 0."""
    return _vector("i32", problem.groups) if problem.groups else None


_TABLE = {
    "a": _Row("matrix", lambda problem: problem.a),
    "b": _Row("matrix", lambda problem: problem.b),
    "c": _Row("matrix", lambda problem: problem.c if problem.beta else None),
    "d": _Row("matrix", lambda problem: problem.d, is_written=True),
    "bias": _Row("bias", _bias),
    "scale_a": _Row("scale", _scales_of_a),
    "scale_b": _Row("scale", lambda problem: scale_table(problem.scale_b, problem.n, problem.k)),
    "offsets": _Row("offsets", _offsets),
}

# The operands whose addresses `Problem.alignment` describes.
ALIGNED_NAMES = frozenset(name for name, row in _TABLE.items() if row.role in ("matrix", "bias"))


def operands_of(problem: "Problem") -> dict[str, OperandSpec]:
    """The operands that a problem uses, by name. With `in_place`, C is listed though it is D's memory."""
    pointer_arrays = problem.uses_pointer_arrays
    return {
        name: OperandSpec(name, row.role, layout, row.is_written, pointer_arrays and row.role == "matrix")
        for name, row in _TABLE.items()
        if (layout := row.layout(problem))
    }


def matrices_of(problem: "Problem") -> dict[str, Matrix]:
    return {name: spec.layout for name, spec in operands_of(problem).items() if spec.role == "matrix"}


def vectors_of(problem: "Problem") -> list[str]:
    return [name for name, spec in operands_of(problem).items() if spec.role != "matrix"]
