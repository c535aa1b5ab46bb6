"""The general template's two ways to add up the parts of a split K. Both sum in f32, in the parts' order.

On any GPU the parts meet in the workspace, where the last to arrive does the adding. Since Hopper they can
instead run as a cluster and write into each other's shared memory, which is faster and leaves no state.
"""

import triton
import triton.language as tl

from gemmtune.tuner.generated import parameters
from gemmtune.tuner.generated.template_shared import run

BARRIER_BYTES, _PADDING = (
    tl.constexpr(parameters.INBOX_BARRIER_BYTES),
    tl.constexpr(parameters.INBOX_PADDING),
)

# PTX that Triton has no words for. $0 is an output, which Triton requires even where there is none.
_EXPECT_BYTES = tl.constexpr("""{
    .reg .pred first; .reg .b32 thread; mov.u32 thread, %tid.x; setp.eq.u32 first, thread, 0;
    @first mbarrier.init.shared::cta.b64 [$1], 1;
    @first mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [$1], $2;
    @first fence.mbarrier_init.release.cluster;
} // $0""")
_SEND_COUNTED = tl.constexpr("""{
    .reg .b32 to, barrier; mapa.shared::cluster.u32 to, $1, $2; mapa.shared::cluster.u32 barrier, $4, $2;
    st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [to], $3, [barrier];
} // $0""")
_AWAIT_BYTES = tl.constexpr("""{
    .reg .pred done;
    AGAIN: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [$1], 0; @!done bra AGAIN;
} // $0""")
_SEND_IF_USED = tl.constexpr("""{
    .reg .pred used; .reg .b32 to; setp.gt.s32 used, $4, 0; mapa.shared::cluster.u32 to, $1, $2;
    @used st.shared::cluster.f32 [to], $3;
} // $0""")
_AWAIT_ALL = tl.constexpr(
    "barrier.cluster.arrive.release.aligned; barrier.cluster.wait.acquire.aligned; // $0"
)


@triton.jit
def publish(addresses: tl.tensor, sums: tl.tensor, mask: tl.tensor, ON_AMD: tl.constexpr) -> None:
    """Store a block's partial sums, so that they are visible before its arrival is.

    Each die of an MI300 has its own L2 cache. So there the stores write through it, and every thread waits
    for its own before the one thread that counts the arrival goes on.
    """
    tl.store(addresses, sums, mask, cache_modifier=".wt" if ON_AMD else ".cg")
    if ON_AMD:
        run("s_waitcnt vmcnt(0) ; $0", "=v,~{memory}", ())
    tl.debug_barrier()


@triton.jit
def arrives_last(counter: tl.tensor, ticket: tl.tensor, split: tl.tensor) -> tl.tensor:
    """Count a part's arrival. The last one leaves the counter's two words at 0 for the next launch.

    A ticket is a 64-bit number that differs between launches, and whose low byte is 1. Each part adds it to
    the first word, which thus holds a small multiple of it. If it holds anything else, an aborted launch or
    another kernel has left that there, and every part sees so. They then count again in the second word,
    whose high bytes say which launch the count belongs to. A graph's replays repeat its tickets, so they
    would not notice what an aborted replay of that very launch had left.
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
def sum_of_published(
    addresses: tl.tensor, mask: tl.tensor, split: tl.tensor, MOST_PARTS: tl.constexpr, ON_AMD: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    total = tl.zeros(addresses.shape, tl.float32)
    for part in tl.static_range(MOST_PARTS):
        of_part = addresses + part * addresses.numel
        total += tl.load(of_part, mask & (part < split), 0.0, cache_modifier=".cv" if ON_AMD else ".cg")
    return total


@triton.jit
def meet_cluster(inbox_offset: tl.tensor, SUMS: tl.constexpr, COUNTS_BYTES: tl.constexpr) -> tl.tensor:
    """Tell the other parts that this one has started. Returns the address of its inbox, which takes SUMS.

    Triton knows nothing of the inbox: it is shared memory that the launch adds after Triton's own.
    """
    inbox = inbox_offset + run("mov.u32 $0, global_smem;", "=r", ())
    if COUNTS_BYTES:
        run(_EXPECT_BYTES, "=r,r,r,~{memory}", (inbox, tl.cast(4 * SUMS, tl.int32)))
    report_start()
    return inbox


@triton.jit
def report_start() -> None:
    run("barrier.cluster.arrive.relaxed.aligned; // $0", "=r,~{memory}", ())


@triton.jit
def await_starts() -> None:
    """A block's shared memory may be written only once that block has started."""
    run("barrier.cluster.wait.aligned; // $0", "=r,~{memory}", ())


@triton.jit
def await_bytes(inbox: tl.tensor) -> None:
    """Until as many have arrived as `meet_cluster` was told."""
    run(_AWAIT_BYTES, "=r,r,~{memory}", (inbox,))


@triton.jit
def sum_in_cluster(
    sums: tl.tensor, inbox: tl.tensor, part: tl.tensor, used_columns: tl.tensor, PARTS: tl.constexpr,
    OWNERS: tl.constexpr, COUNTS_BYTES: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Send each column of the tile to the part that owns it. Returns the sums of this part's columns.

    An owner knows that all have come by counting their bytes, or else from a barrier of the whole cluster.
    """
    owned: tl.constexpr = sums.shape[0] // OWNERS
    pitch: tl.constexpr = 4 * (sums.shape[1] + _PADDING)
    columns, rows = tl.arange(0, sums.shape[0])[:, None], tl.arange(0, sums.shape[1])[None, :]
    to = inbox + BARRIER_BYTES + (part * owned + columns % owned) * pitch + 4 * rows
    await_starts()
    if COUNTS_BYTES:
        run(_SEND_COUNTED, "=r,r,r,f,r", (to, columns // owned, sums, inbox))
        if part < OWNERS:
            await_bytes(inbox)
    else:
        run(_SEND_IF_USED, "=r,r,r,f,r", (to, columns // owned, sums, used_columns - columns))
        run(_AWAIT_ALL, "=r,~{memory}", ())
    received = inbox + BARRIER_BYTES + tl.arange(0, owned)[:, None] * pitch + 4 * rows
    total = tl.zeros(received.shape, tl.float32)
    for sender in tl.static_range(PARTS):
        bits = run("ld.shared.b32 $0, [$1];", "=r,r", (received + sender * owned * pitch,))
        total += bits.to(tl.float32, bitcast=True)
    return total
