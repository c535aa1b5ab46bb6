"""The template's two ways to add up the parts of a split K. Both sum in f32, in the order of the parts.

On any GPU the parts meet in the workspace, where the last to arrive does the adding. Since Hopper they can
instead run as a cluster and write into each other's shared memory, which is faster and leaves no state.
"""

import triton
import triton.language as tl

from gemmtune.tuner.generated import parameters

_INBOX_PADDING = tl.constexpr(parameters.INBOX_PADDING)


@triton.jit
def publish(addresses, sums, mask, ON_AMD: tl.constexpr):
    """Store a block's partial sums, so that they are visible before its arrival is.

    Each die of an MI300 has its own L2 cache. So there the stores write through it, and every thread waits
    for its own before the one thread that counts the arrival goes on.
    """
    tl.store(addresses, sums, mask, cache_modifier=".wt" if ON_AMD else ".cg")
    if ON_AMD:
        _run("s_waitcnt vmcnt(0) ; $0", "=v,~{memory}")
    tl.debug_barrier()


@triton.jit
def arrives_last(counter, ticket, split):
    """Count a part's arrival. The last one leaves the counter's two words at 0 for the next launch.

    A ticket is a 64-bit number that differs between launches, and whose low byte is 1. Each part adds it to
    the first word, which thus holds a small multiple of it. If it holds anything else, an aborted launch or
    another kernel has left that there, and every part sees so. They then count again in the second word,
    whose high bytes say which launch the count belongs to.
    """
    before = tl.atomic_add(counter, ticket, sem="acq_rel", scope="gpu")
    arrived = before & 0xFF
    if (before != arrived * ticket) | (arrived >= split):
        owner = tl.atomic_add(counter + 1, 0, sem="relaxed", scope="gpu")
        if (owner >> 8) != (ticket >> 8):  # if the swap fails, another part has just made it
            tl.atomic_cas(counter + 1, owner, ticket - 1, sem="relaxed", scope="gpu")
        arrived = tl.atomic_add(counter + 1, 1, sem="acq_rel", scope="gpu") & 0xFF
    is_last = arrived == split - 1
    if is_last:
        tl.store(counter + tl.arange(0, 2), 0)
    return is_last


@triton.jit
def sum_of_published(addresses, mask, split, MOST_PARTS: tl.constexpr, ON_AMD: tl.constexpr):
    total = tl.zeros(addresses.shape, tl.float32)
    for part in tl.static_range(MOST_PARTS):
        of_part = addresses + part * addresses.numel
        total += tl.load(of_part, mask & (part < split), 0.0, cache_modifier=".cv" if ON_AMD else ".cg")
    return total


@triton.jit
def meet_cluster(inbox_offset, BYTES: tl.constexpr, EXP: tl.constexpr):
    """Tell the other parts that this one has started. Returns the address of its inbox.

    Triton knows nothing of the inbox: it is shared memory that the launch adds after Triton's own.
    """
    inbox = inbox_offset + tl.inline_asm_elementwise("mov.u32 $0, global_smem;", "=r", [], dtype=tl.int32, is_pure=True, pack=1)
    if EXP & 1:
        tl.inline_asm_elementwise(
            """{ .reg .pred p; .reg .b32 t; mov.u32 t, %tid.x; setp.eq.u32 p, t, 0;
            @p mbarrier.init.shared::cta.b64 [$1], 1;
            @p mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [$1], $2;
            @p fence.mbarrier_init.release.cluster; } // $0""",
            "=r,r,r,~{memory}", [inbox, tl.full((), BYTES, tl.int32)], dtype=tl.int32, is_pure=False, pack=1)
    _run("barrier.cluster.arrive.relaxed.aligned; // $0", "=r,~{memory}")
    return inbox


@triton.jit
def sum_in_cluster(sums, inbox, part, used_columns, PARTS: tl.constexpr, OWNERS: tl.constexpr, EXP: tl.constexpr):
    """Send each column of the tile to the part that owns it. Returns the sums of this part's columns."""
    owned: tl.constexpr = sums.shape[0] // OWNERS
    pitch: tl.constexpr = 4 * (sums.shape[1] + _INBOX_PADDING)
    columns, rows = tl.arange(0, sums.shape[0])[:, None], tl.arange(0, sums.shape[1])[None, :]
    to = inbox + 16 + (part * owned + columns % owned) * pitch + 4 * rows
    _run("barrier.cluster.wait.aligned; // $0", "=r,~{memory}")  # a block must be running to be written to
    if EXP & 1:
        tl.inline_asm_elementwise(
            """{ .reg .b32 remote, bar; mapa.shared::cluster.u32 remote, $1, $2; mapa.shared::cluster.u32 bar, $4, $2;
            st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [remote], $3, [bar]; } // $0""",
            "=r,r,r,f,r", [to, columns // owned, sums, inbox], dtype=tl.int32, is_pure=False, pack=1)
        if part < OWNERS:
            tl.inline_asm_elementwise(
                """{ .reg .pred p; WAIT: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [$1], 0; @!p bra WAIT; } // $0""",
                "=r,r,~{memory}", [inbox], dtype=tl.int32, is_pure=False, pack=1)
    else:
        tl.inline_asm_elementwise(
            """{ .reg .pred used; .reg .b32 remote; setp.gt.s32 used, $4, 0;
            mapa.shared::cluster.u32 remote, $1, $2; @used st.shared::cluster.f32 [remote], $3; } // $0""",
            "=r,r,r,f,r", [to, columns // owned, sums, used_columns - columns], dtype=tl.int32, is_pure=False, pack=1,
        )  # fmt: skip
        _run("barrier.cluster.arrive.release.aligned; barrier.cluster.wait.acquire.aligned; // $0", "=r,~{memory}")
    received = inbox + 16 + tl.arange(0, owned)[:, None] * pitch + 4 * rows
    total = tl.zeros(received.shape, tl.float32)
    for sender in tl.static_range(PARTS):
        total += tl.inline_asm_elementwise(
            "ld.shared.f32 $0, [$1];", "=f,r", [received + sender * owned * pitch], dtype=tl.float32, is_pure=False, pack=1
        )
    return total


@triton.jit
def _run(INSTRUCTIONS: tl.constexpr, CONSTRAINTS: tl.constexpr):
    """In every thread. Triton wants an output, which the instructions name in a comment."""
    tl.inline_asm_elementwise(INSTRUCTIONS, CONSTRAINTS, [], dtype=tl.int32, is_pure=False, pack=1)
