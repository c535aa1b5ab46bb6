"""Inputs whose product the host can work out exactly, element by element, whatever the problem's size.

Each operand repeats a short random pattern of prime length all through its memory. An output element then
depends only on where its row starts in A's pattern and where its column starts in B's, so one small table
holds every value. Tiles, strides and 32-bit wraps are never multiples of these primes, so a kernel that reads
or writes the wrong place gets a wrong number.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from gemmtune.model import ITEM_BYTES, DType, Matrix, Problem
from gemmtune.model.operands import OperandSpec
from gemmtune.tuner.arrays import NUMPY_TYPES, activate, is_integer

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

_PRIMES = (251, 241, 239, 233, 229, 227, 223, 211, 199, 197, 193, 191, 181, 179, 173, 167, 163, 157, 151, 149)
# Narrow types get so few bits that their sums are exact in f32, and only the output's rounding is left.
_PATTERN_BITS: dict[str, int] = {"f64": 52, "f32": 24, "tf32": 9, "f16": 9, "bf16": 8, "i32": 3}
_BYTE_PATTERN_BITS = 3
_ROUNDOFF = {"f64": 2.0**-53, "f32": 2.0**-24, "tf32": 2.0**-24, "f16": 2.0**-13, "i32": 0.0}
_GELU_SLACK = 2e-3  # hardware tanh, or erf in its place


def scalars_for_checking(problem: Problem) -> tuple[float, float]:
    """An alpha and a beta that keep the problem's key, and are large enough to show if they are ignored."""
    if problem.compute_type == "i32":  # some integer kernels allow a beta of 0 or 1 only
        return 1 if problem.alpha == 1 else 2, problem.beta if problem.beta in (0, 1) else 2
    return 1 if problem.alpha == 1 else 1.5, 0.5 if problem.beta else 0


class Reference:
    def __init__(self, problem: Problem, operands: Mapping[str, OperandSpec]) -> None:
        self._problem = problem
        self._layouts = {name: spec.layout for name, spec in operands.items()}
        matrices = {name: spec.layout for name, spec in operands.items() if spec.role == "matrix"}
        a, b = matrices["a"], matrices["b"]
        self._a_row, a_step = (1, a.ld) if problem.trans_a == "N" else (a.ld, 1)
        b_step, self._b_column = (1, b.ld) if problem.trans_b == "N" else (b.ld, 1)
        rows, columns = next(_periods(problem, matrices), _PRIMES[:2])
        rng = np.random.default_rng(0)
        self._values = {
            "a": self._pattern(problem.a_type, rows, rng),
            "b": self._pattern(problem.b_type, columns, rng),
            "c": self._pattern(problem.c_type, columns, rng),
            "bias": self._pattern(problem.bias_type or "f32", rows, rng),
            "scale_a": _scales(problem.scale_a, rows, rng),
            "scale_b": _scales(problem.scale_b, columns, rng),
        }
        self._products = _product_table(self._values["a"], a_step, self._values["b"], b_step, problem.k)
        self._alpha, self._beta = scalars_for_checking(problem)
        # The output repeats after this many rows and columns. C's pattern is as long as B's, so adding C
        # makes the period down the rows that many times longer.
        self.row_period, self.column_period = rows * (columns if problem.beta else 1), columns

    def pattern(self, name: str) -> NDArray[Any]:
        """What to repeat over an input's memory."""
        return self._values[name].astype(NUMPY_TYPES[self._layouts[name].dtype])

    def expected(
        self, entries: Indices, columns: Indices, rows: Indices, *, lossy: bool
    ) -> tuple[Floats, Floats]:
        """The right values for a block of the output, and how far from each a correct kernel may land."""
        z, j, i = entries[:, None, None], columns[None, :, None], rows[None, None, :]
        a, b = self._layouts["a"], self._layouts["b"]
        in_a = _position(len(self._values["a"]), (z, a.stride), (i, self._a_row))
        in_b = _position(len(self._values["b"]), (z, b.stride), (j, self._b_column))
        scale = self._alpha * self._along("scale_a", i) * self._along("scale_b", j)
        terms = [self._products[in_a, in_b] * scale]
        if self._beta:
            c = self._layouts["c"]
            in_c = _position(len(self._values["c"]), (z, c.stride), (j, c.ld), (i, 1))
            terms.append(self._beta * self._values["c"][in_c])
        if self._problem.has_bias:
            terms.append(self._along("bias", i))
        values = activate(self._problem.epilogue, sum(terms))
        if is_integer(self._problem.d_type):
            limits = np.iinfo(NUMPY_TYPES[self._problem.d_type])
            return values.clip(limits.min, limits.max), np.full(values.shape, 0.5)
        # Some kernels round the product before they add to it, so the terms' sizes count, not their sum's.
        relative, absolute = self._tolerances(lossy)
        return values, relative * sum(np.abs(term) for term in terms) + absolute * np.maximum(scale, 1)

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

    def _along(self, name: str, positions: Indices) -> Floats:
        return self._values[name][positions % len(self._values[name])]

    def _pattern(self, dtype: DType, length: int, rng: np.random.Generator) -> Floats:
        """Random values and their negatives. Sums then stay small, so one missing term shows at any K."""
        kind = "tf32" if dtype == "f32" and self._problem.compute_type == "tf32" else dtype
        bits = 1 if self._problem.d_type == "i8" else _PATTERN_BITS.get(kind, _BYTE_PATTERN_BITS)
        half = rng.integers(1, 2**bits, length // 2) * (1.0 if is_integer(dtype) else 2.0 ** -(bits + 1))
        return rng.permutation(np.concatenate([half, -half, [0.0]]))


def _periods(problem: Problem, matrices: Mapping[str, Matrix]) -> Iterator[tuple[int, int]]:
    """Pairs of pattern lengths that suit the problem.

    Moving one column or one batch entry must not land on the same place in a pattern, or on the next one.
    And K must not be close to a whole number of cycles of both patterns, since those sum to zero.
    """
    steps = [step for matrix in matrices.values() for step in (matrix.ld, matrix.stride) if step > 1]
    usable = [prime for prime in _PRIMES if all(step % prime > 1 for step in steps)]
    for rows, columns in permutations(usable, 2):
        cycles = problem.k / (rows * columns)
        if cycles < 0.2 or 0.2 <= cycles % 1 <= 0.8:
            yield rows, columns


def _product_table(a: Floats, a_step: int, b: Floats, b_step: int, k: int) -> Floats:
    """Entry (u, v) sums k products, starting at a[u] and b[v]. Whole cycles of both patterns sum to zero."""
    steps = np.arange(k % (len(a) * len(b)))
    pairs = np.zeros((len(a), len(b)))
    pairs[_position(len(a), (steps, a_step)), _position(len(b), (steps, b_step))] = 1
    with threadpool_limits(1):  # on a busy machine, waking BLAS's threads takes far longer than the work
        return _rotations(a) @ pairs @ _rotations(b)


def _rotations(values: Floats) -> Floats:
    positions = np.arange(len(values))
    return values[(positions[:, None] + positions) % len(values)]


def _position(period: int, *moves: tuple[Indices, int]) -> Indices:
    """Where in a pattern one arrives after the moves, each of which is (how many steps, their size)."""
    return np.asarray(sum(count * (step % period) for count, step in moves) % period)


def _scales(mode: str, length: int, rng: np.random.Generator) -> Floats:
    if mode == "row":
        return rng.choice([0.5, 0.75, 1.0, 1.25], length)
    return np.array([0.75 if mode == "scalar" else 1.0])
