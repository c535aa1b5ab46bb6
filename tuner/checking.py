"""Running a kernel on known inputs, and examining everything that it wrote."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from gemmtune.model import ITEM_BYTES, Matrix, Problem
from gemmtune.model.checks import is_low_precision
from gemmtune.tuner import routings
from gemmtune.tuner.arrays import NUMPY_TYPES
from gemmtune.tuner.backends.protocols import Kernel, Plan
from gemmtune.tuner.buffers import GUARD_BYTES, POISON, Buffers, Region, label
from gemmtune.tuner.check_inputs import Inputs, all_inputs, low_precision_inputs, sparse_inputs, whole_steps
from gemmtune.tuner.reference import Indices, Reference
from gemmtune.tuner.runner import Checked, Rejected

_GUARD = 0xA5
_PIECE_ELEMENTS = 1 << 22
_MOST_GROUPED_BYTES = 64 << 20  # of all groups' weights, which may take gigabytes, this much is read back


class Piece(NamedTuple):
    """A block of the output. Both tuples are (batch entry, column, row)."""

    first: tuple[int, ...]
    shape: tuple[int, ...]


@dataclass(slots=True)
class _Errors:
    """Gathered over all pieces. `squares` sums those of the expected values, for their RMS."""

    worst: float = 0.0
    allowed: float = 0.0
    squares: float = 0.0
    elements: int = 0


class Checker:
    """Its methods raise Rejected, and leave their own patterns in the inputs."""

    def __init__(self, problem: Problem, buffers: Buffers) -> None:
        self._problem, self._buffers = problem, buffers
        self._matrices = {
            name: each.layout for name, each in buffers.operands.items() if each.role == "matrix"
        }
        self._references = [Reference(each, self._matrices) for each in all_inputs(problem, self._matrices)]
        self._output = self._matrices["d"]
        self._steps = (self._output.stride, self._output.ld, 1)
        self._type = NUMPY_TYPES[self._output.dtype]
        self._bits = np.dtype(f"u{self._type.itemsize}")
        self._host = np.empty(min(self._output.span, _PIECE_ELEMENTS + GUARD_BYTES), self._bits)

    def check(self, plan: Plan, kernel: Kernel, workspace_bytes: int) -> Checked:
        """A kernel of the problem's own plan, whose scalars are left as `scalars_for_checking` gives them."""
        on_fractions, *exact = self._references
        if is_low_precision(self._problem, kernel.solution):
            exact += self._low_precision_references
        if kernel.solution.lossy_reduction or ITEM_BYTES[self._problem.d_type] == 1:
            exact += self._sparse_references
        try:
            errors = self._launch_and_compare(plan, kernel, workspace_bytes, on_fractions)
            for reference in exact:
                self._launch_and_compare(plan, kernel, workspace_bytes, reference)
            if self._problem.groups:
                self._check_routings(plan, kernel, workspace_bytes)
        finally:
            plan.set_scalars(on_fractions.inputs.problem.alpha, on_fractions.inputs.problem.beta)
        rms = math.sqrt(errors.squares / errors.elements) or 1.0
        solution = kernel.solution.model_copy(update={"workspace_bytes": workspace_bytes})
        return Checked(solution, errors.worst / rms, errors.allowed / rms)

    def check_variant(self, variant: Problem, plan: Plan, kernel: Kernel, workspace_bytes: int) -> None:
        """One launch for the problem with another alpha and beta, and with C in D's place."""
        reference = Reference(whole_steps(variant, self._matrices, "a"), self._matrices)
        try:
            self._launch_and_compare(plan, kernel, workspace_bytes, reference)
        except Rejected as rejected:
            scalars = f"with alpha {variant.alpha:g} and beta {variant.beta:g}"
            raise Rejected(rejected.reason, f"{scalars}, {rejected.detail}") from rejected

    @cached_property
    def _low_precision_references(self) -> list[Reference]:
        return [
            Reference(each, self._matrices) for each in low_precision_inputs(self._problem, self._matrices)
        ]

    @cached_property
    def _sparse_references(self) -> list[Reference]:
        return [Reference(each, self._matrices) for each in sparse_inputs(self._problem, self._matrices)]

    def _check_routings(self, plan: Plan, kernel: Kernel, workspace_bytes: int) -> None:
        on_fractions = self._references[0]
        for offsets in routings.hard(self._problem):
            self._launch_and_compare(plan, kernel, workspace_bytes, on_fractions.with_offsets(offsets))
        for offsets in routings.invalid(self._problem):
            initial_d = self._launch(plan, kernel, workspace_bytes, on_fractions.with_offsets(offsets).inputs)
            for piece, end in self._places() if self._output.ld > self._output.rows else ():
                self._fetch(piece, end, initial_d)

    def _launch(self, plan: Plan, kernel: Kernel, workspace_bytes: int, inputs: Inputs) -> NDArray[Any]:
        """Examines the guard bands, and returns what D held before."""
        initial_d = self._initial_d(inputs)
        guards = self._prepare(inputs, initial_d, workspace_bytes)
        plan.set_scalars(inputs.problem.alpha, inputs.problem.beta)
        self._buffers.launch(kernel, 0, workspace_bytes, in_place=inputs.problem.in_place)
        for place, guard in guards.items():
            if not self._buffers.holds(guard, np.array([_GUARD], np.uint8)):
                raise Rejected("wrong_result", f"it wrote outside its buffers, {place}")
        return initial_d

    def _places(self) -> list[tuple[Piece, int]]:
        """The output's pieces, each with the offset at which the padding after it ends."""
        pieces = list(_pieces(self._output))
        return list(zip(pieces, [*map(self._offset, pieces[1:]), self._output.span], strict=True))

    def _launch_and_compare(
        self, plan: Plan, kernel: Kernel, workspace_bytes: int, reference: Reference
    ) -> _Errors:
        problem, errors, places = reference.inputs.problem, _Errors(), self._places()
        initial_d = self._launch(plan, kernel, workspace_bytes, reference.inputs)
        # Reading gigabytes back takes seconds. Where a precise launch on fractions has run the same code and
        # covered every element, three pieces do: they hold inner tiles and those of every edge.
        on_fractions = self._references[0].inputs
        same_code = _kind_of_scalars(problem) == _kind_of_scalars(on_fractions.problem)
        if reference.inputs.is_exact and same_code and not is_low_precision(problem, kernel.solution):
            places = [places[index] for index in sorted({0, len(places) // 2, len(places) - 1})]
        for piece, end in places:
            block = self._fetch(piece, end, initial_d)
            self._compare(reference, piece, block, errors, lossy=kernel.solution.lossy_reduction)
        # C is no larger than D, and the code for a beta of 1 is the likeliest to add into it.
        self._require_unchanged_inputs(reference.inputs, only_c=reference is not self._references[0])
        return errors

    def _initial_d(self, inputs: Inputs) -> NDArray[Any]:
        """What D repeats before the launch, as bits."""
        if inputs.problem.in_place and inputs.problem.beta:
            return inputs.patterns["c"].astype(self._type).view(self._bits)
        return np.full(self._type.itemsize, POISON, np.uint8).view(self._bits)

    def _input_patterns(self, inputs: Inputs) -> dict[str, NDArray[Any]]:
        """By region, in its own type."""
        return {
            name: inputs.patterns[name].astype(NUMPY_TYPES[spec.layout.dtype])
            for name, spec in self._buffers.operands.items()
            if name in self._buffers.regions and not spec.is_written
        }

    def _prepare(self, inputs: Inputs, initial_d: NDArray[Any], workspace_bytes: int) -> dict[str, Region]:
        """Write the inputs, poison the output and workspace, and return the guard bands by their place."""
        buffers, patterns = self._buffers, self._input_patterns(inputs) | {"d": initial_d}
        regions = buffers.regions | {
            "workspace": Region(buffers.regions["workspace"].pointer, workspace_bytes)
        }
        guards = {}
        for name, region in regions.items():
            if name in patterns:
                buffers.tile(region, patterns[name])
            else:
                buffers.fill(region, POISON)
            guards[f"before {_place(name)}"] = Region(region.pointer - GUARD_BYTES, GUARD_BYTES)
            guards[f"after {_place(name)}"] = Region(region.pointer + region.size_bytes, GUARD_BYTES)
        for guard in guards.values():
            buffers.fill(guard, _GUARD)
        return guards

    def _require_unchanged_inputs(self, inputs: Inputs, *, only_c: bool) -> None:
        for name, pattern in self._input_patterns(inputs).items():
            region = self._buffers.regions[name]
            if name == "a" and self._problem.groups:
                region = Region(region.pointer, min(region.size_bytes, _MOST_GROUPED_BYTES))
            if (name == "c" or not only_c) and not self._buffers.holds(region, pattern):
                raise Rejected("wrong_result", f"it wrote to an input, {_place(name)}")

    def _offset(self, piece: Piece) -> int:
        return sum(index * step for index, step in zip(piece.first, self._steps, strict=True))

    def _fetch(self, piece: Piece, end: int, initial_d: NDArray[Any]) -> NDArray[Any]:
        """A piece's elements as bits. Raises Rejected if the padding in or after it was written to."""
        start = self._offset(piece)
        memory = self._host[: end - start]
        self._buffers.read(self._buffers.regions["d"].pointer + start * self._bits.itemsize, memory)
        strides = [step * self._bits.itemsize for step in self._steps]
        block = as_strided(memory, piece.shape, strides)
        if block.size < memory.size:
            repeats = math.ceil(memory.size / len(initial_d))
            untouched = np.tile(np.roll(initial_d, -start), repeats)[: memory.size]
            as_strided(untouched, piece.shape, strides)[...] = block
            if not np.array_equal(memory, untouched):
                raise Rejected("wrong_result", "it wrote outside its buffers, into the padding of D")
        return block

    def _compare(
        self, reference: Reference, piece: Piece, block: NDArray[Any], errors: _Errors, *, lossy: bool
    ) -> None:
        block, unused = np.split(block, [max(0, reference.written_columns - piece.first[1])], axis=1)
        if (unused != np.iinfo(self._bits).max).any():
            raise Rejected("wrong_result", "it wrote to a column of D after the last offset")
        if not block.size:
            return
        block, indices = _without_repeats(reference, piece, block)
        expected, allowed = reference.expected(*indices, lossy=lossy)
        with np.errstate(invalid="ignore"):
            got = np.ascontiguousarray(block).view(self._type).astype(np.float64)
            distance = np.abs(got - expected)
            right = distance <= allowed
        if not right.all():
            at = np.unravel_index(right.argmin(), right.shape)
            entry, column, row = (int(index[offset]) for index, offset in zip(indices, at, strict=True))
            unwritten = block[at] == np.iinfo(self._bits).max
            what = "was left unwritten" if unwritten else f"is {got[at]:.6g}, not {expected[at]:.6g}"
            raise Rejected("wrong_result", f"D[{row}, {column}] of batch entry {entry} {what}")
        errors.worst = max(errors.worst, float(distance.max()))
        errors.allowed = max(errors.allowed, float(allowed.max()))
        errors.squares += float(np.square(expected).sum())
        errors.elements += expected.size


def _without_repeats(
    reference: Reference, piece: Piece, block: NDArray[Any]
) -> tuple[NDArray[Any], list[Indices]]:
    """A right output repeats itself. If this one does so bit for bit, comparing one of each covers it all.

    Returns what is left, and its batch entries, columns and rows.
    """
    columns, rows = reference.column_period, reference.row_period
    if np.array_equal(block[:, columns:], block[:, :-columns]):
        block = block[:, :columns]
    if np.array_equal(block[:, :, rows:], block[:, :, :-rows]):
        block = block[:, :, :rows]
    indices = [first + np.arange(size) for first, size in zip(piece.first, block.shape, strict=True)]
    if (classes := reference.row_classes(indices[2])) is not None:
        _, kept, same = np.unique(classes, return_index=True, return_inverse=True)
        if np.array_equal((distinct := block.take(kept, axis=2)).take(same, axis=2), block):
            block, indices[2] = distinct, indices[2][kept]
    return block, indices


def _kind_of_scalars(problem: Problem) -> tuple[bool, ...]:
    """What a library may have separate code for."""
    return problem.alpha == 1, problem.beta == 0, problem.beta == 1


def _place(region: str) -> str:
    return label(region) if len(region) == 1 else f"the {region}"


def _pieces(matrix: Matrix) -> Iterator[Piece]:
    """Blocks that cover a matrix in address order, each spanning at most _PIECE_ELEMENTS."""
    steps = (matrix.stride, matrix.ld, 1)

    def cut(piece: Piece) -> Iterator[Piece]:
        if sum((size - 1) * step for size, step in zip(piece.shape, steps, strict=True)) < _PIECE_ELEMENTS:
            yield piece
            return
        axis = max((axis for axis in range(3) if piece.shape[axis] > 1), key=steps.__getitem__)
        at_a_time = max(1, _PIECE_ELEMENTS // steps[axis])
        for start in range(0, piece.shape[axis], at_a_time):
            first, shape = list(piece.first), list(piece.shape)
            first[axis] += start
            shape[axis] = min(at_a_time, shape[axis] - start)
            yield from cut(Piece(tuple(first), tuple(shape)))

    return cut(Piece((0, 0, 0), (matrix.batch, matrix.cols, matrix.rows)))
