"""How the Hopper template adds up the parts of a split K: in a cluster, in f32, in the order of the parts.

The tensor cores leave a tile in fragments of 16 by 8 sums, of which each thread of one warp holds four. Those
four travel as one message, to the part that owns the fragment. The owners divide the tile's second side.
Where that has too few fragments, they also take turns along the first.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from gemmtune.tuner.generated.hopper_layouts import indices, sum_layout
from gemmtune.tuner.generated.parameters import FRAGMENT
from gemmtune.tuner.generated.template_parts import BARRIER_BYTES, await_bytes, await_starts

_FRAGMENT_FIRST, _FRAGMENT_SECOND = map(gl.constexpr, FRAGMENT)
# Each operand comes four times. Only the sums differ: the others are taken from the first of the four.
_SEND_FOUR = gl.constexpr("""{
    .reg .b32 to, barrier; mapa.shared::cluster.u32 to, $4, $8; mapa.shared::cluster.u32 barrier, $16, $8;
    st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {$12, $13, $14, $15}, [barrier];
} // $0 $1 $2 $3""")
_SEND_OPERANDS = gl.constexpr(",".join(kind for kind in ("=r", "r", "r", "f", "r") for _ in range(4)))
_READ_FOUR = gl.constexpr("ld.shared.v4.f32 {$0, $1, $2, $3}, [$4];")


@gluon.constexpr_function
def owned_length(second: int, owners: int) -> int:
    """Of the second side, for each owner."""
    return max(FRAGMENT[1], second // owners)


@gluon.jit
def owned_by(
    part: gl.tensor, firsts: gl.tensor, SECOND: gl.constexpr, OWNERS: gl.constexpr,
) -> tuple[gl.tensor, gl.tensor]:  # fmt: skip
    """Where this part's share of the second side starts, and which places along the first are its own."""
    OWNED: gl.constexpr = owned_length(SECOND, OWNERS)
    start = part // (OWNERS * OWNED // SECOND) * OWNED
    return start, (part < OWNERS) & (_owner(firsts, start, SECOND, OWNERS) == part)


@gluon.jit
def sum_in_cluster(
    sums: gl.tensor, inbox: gl.tensor, part: gl.tensor, PARTS: gl.constexpr, OWNERS: gl.constexpr,
    BOX_K: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    """The sums of this part's share. Those that `owned_by` leaves out hold anything."""
    FIRST: gl.constexpr = sums.shape[0]
    SECOND: gl.constexpr = sums.shape[1]
    OWNED: gl.constexpr = owned_length(SECOND, OWNERS)
    SHARE_BYTES: gl.constexpr = 4 * FIRST * OWNED
    firsts, seconds = indices(FIRST, SECOND, sum_layout(SECOND, BOX_K, gl.num_warps()))
    to = inbox + part * SHARE_BYTES + _offset(firsts, seconds % OWNED, FIRST)
    owners = _owner(firsts, seconds, SECOND, OWNERS)
    await_starts()
    gl.inline_asm_elementwise(_SEND_FOUR, _SEND_OPERANDS, (to, owners, sums, inbox), gl.int32, False, 4)
    if part < OWNERS:
        await_bytes(inbox)
    firsts, seconds = indices(FIRST, OWNED, sum_layout(OWNED, BOX_K, gl.num_warps()))
    received = inbox + _offset(firsts, seconds, FIRST)
    total = gl.zeros_like(received, dtype=gl.float32)
    for sender in gl.static_range(PARTS):
        of_sender = (received + sender * SHARE_BYTES,)
        total += gl.inline_asm_elementwise(_READ_FOUR, "=f,=f,=f,=f,r,r,r,r", of_sender, gl.float32, False, 4)
    return total


@gluon.jit
def _owner(firsts: gl.tensor, seconds: gl.tensor, SECOND: gl.constexpr, OWNERS: gl.constexpr) -> gl.tensor:
    OWNED: gl.constexpr = owned_length(SECOND, OWNERS)
    TURNS: gl.constexpr = OWNERS * OWNED // SECOND
    return seconds // OWNED * TURNS + firsts // _FRAGMENT_FIRST % TURNS


@gluon.jit
def _offset(firsts: gl.tensor, seconds: gl.tensor, FIRST: gl.constexpr) -> gl.tensor:
    """In the inbox, of the message that holds a sum. A warp's messages lie in a row."""
    fragment = seconds // _FRAGMENT_SECOND * (FIRST // _FRAGMENT_FIRST) + firsts // _FRAGMENT_FIRST
    thread = firsts % 8 * 4 + seconds % 8 // 2
    return BARRIER_BYTES + 16 * (32 * fragment + thread)
