"""Dividing an unaligned problem into aligned pieces, and saying what each must copy.

A library's fast kernels need every column of every matrix to start at, and to fill, multiples of 16 bytes.
Where an operand's part is not like that, a copy in scratch memory stands in for it, padded with zeros.
Where K is divided too, the pieces add to sums of the compute type in scratch. So each output is rounded once.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple, Self

from gemmtune.model import ITEM_BYTES, DType, Matrix, Problem
from gemmtune.model.operands import operands_of
from gemmtune.model.problem import KERNEL_ALIGNMENT_BYTES
from gemmtune.tuner.backends.protocols import Block
from gemmtune.tuner.rounding import round_up

MOST_PIECES = 128
_COLUMN_ALIGNMENT_BYTES, _SLOT_ALIGNMENT_BYTES = 128, 256


class PieceSize(NamedTuple):
    """Of all pieces but the last along each axis."""

    m: int
    n: int
    k: int

    @classmethod
    def whole(cls, problem: Problem) -> Self:
        return cls(problem.m, problem.n, problem.k)

    def count(self, problem: Problem) -> int:
        return math.prod(
            math.ceil(whole / each) for whole, each in zip(self.whole(problem), self, strict=True)
        )

    def __str__(self) -> str:
        return "x".join(map(str, self))


class _Range(NamedTuple):
    start: int
    size: int
    padded: int


class Part(NamedTuple):
    """What a piece uses of one operand. `copy` brings it into scratch, if it cannot be used in place."""

    offset_bytes: int
    copy: Block | None
    ld: int  # as the library sees it

    @property
    def scratch_bytes(self) -> int:
        return self.copy.to_pitch_bytes * self.copy.padded_lines if self.copy else 0


@dataclass(frozen=True, slots=True)
class Piece:
    problem: Problem  # what the library computes
    parts: dict[str, Part]  # by operand. If D is in scratch, C is copied into its place there.
    is_last_along_k: bool


def granule(problem: Problem) -> int:
    """The elements to which sizes are padded."""
    return KERNEL_ALIGNMENT_BYTES // min(ITEM_BYTES[each] for each in problem.matrix_types)


def can_divide_k(problem: Problem, *, can_round: bool) -> bool:
    """A C or a narrow bias would have to be widened to the sums' type, so there must be none."""
    summed = sum_type(problem)
    is_rounded = can_round and problem.compute_type == "f32" and problem.d_type in ("f16", "bf16")
    needs_widening = problem.beta or (problem.has_bias and problem.bias_type != summed)
    return not needs_widening and (is_rounded or problem.d_type == summed)


def sum_type(problem: Problem) -> DType:
    return problem.d_type if ITEM_BYTES[problem.d_type] >= ITEM_BYTES["f32"] else "f32"


@lru_cache(maxsize=8)  # a search asks again for each candidate
def divide(problem: Problem, size: PieceSize) -> Sequence[Piece]:
    step = granule(problem)
    along_m = _ranges(problem.m, size.m, step)
    along_n = _ranges(problem.n, size.n, step if problem.trans_b == "T" else 1)
    along_k = _ranges(problem.k, size.k, step if problem.trans_a == "T" or problem.trans_b == "N" else 1)
    return tuple(_piece(problem, m, n, k) for n, m, k in product(along_n, along_m, along_k))


def scratch_slots(pieces: Sequence[Piece]) -> tuple[dict[str, int], int]:
    """Each copied operand's offset in the scratch memory, and the size of that."""
    offsets, end = {}, 0
    for name in sorted(pieces[-1].parts.keys() - {"c"}):
        offsets[name] = end
        largest_bytes = max(piece.parts[name].scratch_bytes for piece in pieces if name in piece.parts)
        end += round_up(largest_bytes, _SLOT_ALIGNMENT_BYTES)
    return offsets | {"c": offsets["d"]}, end


def _ranges(size: int, longest: int, step: int) -> Iterator[_Range]:
    for start in range(0, size, longest):
        length = min(longest, size - start)
        yield _Range(start, length, round_up(length, step))


def _piece(problem: Problem, m: _Range, n: _Range, k: _Range) -> Piece:
    one = _Range(0, 1, 1)
    windows = {
        "a": (m, k) if problem.trans_a == "N" else (k, m),
        "b": (k, n) if problem.trans_b == "N" else (n, k),
        "c": (m, n),
        "d": (m, n),
        "bias": (m, one),
        "scale_a": (m if problem.scale_a == "row" else one, one),
        "scale_b": (n if problem.scale_b == "row" else one, one),
    }
    is_first, is_last = k.start == 0, k.start + k.size == problem.k
    specs = {name: spec for name, spec in operands_of(problem).items() if is_last or spec.role != "bias"}
    copied = {
        name
        for name, spec in specs.items()
        if _needs_padding(*windows[name])
        or (spec.role != "scale" and not _is_aligned(spec.layout, *windows[name], problem.alignment))
    }
    if copied & {"c", "d"}:
        copied |= {"c", "d"}
    parts = {
        name: _part(spec.layout, *windows[name], is_copied=name in copied) for name, spec in specs.items()
    }
    changes: dict[str, Any] = {"in_place": problem.in_place or ("d" in copied and "c" in specs)}
    if not (is_first and is_last):
        summed = sum_type(problem)
        parts["d"] = _part(problem.d, m, n, is_copied=True, held_as=summed)
        changes = {"c_type": summed, "d_type": summed, "beta": int(not is_first), "in_place": not is_first}
        changes |= {} if is_last else {"epilogue": "none", "bias_type": None}
    changes |= {f"ld{name}": parts.get(name, parts["d"]).ld for name in "abcd"}
    changes |= dict.fromkeys(f"stride_{name}" for name in "abcd")
    changes |= {"m": m.padded, "n": n.padded, "k": k.padded, "alignment": KERNEL_ALIGNMENT_BYTES}
    return Piece(_replaced(problem, **changes), parts, is_last)


_replaced = lru_cache(maxsize=64)(Problem.replace)  # most pieces are alike, and validating is slow


def _needs_padding(rows: _Range, columns: _Range) -> bool:
    return (rows.size, columns.size) != (rows.padded, columns.padded)


def _is_aligned(matrix: Matrix, rows: _Range, columns: _Range, alignment_bytes: int) -> bool:
    elements = math.gcd(rows.start, matrix.ld if matrix.cols > 1 else 0)
    return math.gcd(alignment_bytes, elements * ITEM_BYTES[matrix.dtype]) % KERNEL_ALIGNMENT_BYTES == 0


def _part(
    matrix: Matrix, rows: _Range, columns: _Range, *, is_copied: bool, held_as: DType | None = None
) -> Part:
    """`held_as` is the type in scratch. Only D can have another there, and is then rounded on its way out."""
    item_bytes, held_bytes = ITEM_BYTES[matrix.dtype], ITEM_BYTES[held_as or matrix.dtype]
    offset_bytes = (columns.start * matrix.ld + rows.start) * item_bytes
    if not is_copied:
        return Part(offset_bytes, None, matrix.ld)
    pitch_bytes = round_up(rows.padded * held_bytes, _COLUMN_ALIGNMENT_BYTES)
    copy = Block(
        line_bytes=rows.size * item_bytes,
        lines=columns.size,
        source_pitch_bytes=matrix.ld * item_bytes,
        to_pitch_bytes=pitch_bytes,
        padded_line_bytes=rows.padded * item_bytes,
        padded_lines=columns.padded,
        rounds_to=None if held_bytes == item_bytes else matrix.dtype,
    )
    return Part(offset_bytes, copy, pitch_bytes // held_bytes)
