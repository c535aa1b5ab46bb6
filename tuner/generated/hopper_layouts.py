"""Which thread of the Hopper template holds which element of a tile. Gluon leaves that to the programmer."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

_WARP_THREADS = 32


@gluon.constexpr_function
def sum_layout(second: int, box_k: int, warps: int) -> gl.NVMMADistributedLayout:
    """The tensor cores' own. One of their instructions takes a quarter of a box."""
    return gl.NVMMADistributedLayout([3, 0], [warps, 1], [16, second, box_k // 4])


@gluon.constexpr_function
def write_layout(first: int, second: int, a_first: bool, width: int, warps: int) -> gl.BlockedLayout:
    """Neighbouring threads hold neighbouring rows of D, up to `width` each."""
    rows = first if a_first else second
    width = min(width, first * second // (_WARP_THREADS * warps))
    threads = min(_WARP_THREADS, rows // width)
    row_warps = min(warps, rows // (width * threads))
    rows_first = ([width, 1], [threads, _WARP_THREADS // threads], [row_warps, warps // row_warps], [0, 1])
    return gl.BlockedLayout(*(pair if a_first else pair[::-1] for pair in rows_first))


@gluon.constexpr_function
def prefetch_layout(lines: int, warps: int) -> gl.BlockedLayout:
    return gl.BlockedLayout([1, 1], [_WARP_THREADS // lines, lines], [warps, 1], [1, 0])


@gluon.constexpr_function
def offsets_layout(most_groups: int, warps: int) -> gl.BlockedLayout:
    """Each warp holds all offsets, so that none waits for another."""
    return gl.BlockedLayout([most_groups // _WARP_THREADS], [_WARP_THREADS], [warps], [0])


@gluon.jit
def indices(FIRST: gl.constexpr, SECOND: gl.constexpr, LAYOUT: gl.constexpr) -> tuple[gl.tensor, gl.tensor]:
    """Along each side of a tile. They broadcast to it."""
    firsts = gl.arange(0, FIRST, gl.SliceLayout(1, LAYOUT))
    seconds = gl.arange(0, SECOND, gl.SliceLayout(0, LAYOUT))
    return firsts[:, None], seconds[None, :]
