"""How a block of either template finds its tile of a grouped GEMM. Only the device knows the offsets."""

import triton
import triton.language as tl


@triton.jit
def work_in_group(
    offsets: tl.tensor, groups: tl.tensor, places: tl.tensor, m: tl.tensor, n: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Its group, its first row and column of D, and where the group's columns end.

    `places` counts up from 0, to `groups` at least. The grid's first axis has enough blocks for any routing.
    The groups take theirs in order, and those left over get no columns. Within a group, neighbouring blocks
    share their rows of A, so that a weight comes from memory once.
    """
    starts, ends = _columns(offsets, groups, places, n)
    tiles = (ends - starts + TILE_N - 1) // TILE_N
    along_m = (m + TILE_M - 1) // TILE_M
    is_before = tl.associative_scan(tiles, 0, _add) <= tl.program_id(0) // along_m
    group, tiles_before = tl.reduce((is_before.to(tl.int32), tl.where(is_before, tiles, 0)), 0, _add_pairs)
    start, end = _columns(offsets, groups, group, n)
    along_n = tl.maximum((end - start + TILE_N - 1) // TILE_N, 1)
    place = tl.program_id(0) - tiles_before * along_m
    return group, place // along_n * TILE_M, start + place % along_n * TILE_N, end


@triton.jit
def _columns(
    offsets: tl.tensor, groups: tl.tensor, group: tl.tensor, n: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Whatever the offsets hold, 0 <= start <= end <= n. That is what keeps every write inside D."""
    start = tl.load(offsets + group - 1, (group > 0) & (group < groups), 0)
    start = tl.minimum(tl.maximum(start, 0), n)
    return start, tl.minimum(tl.maximum(tl.load(offsets + group, group < groups, 0), start), n)


@triton.jit
def _add(one: tl.tensor, other: tl.tensor) -> tl.tensor:
    return one + other


@triton.jit
def _add_pairs(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return a + c, b + d
