"""The inputs of the check's launches. Between them, every term of the formula counts.

Each operand repeats a short pattern of prime length all through its memory. Tiles, strides and 32-bit wraps
are never multiples of these primes, so a kernel that reads or writes the wrong place gets a wrong number.

`fractions` fills the types' bits, and so shows how accurate a kernel is. But where sums or outputs have few
bits, the rounding that must be allowed is larger than a bias or one term of K. With `whole_steps` nothing
needs rounding, so nothing is allowed.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import permutations
from random import Random
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gemmtune.model import ITEM_BYTES, DType, Matrix, Problem
from gemmtune.model.operands import operands_of
from gemmtune.tuner import routings
from gemmtune.tuner.arrays import is_integer, significant_bits

Floats = NDArray[np.float64]

_PRIMES = (251, 241, 239, 233, 229, 227, 223, 211, 199, 197, 193, 191, 181, 179, 173, 167, 163, 157, 151, 149)
# With groups or block scales an output repeats less, and short patterns keep its reference quick.
_SHORT_PRIMES = (23, 29, 31, 37, 41, 43, 47, 53, 59, 61, *_PRIMES)
_SCALE_PRIMES = (5, 7, 11, 13, 17, 19)
# Narrow types get so few bits that their sums are exact in f32, and only the output's rounding is left.
_FRACTION_BITS: dict[str, int] = {"f64": 52, "f32": 24, "tf32": 9, "f16": 9, "bf16": 8, "i32": 3}
# With 9 bits A shows a kernel that rounds to bf16. B then gets fewer: tensor cores truncate a sum that is
# not exact, and over a long K that error would have a right kernel refused.
_FRACTION_BITS_OF_B = _FRACTION_BITS | {"tf32": 6, "f16": 6, "bf16": 7}
_BYTE_FRACTION_BITS = 3
# A kernel may sum every other term, or add its splits in any order. Such sums are up to 64 times as large
# as those of neighbouring terms. Integer sums are in i32, so only the final value must fit their output.
_SPARE_BITS, _SPARE_INTEGER_BITS = 6, 2
_FEWEST_LEVELS, _MOST_LEVELS = 3, 128
# In any order, 512 differences of levels sum to about 10 times the levels' range. The spare bits allow 64.
_MOST_SPARSE_TERMS, _MOST_SPARSE_PLACES = 512, 8
_WANTED_PICKS_A_TERM, _MOST_SPARSE_DRAWS = 4, 16
_FLOAT_STEP = 0.25  # small enough to land where GELU differs from ReLU


@dataclass(frozen=True, slots=True)
class Inputs:
    """For one launch. `problem` has its alpha and beta, and `patterns` what each operand repeats."""

    problem: Problem
    patterns: Mapping[str, Floats]
    is_exact: bool


def scalars_for_checking(problem: Problem) -> tuple[float, float]:
    """An alpha and a beta that keep the problem's key, and are large enough to show if they are ignored."""
    if problem.compute_type == "i32":  # some integer kernels allow a beta of 0 or 1 only
        return 1 if problem.alpha == 1 else 2, problem.beta if problem.beta in (0, 1) else 2
    return 1 if problem.alpha == 1 else 1.5, 0.5 if problem.beta else 0


def all_inputs(problem: Problem, matrices: Mapping[str, Matrix]) -> list[Inputs]:
    """Those for a problem's own check. `matrices` are the layouts in the tuner's buffers."""
    # Libraries have separate code for a beta of 1.
    beta_one = problem.replace(beta=1) if problem.beta else problem
    return [
        fractions(problem, matrices),
        *(whole_steps(problem, matrices, "a", sign=sign) for sign in _signs_to_try(problem)),
        whole_steps(beta_one, matrices, "b"),
    ]


def low_precision_inputs(problem: Problem, matrices: Mapping[str, Matrix]) -> list[Inputs]:
    """Further ones for a kernel whose launch on fractions shows little."""
    # With few levels a run of terms often sums to zero, which would hide a dropped tail of K.
    tail = whole_steps(problem, matrices, "a", lone_end=True)
    return [tail, signs(problem, matrices)] if problem.compute_type == "f16" else [tail]


