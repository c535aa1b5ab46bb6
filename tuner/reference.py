"""The right output for periodic inputs, element by element, whatever the problem's size.

An output element depends only on where its row starts in A's pattern and where its column starts in B's, so
one small table holds every sum. With block scales it also depends on where both start in those patterns.
"""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Self

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from gemmtune.model import ITEM_BYTES, Matrix
from gemmtune.model.operands import operands_of
from gemmtune.model.scales import SCALE_BLOCK
from gemmtune.tuner.arrays import NUMPY_TYPES, activate, is_integer
from gemmtune.tuner.check_inputs import Floats, Inputs, steps_along_k
from gemmtune.tuner.routings import Offsets

Indices = NDArray[np.int64]

_ROUNDOFF = {"f64": 2.0**-53, "f32": 2.0**-24, "tf32": 2.0**-24, "f16": 2.0**-13, "i32": 0.0}
_GELU_SLACK = 2e-3  # hardware tanh, or erf in its place
_BLOCKS_AT_ONCE = 256
_thread_pools = cache(ThreadpoolController)  # finding them reads the process's whole memory map


class Reference:
    """`matrices` are the layouts in the tuner's buffers."""

    def __init__(self, inputs: Inputs, matrices: Mapping[str, Matrix]) -> None:
        self.inputs, self._matrices = inputs, matrices
        self._problem, self._values = problem, values = inputs.problem, inputs.patterns
        self._a_row = 1 if problem.trans_a == "N" else matrices["a"].ld
        self._b_column = matrices["b"].ld if problem.trans_b == "N" else 1
        self._tables = {name: x.layout for name, x in operands_of(problem).items() if x.role == "scale"}
        self._steps = steps_along_k(problem, matrices)
        self._products = self._scaled_sums() if problem.has_block_scales else self._sums(problem.k)
        # The output repeats after this many rows and columns.
        c = ["c"] if problem.beta else []
        self._unscaled_row_period = math.lcm(*(len(values[name]) for name in ("a", "bias", *c)))
        self.row_period = math.lcm(self._unscaled_row_period, self._scale_period("scale_a"))
        columns = math.lcm(self._scale_period("scale_b"), *(len(values[name]) for name in ("b", *c)))
        self.column_period = problem.n if problem.groups else columns

    def with_offsets(self, offsets: Offsets) -> Self:
        """The same inputs under another routing."""
        other = copy(self)
        other._values = {**self._values, "offsets": offsets.astype(np.float64)}
        other.inputs = replace(self.inputs, patterns=other._values)
        return other

    @property
    def written_columns(self) -> int:
        return int(self._values["offsets"][-1]) if self._problem.groups else self._problem.n

    def row_classes(self, rows: Indices) -> Indices | None:
        """Equal for rows that are equal. None where `row_period` is short enough to say that."""
        if self._problem.scale_a != "block2d":
            return None
        scales = rows // SCALE_BLOCK % len(self._values["scale_a"])
        return scales * self._unscaled_row_period + rows % self._unscaled_row_period

    def expected(
        self, entries: Indices, columns: Indices, rows: Indices, *, lossy: bool
    ) -> tuple[Floats, Floats]:
        """The right values for a block of the output, and how far from each a correct kernel may land."""
        z, j, i = entries[:, None, None], columns[None, :, None], rows[None, None, :]
        problem, a, b = self._problem, self._matrices["a"], self._matrices["b"]
        group = np.searchsorted(self._values["offsets"], j, side="right") if problem.groups else None
        in_a = _position(len(self._values["a"]), (z if group is None else group, a.stride), (i, self._a_row))
        in_b = _position(len(self._values["b"]), (z, b.stride), (j, self._b_column))
        in_scale_a, in_scale_b = self._first_scale("scale_a", i, group), self._first_scale("scale_b", j)
        scale: Floats | float = problem.alpha
        if problem.has_block_scales:
            terms = [self._products[in_scale_a, in_scale_b, in_a, in_b] * scale]
        else:
            scale = scale * self._values["scale_a"][in_scale_a] * self._values["scale_b"][in_scale_b]
            terms = [self._products[in_a, in_b] * scale]
        if problem.beta:
            c = self._matrices["d" if problem.in_place else "c"]
            in_c = _position(len(self._values["c"]), (z, c.stride), (j, c.ld), (i, 1))
            terms.append(problem.beta * self._values["c"][in_c])
        if problem.has_bias:
            terms.append(self._values["bias"][i % len(self._values["bias"])])
        values = activate(problem.epilogue, sum(terms))
        if is_integer(problem.d_type):
            limits = np.iinfo(NUMPY_TYPES[problem.d_type])
            return values.clip(limits.min, limits.max), np.full(values.shape, 0.5)
        if self.inputs.is_exact:
            return values, self._allowed_when_exact(values)
        # Some kernels round the product before they add to it, so the terms' sizes count, not their sum's.
        relative, absolute = self._tolerances(lossy)
        return values, relative * sum(np.abs(term) for term in terms) + absolute * np.maximum(scale, 1)

    def _allowed_when_exact(self, values: Floats) -> Floats:
        """Only GELU's output needs rounding. Some kernels truncate to 16 bits; fp8 is rounded to nearest."""
        if not self._problem.epilogue.startswith("gelu"):
            return np.zeros(values.shape)
        dtype = self._problem.d_type
        output = ml_dtypes.finfo(NUMPY_TYPES[dtype])  # type: ignore[no-untyped-call]
        rounding = float(output.eps) / (2 if ITEM_BYTES[dtype] == 1 else 1)
        return (rounding + _GELU_SLACK) * np.abs(values) + _GELU_SLACK + float(output.smallest_subnormal)

    def _tolerances(self, lossy: bool) -> tuple[float, float]:
        problem = self._problem
        output = ml_dtypes.finfo(NUMPY_TYPES[problem.d_type])  # type: ignore[no-untyped-call]
        period = len(self._values["a"]) * len(self._values["b"])
        typical_sum = (
            self._values["a"].std() * self._values["b"].std() * math.sqrt(min(problem.k, period / 4))
        )
        roundoff = _ROUNDOFF[problem.compute_type]
        summing = 8 * roundoff * math.sqrt(min(problem.k, period))
        if ITEM_BYTES[problem.a_type] >= 4 or problem.compute_type == "f16":
            summing *= math.ceil(problem.k / period)  # inexact sums repeat their errors with the pattern
        if lossy:
            summing += 8 * float(output.eps)
        slack = _GELU_SLACK if problem.epilogue.startswith("gelu") else 0
        floor = float(output.smallest_subnormal) + slack
        return float(output.eps) + 4 * roundoff + slack, float(summing * typical_sum) + floor

    def _sums(self, terms: int) -> Floats:
        return _product_table(self._values["a"], self._steps["a"], self._values["b"], self._steps["b"], terms)

    def _scaled_sums(self) -> Floats:
        """Entry (s, t, u, v) is the sum from a[u] and b[v], whose first block has the scales s and t."""
        whole_blocks, rest = divmod(self._problem.k, SCALE_BLOCK)
        total = self._of_blocks(np.array([whole_blocks]), self._sums(rest))
        of_one = self._sums(SCALE_BLOCK)
        for first in range(0, whole_blocks, _BLOCKS_AT_ONCE):
            total += self._of_blocks(np.arange(first, min(first + _BLOCKS_AT_ONCE, whole_blocks)), of_one)
        return total

    def _of_blocks(self, blocks: Indices, unscaled: Floats) -> Floats:
        """`unscaled` is the table of sums for one block's terms."""

        def places(name: str, step: int) -> Indices:
            """By block, and by where the first block starts in the pattern."""
            period = len(self._values[name])
            return _position(period, (blocks[:, None], step), (np.arange(period), 1))

        in_a, in_b = (places(name, SCALE_BLOCK * self._steps[name]) for name in "ab")
        scale_a, scale_b = (
            self._values[name][places(name, table.ld if getattr(self._problem, name) == "block" else 1)]
            for name, table in self._tables.items()
        )
        sums = unscaled[in_a[:, :, None], in_b[:, None, :]]
        return np.asarray(np.einsum("lst,luv->stuv", scale_a[:, :, None] * scale_b[:, None, :], sums))

    def _first_scale(self, name: str, positions: Indices, group: Indices | None = None) -> Indices:
        """Where in its pattern the scale of each row or column is; with blocks, that of the first."""
        period, mode = len(self._values[name]), getattr(self._problem, name)
        if period == 1:
            return np.zeros((1, 1, 1), np.int64)
        table = self._tables[name]
        moves = [(positions // SCALE_BLOCK, table.ld) if mode == "block2d" else (positions, mode != "scalar")]
        return _position(period, *moves, *([] if group is None else [(group, table.stride)]))

    def _scale_period(self, name: str) -> int:
        period = len(self._values[name])
        return period * SCALE_BLOCK if getattr(self._problem, name) == "block2d" and period > 1 else period


def _product_table(a: Floats, a_step: int, b: Floats, b_step: int, k: int) -> Floats:
    """Entry (u, v) sums k products, starting at a[u] and b[v]. Whole cycles of both patterns sum to zero."""
    steps = np.arange(k % (len(a) * len(b)))
    pairs = np.zeros((len(a), len(b)))
    pairs[_position(len(a), (steps, a_step)), _position(len(b), (steps, b_step))] = 1
    # On a busy machine, waking BLAS's threads takes far longer than the work.
    with _thread_pools().limit(limits=1):
        return _rotations(a) @ pairs @ _rotations(b)


def _rotations(values: Floats) -> Floats:
    return sliding_window_view(np.concatenate([values, values[:-1]]), len(values)).copy()


def _position(period: int, *moves: tuple[Indices, int]) -> Indices:
    """Where in a pattern one arrives after the moves, each of which is (how many steps, their size)."""
    return np.asarray(sum(count * (step % period) for count, step in moves) % period)
