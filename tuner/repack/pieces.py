"""Dividing an unaligned problem into aligned pieces of D, and saying what each must copy.

A library's fast kernels need every column of every matrix to start at, and to fill, multiples of 16 bytes.
Where an operand's part is not like that, a copy in scratch memory stands in for it, padded with zeros.
Nothing is summed across pieces, so each output is rounded once.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from gemmtune.model import ITEM_BYTES, Matrix, Problem
from gemmtune.model.operands import operands_of
from gemmtune.model.problem import KERNEL_ALIGNMENT_BYTES
from gemmtune.tuner.backends.protocols import Block
from gemmtune.tuner.rounding import round_up

MOST_PIECES = 128
_COLUMN_ALIGNMENT_BYTES, _SLOT_ALIGNMENT_BYTES = 128, 256


class PieceSize(NamedTuple):
    """Of all pieces but the last along m and along n."""

    m: int
    n: int

    def count(self, problem: Problem) -> int:
        return math.ceil(problem.m / self.m) * math.ceil(problem.n / self.n)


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


def granule(problem: Problem) -> int:
    """The elements to which sizes are padded."""
    return KERNEL_ALIGNMENT_BYTES // min(ITEM_BYTES[each] for each in problem.matrix_types)


def divide(problem: Problem, size: PieceSize) -> list[Piece]:
    step = granule(problem)
    k_is_contiguous = problem.trans_a == "T" or problem.trans_b == "N"
    (k,) = _ranges(problem.k, problem.k, step if k_is_contiguous else 1)
    along_m = _ranges(problem.m, size.m, step)
    along_n = _ranges(problem.n, size.n, step if problem.trans_b == "T" else 1)
    return [_piece(problem, m, n, k) for n, m in product(along_n, along_m)]


def scratch_slots(pieces: list[Piece]) -> tuple[dict[str, int], int]:
    """Each copied operand's offset in the scratch memory, and the size of that."""
    offsets, end = {}, 0
    for name in sorted(pieces[0].parts.keys() - {"c"}):
        offsets[name] = end
        end += round_up(max(piece.parts[name].scratch_bytes for piece in pieces), _SLOT_ALIGNMENT_BYTES)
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
    specs = operands_of(problem)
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
    layout = {f"ld{name}": parts.get(name, parts["d"]).ld for name in "abcd"}
    packed = dict.fromkeys(f"stride_{name}" for name in "abcd")
    in_place = problem.in_place or ("d" in copied and "c" in specs)
    sizes = {"m": m.padded, "n": n.padded, "k": k.padded, "alignment": KERNEL_ALIGNMENT_BYTES}
    return Piece(problem.replace(**sizes, **layout, **packed, in_place=in_place), parts)


def _needs_padding(rows: _Range, columns: _Range) -> bool:
    return (rows.size, columns.size) != (rows.padded, columns.padded)


def _is_aligned(matrix: Matrix, rows: _Range, columns: _Range, alignment_bytes: int) -> bool:
    elements = math.gcd(rows.start, matrix.ld if matrix.cols > 1 else 0)
    return math.gcd(alignment_bytes, elements * ITEM_BYTES[matrix.dtype]) % KERNEL_ALIGNMENT_BYTES == 0


def _part(matrix: Matrix, rows: _Range, columns: _Range, *, is_copied: bool) -> Part:
    item_bytes = ITEM_BYTES[matrix.dtype]
    offset_bytes = (columns.start * matrix.ld + rows.start) * item_bytes
    if not is_copied:
        return Part(offset_bytes, None, matrix.ld)
    pitch_bytes = round_up(rows.padded * item_bytes, _COLUMN_ALIGNMENT_BYTES)
    copy = Block(
        line_bytes=rows.size * item_bytes,
        lines=columns.size,
        source_pitch_bytes=matrix.ld * item_bytes,
        to_pitch_bytes=pitch_bytes,
        padded_line_bytes=rows.padded * item_bytes,
        padded_lines=columns.padded,
    )
    return Part(offset_bytes, copy, pitch_bytes // item_bytes)
