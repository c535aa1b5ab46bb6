"""Repack's candidates: a few sizes of piece, and for the best of them the library's own candidates."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from more_itertools import ilen

from gemmtune.errors import Unfit
from gemmtune.model import ITEM_BYTES, Problem, Solution
from gemmtune.model.solution import LT, REPACK
from gemmtune.tuner.repack.pieces import (
    MOST_PIECES,
    PieceSize,
    can_divide_k,
    divide,
    granule,
    scratch_slots,
    sum_type,
)
from gemmtune.tuner.repack.steps import Call, steps_of
from gemmtune.tuner.rounding import round_up
from gemmtune.tuner.space import Space

# Raise it whenever the same name would make other calls.
VERSION = "2"

_LENGTH = r"([1-9]\d{0,9})"
_NAME = re.compile(rf"pieces of {_LENGTH}x{_LENGTH}x{_LENGTH} by repack {VERSION} around (.*)", re.DOTALL)
_SIZES_TRIED = 3
_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
_SHARES_FOR_SUMS = (0.55, 0.27)  # of the scratch memory, where K is divided
_TILE = 128  # most kernels' tiles divide this
_BYTES_AS_SLOW_AS_A_LAUNCH = 6e6
_HOST_US_PER_STEP = 6


def wrap(size: PieceSize, inner: Solution) -> Solution:
    name = f"pieces of {size} by repack {VERSION} around {inner.name}"
    return inner.model_copy(update={"provider": REPACK, "name": name})


def unwrap(solution: Solution) -> tuple[PieceSize, Solution]:
    """Raises Unfit."""
    if not (match := _NAME.fullmatch(solution.name)):
        raise Unfit("renamed", f"{solution.name[:80]!r} is no solution of this release's repack")
    inner = solution.model_copy(update={"provider": LT, "name": match[4]})
    return PieceSize(*map(int, match.group(1, 2, 3))), inner


def host_us(problem: Problem, solution: Solution) -> float:
    """About what its launches cost the host."""
    return _HOST_US_PER_STEP * _step_count(problem, unwrap(solution)[0])


@lru_cache(maxsize=8)
def _step_count(problem: Problem, size: PieceSize) -> int:
    pieces = divide(problem, size)
    return ilen(steps_of(pieces, scratch_slots(pieces)[0]))


def promising_sizes(problem: Problem, scratch_limit_bytes: int, *, can_round: bool) -> list[PieceSize]:
    """Those that move the least, among the ones whose copies fit."""
    whole = PieceSize.whole(problem)
    if not (whole_bytes := scratch_slots(divide(problem, whole))[1]):
        return []  # it is aligned as it is
    starts = [(whole, "m"), (whole, "n")]
    if whole_bytes > scratch_limit_bytes and can_divide_k(problem, can_round=can_round):
        outputs = (_output_within(problem, share * scratch_limit_bytes) for share in _SHARES_FOR_SUMS)
        starts += [(each, "k") for each in dict.fromkeys(outputs)]
    moved_bytes: dict[PieceSize, float] = {}
    for start, axis in starts:
        for sizes in _sizes_along(problem, start, axis):
            fitting = {size: _moved_bytes(problem, size, scratch_limit_bytes) for size in sizes}
            moved_bytes |= {size: moved for size, moved in fitting.items() if moved}
            if all(fitting.values()):
                break
    return sorted(moved_bytes, key=moved_bytes.__getitem__)[:_SIZES_TRIED]


def _output_within(problem: Problem, limit_bytes: float) -> PieceSize:
    """The longer side is halved until the sums fit. A square piece reads the least of A and B."""
    m, n, k = PieceSize.whole(problem)
    while m * n * ITEM_BYTES[sum_type(problem)] > limit_bytes and max(m, n) > _TILE:
        m, n = (round_up(m // 2, _TILE), n) if m > n else (m, round_up(n // 2, _TILE))
    return PieceSize(m, n, k)


def _sizes_along(problem: Problem, whole: PieceSize, axis: str) -> Iterator[set[PieceSize]]:
    """Ever smaller ones. Rounding down leaves a small last piece, which may be all that needs a copy."""
    length = getattr(whole, axis)
    for count in _COUNTS:
        step = _TILE if count > 1 else granule(problem)
        rounded = (
            min(length, step * to_whole(length / count / step)) for to_whole in (math.floor, math.ceil)
        )
        yield {whole._replace(**{axis: each}) for each in rounded if each}


def _moved_bytes(problem: Problem, size: PieceSize, scratch_limit_bytes: int) -> float | None:
    """None if the copies do not fit."""
    if size.count(problem) > MOST_PIECES:
        return None
    pieces = divide(problem, size)
    slots, scratch_bytes = scratch_slots(pieces)
    if scratch_bytes > scratch_limit_bytes:
        return None
    total = 0.0
    for step in steps_of(pieces, slots):
        if isinstance(step, Call):
            total += step.piece.problem.traffic_bytes
        else:
            total += sum(2 * copy.block.line_bytes * copy.block.lines for copy in step)
        total += _BYTES_AS_SLOW_AS_A_LAUNCH
    return total


class RepackSpace:
    """`spaces` has the library's candidates for the first piece of each size."""

    def __init__(self, spaces: Mapping[PieceSize, Space]) -> None:
        self._spaces = spaces
        self._untried = list(spaces)
        self._best_us: dict[PieceSize, float] = {}

    def propose(self) -> Solution | None:
        while self._untried:
            size = self._untried.pop(0)
            if inner := self._spaces[size].propose():
                return wrap(size, inner)
        if not self._best_us:
            return None
        size = min(self._best_us, key=self._best_us.__getitem__)
        return wrap(size, inner) if (inner := self._spaces[size].propose()) else None

    def learn(self, proposal: Solution, time_us: float | None) -> None:
        size, inner = unwrap(proposal)
        self._spaces[size].learn(inner, time_us)
        if time_us is not None:
            self._best_us[size] = min(time_us, self._best_us.get(size, math.inf))