def sparse_inputs(problem: Problem, matrices: Mapping[str, Matrix]) -> list[Inputs]:
    """Further ones for sums or outputs of so few bits that fractions hide terms that are paired wrongly.

    One operand is 0 but for a few places in its cycle, so each of its rows picks other terms of the second.
    The terms that one such place picks are differences of levels, as in `whole_steps`.
    """
    sparse, dense = ("a", "b") if problem.m >= problem.n else ("b", "a")
    periods, rng = dict(zip("ab", _periods(problem, matrices), strict=True)), Random(0)
    period, level_count = periods[sparse], _level_count(problem, matrices[dense].dtype)
    most_places = 1 if ITEM_BYTES[problem.d_type] == 1 else _MOST_SPARSE_PLACES
    places = min(most_places, _MOST_SPARSE_TERMS * period // problem.k)
    if not places:
        return []

    def draw(steps: Inputs) -> Inputs:
        levels = _levels(level_count, periods[dense], 1, rng, lone_end=False)
        patterns = {
            sparse: np.zeros(period),
            dense: _differences(levels, period * steps_along_k(problem, matrices)[dense]),
        }
        patterns[sparse][rng.sample(range(period), places)] = 1
        return _with_factors(steps, patterns["a"], patterns["b"])

    # A few rows pick only some of the terms, so a small output takes more launches.
    picks_a_term = max(problem.m, problem.n) * places / period
    draws = min(_MOST_SPARSE_DRAWS, math.ceil(_WANTED_PICKS_A_TERM / picks_a_term))
    each_sign = [whole_steps(problem, matrices, "a", sign=sign) for sign in _signs_to_try(problem)]
    return [draw(steps) for steps in each_sign for _ in range(draws)]


def signs(problem: Problem, matrices: Mapping[str, Matrix]) -> Inputs:
    """Both operands vary, which shows terms that are paired wrongly. The sums need 11 bits, as f16 has."""
    both = fractions(problem, matrices).patterns
    return _with_factors(whole_steps(problem, matrices, "a"), np.sign(both["a"]), np.sign(both["b"]))


def fractions(problem: Problem, matrices: Mapping[str, Matrix]) -> Inputs:
    rows, columns = _periods(problem, matrices)
    rng = np.random.default_rng(0)

    def values(dtype: DType, length: int, bits_by_kind: Mapping[str, int] = _FRACTION_BITS) -> Floats:
        """Random values and their negatives, so that sums stay small at any K."""
        kind = "tf32" if dtype == "f32" and problem.compute_type == "tf32" else dtype
        bits = 1 if problem.d_type == "i8" else bits_by_kind.get(kind, _BYTE_FRACTION_BITS)
        half = rng.integers(1, 2**bits, length // 2) * (1.0 if is_integer(dtype) else 2.0 ** -(bits + 1))
        return rng.permutation(np.concatenate([half, -half, [0.0]]))

    def scales(name: str, length: int, scalar: float) -> Floats:
        mode = getattr(problem, name)
        if mode == "row":
            return rng.choice([0.5, 0.75, 1.0, 1.25], length)
        if mode != "none" and (table := operands_of(problem)[name].layout).span > 1:
            return _distinct_scales(table, rng)
        return np.array([scalar if mode == "scalar" else 1.0])

    patterns = {
        "a": values(problem.a_type, rows),
        "b": values(problem.b_type, columns, _FRACTION_BITS_OF_B),
        "c": values(problem.c_type, columns),
        "bias": values(problem.bias_type or "f32", rows),
        "scale_a": scales("scale_a", rows, 0.75),
        "scale_b": scales("scale_b", columns, 1.25),
        **_routing(problem, 0),
    }
    alpha, beta = scalars_for_checking(problem)
    return Inputs(problem.replace(alpha=alpha, beta=beta), patterns, is_exact=False)


def whole_steps(
    problem: Problem,
    matrices: Mapping[str, Matrix],
    varying: Literal["a", "b"],
    *,
    sign: int = 1,
    lone_end: bool = False,
) -> Inputs:
    """Inputs for which every partial sum and every output is a small whole number of steps.

    One operand is constant. Along K the other holds the differences of a sequence of a few levels, such as
    0 2 1 2 0, which gives +2 -1 +1 -2. No term is 0, yet any run of them, however long, sums to the
    difference of two levels. In the first output the product, C and the bias all have the given sign, so an
    activation cannot hide them.
    """
    period, rng = _periods(problem, matrices)[0], Random(0)
    alpha = 1 if problem.alpha == 1 else 2
    beta = problem.beta if problem.beta in (0, 1) else 2
    scale_mode = getattr(problem, f"scale_{varying}")
    scale = 1 if scale_mode == "none" else 4
    step = alpha * scale if is_integer(problem.a_type) else _FLOAT_STEP

    def picks(*choices: int) -> Floats:
        return np.array([choices[0], *rng.choices(choices, k=period - 1)], np.float64)

    count = _level_count(problem, matrices[varying].dtype)
    levels = _levels(count, period, problem.k % period, rng, lone_end=lone_end)
    constant = "b" if varying == "a" else "a"
    patterns = {
        varying: _differences(levels, steps_along_k(problem, matrices)[varying]),
        constant: np.array([sign * step / (alpha * scale)]),
        "c": sign * step * picks(1, -1),
        "bias": sign * step * picks(1, -1, 2, -2),
        f"scale_{varying}": scale * (picks(1, 2) if scale_mode == "row" else np.ones(1)),
        f"scale_{constant}": np.ones(1),
        **_routing(problem, 1 if varying == "a" else 2),
    }
    return Inputs(problem.replace(alpha=alpha, beta=beta), patterns, is_exact=True)


def steps_along_k(problem: Problem, matrices: Mapping[str, Matrix]) -> dict[str, int]:
    """How many elements lie between one term of a sum and the next, in A and in B."""
    return {
        "a": matrices["a"].ld if problem.trans_a == "N" else 1,
        "b": 1 if problem.trans_b == "N" else matrices["b"].ld,
    }


def _routing(problem: Problem, number: int) -> dict[str, Floats]:
    return {"offsets": routings.realistic(problem)[number].astype(np.float64)} if problem.groups else {}


def _distinct_scales(table: Matrix, rng: np.random.Generator) -> Floats:
    """No two are equal, so that a scale from another block or group gives another sum."""
    steps = [step for step in (table.ld, table.stride) if step > 1]
    length = next((prime for prime in _SCALE_PRIMES if all(step % prime > 1 for step in steps)), 23)
    return rng.permutation(np.arange(4, 4 + length) / 8)


def _signs_to_try(problem: Problem) -> tuple[int, ...]:
    """An activation changes only negative values, and hides what is wrong with them."""
    return (1,) if problem.epilogue in ("none", "bias") else (1, -1)


def _with_factors(steps: Inputs, a: Floats, b: Floats) -> Inputs:
    """Whole steps in A, with other whole numbers for A and B. A product of 1 is still one step."""
    return replace(steps, patterns={**steps.patterns, "a": a, "b": b * steps.patterns["b"][0]})


def _differences(levels: Floats, stride: int) -> Floats:
    """A pattern that, read at every `stride`-th place, goes from each level to the next."""
    period = len(levels)
    pattern = np.zeros(period)
    pattern[np.arange(period) * (stride % period) % period] = np.roll(levels, -1) - levels
    return pattern


def _level_count(problem: Problem, dtype: DType) -> int:
    """As many as the input's type, the sums and the output all hold exactly. Sums may be in D's type."""
    spare_bits = _SPARE_INTEGER_BITS if is_integer(problem.d_type) else _SPARE_BITS
    bits = min(significant_bits(dtype), significant_bits(problem.d_type) - spare_bits)
    return max(_FEWEST_LEVELS, min(_MOST_LEVELS, 1 << max(bits, 0)))


def _levels(count: int, period: int, end: int, rng: Random, *, lone_end: bool) -> Floats:
    """A cycle in which neighbours differ, and which is one level higher at `end` than at its start.

    With `lone_end` other places avoid that level, so that no run of terms at the end of K sums to zero.
    """
    fixed = {0: 0, end: 1, period: 0}
    levels = [0]
    for place in range(1, period):
        taken = {levels[-1], fixed.get(place + 1, levels[-1])}
        if lone_end and len(taken | {1}) < count:
            taken.add(1)
        level = fixed.get(place, levels[-1])
        while place not in fixed and level in taken:
            level = rng.randrange(count)
        levels.append(level)
    return np.array(levels, np.float64)


def _periods(problem: Problem, matrices: Mapping[str, Matrix]) -> tuple[int, int]:
    return next(_suitable_periods(problem, matrices), _PRIMES[:2])


def _suitable_periods(problem: Problem, matrices: Mapping[str, Matrix]) -> Iterator[tuple[int, int]]:
    """Pairs of pattern lengths that suit the problem.

    Moving one column or one batch entry must not land on the same place in a pattern, or on the next one.
    And K must not be a whole number of cycles of one pattern, or close to that of both: those sum to zero.
    """
    steps = [step for matrix in matrices.values() for step in (matrix.ld, matrix.stride) if step > 1]
    steps += [problem.m] if problem.groups and problem.m > 1 else []  # between two groups' row scales
    primes = _SHORT_PRIMES if problem.groups or problem.has_block_scales else _PRIMES
    usable = [prime for prime in primes if problem.k % prime and all(step % prime > 1 for step in steps)]
    for rows, columns in permutations(usable, 2):
        cycles = problem.k / (rows * columns)
        if cycles < 0.2 or 0.2 <= cycles % 1 <= 0.8:
            yield rows, columns
