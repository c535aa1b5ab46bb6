"""The GEMM for Hopper, in Gluon, which is Triton's lower-level language. It takes `template`'s parameters.

In that template the warps that multiply also start each load, which on a small tile takes them longer than
multiplying. Here A and B each have a warp that only loads. They fill a ring of stages in shared memory. Each
stage has one barrier that says it is full, and another that says it is free again.

The tensor cores take one operand as their first. A tile has that operand's rows first, so it may lie either
way in D. A box is 128 bytes of K from each of an operand's rows in the tile, and a stage holds whole boxes.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from gemmtune.tuner.generated.hopper_layouts import (
    indices,
    offsets_layout,
    prefetch_layout,
    sum_layout,
    write_layout,
)
from gemmtune.tuner.generated.hopper_parts import owned_by, owned_length, sum_in_cluster
from gemmtune.tuner.generated.template_groups import work_in_group
from gemmtune.tuner.generated.template_parts import meet_cluster, report_start
from gemmtune.tuner.generated.template_shared import (
    PREFETCHED_LINES,
    SCALE_BLOCK,
    addresses,
    load_vectors,
    moved_inside,
    multiple,
    prefetch,
    run,
    scales_of_block,
    work_of_block,
    write,
)

_load_box = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared  # its name in Triton 3.6


@gluon.jit
def gemmtune_gemm(
    a: gl.tensor, b: gl.tensor, c: gl.tensor, d: gl.tensor, partials: gl.tensor, counters: gl.tensor,
    ticket: gl.tensor, bias: gl.tensor, scale_a: gl.tensor, scale_b: gl.tensor, offsets: gl.tensor,
    alpha: gl.tensor, beta: gl.tensor, m: gl.tensor, n: gl.tensor, k: gl.tensor,
    lda: gl.tensor, ldb: gl.tensor, ldc: gl.tensor, ldd: gl.tensor,
    ld_scale_a: gl.tensor, ld_scale_b: gl.tensor, groups: gl.tensor, group_lines: gl.tensor,
    stride_a: gl.tensor, stride_b: gl.tensor, stride_c: gl.tensor, stride_d: gl.tensor,
    stride_scale_a: gl.tensor,
    split: gl.tensor, part_steps: gl.tensor, longer_parts: gl.tensor, inbox: gl.tensor,
    a_map: tma.tensor_descriptor, b_map: tma.tensor_descriptor,
    TILE_M: gl.constexpr, TILE_N: gl.constexpr, TILE_K: gl.constexpr, STAGES: gl.constexpr,
    A_FIRST: gl.constexpr, PARTS: gl.constexpr, OWNERS: gl.constexpr,
    A_ALONG_K: gl.constexpr, B_ALONG_K: gl.constexpr, D_WIDTH: gl.constexpr,
    SCALE_A: gl.constexpr, SCALE_B: gl.constexpr, HAS_C: gl.constexpr, HAS_BIAS: gl.constexpr,
    ACTIVATION: gl.constexpr, PREFETCHES: gl.constexpr, MOST_GROUPS: gl.constexpr,
    HAS_BLOCK_SCALES: gl.constexpr,
) -> None:  # fmt: skip
    own_m, own_n, part, first_step, end_step = work_of_block(
        n, part_steps, longer_parts, TILE_M, TILE_N, PARTS, False, MOST_GROUPS
    )
    end_n, a_line = n, 0  # the line at which this block's weight starts in A's map
    if MOST_GROUPS:
        _await_kernel_before()
        places = gl.arange(0, MOST_GROUPS, offsets_layout(MOST_GROUPS, gl.num_warps()))
        group, own_m, own_n, end_n = work_in_group(offsets, groups, places, m, n, TILE_M, TILE_N)
        if own_n >= end_n:
            return
        a_line, scale_a = group * group_lines, scale_a + group * stride_scale_a
    steps, first_k = end_step - first_step, first_step * TILE_K
    first_m = moved_inside(own_m, multiple(m, D_WIDTH), TILE_M, SCALE_A)
    first_n = moved_inside(own_n, n, TILE_N, SCALE_B)
    a_row, a_k = first_m + (a_line if A_ALONG_K else 0), first_k + (0 if A_ALONG_K else a_line)
    if PREFETCHES:
        rows, lines = indices(TILE_M, PREFETCHED_LINES, prefetch_layout(PREFETCHED_LINES, gl.num_warps()))
        prefetch(a, lda, gl.minimum(first_m + rows, m - 1), lines, first_k, k)

    BOX_K: gl.constexpr = a_map.block_shape[1 if A_ALONG_K else 0]
    BOXES: gl.constexpr = STAGES * TILE_K // BOX_K
    a_boxes = gl.allocate_shared_memory(a_map.dtype, [BOXES] + a_map.block_shape, a_map.layout)  # noqa: RUF005
    b_boxes = gl.allocate_shared_memory(b_map.dtype, [BOXES] + b_map.block_shape, b_map.layout)  # noqa: RUF005
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), count=2)  # A's loader and B's
        mbarrier.init(free.index(stage), count=1)
    if PARTS > 1:
        inbox = meet_cluster(inbox, PARTS * TILE_M * TILE_N // OWNERS, True)

    # What this block writes: all of the tile, or in a cluster its share.
    FIRST: gl.constexpr = TILE_M if A_FIRST else TILE_N
    SECOND: gl.constexpr = TILE_N if A_FIRST else TILE_M
    OWNED: gl.constexpr = owned_length(SECOND, OWNERS)
    firsts, seconds = indices(FIRST, OWNED, write_layout(FIRST, OWNED, A_FIRST, D_WIDTH, gl.num_warps()))
    start, is_owned = owned_by(part, firsts, SECOND, OWNERS)
    if A_FIRST:
        first_row, first_column, tile_rows, tile_columns = first_m, first_n + start, firsts, seconds
    else:
        first_row, first_column, tile_rows, tile_columns = first_m + start, first_n, seconds, firsts
    rows, columns = first_row + tile_rows, first_column + tile_columns

    # This function's own warps run the first entry and go on. Four more warps run the others.
    sums, vectors = gl.warp_specialize(
        [
            (_sum_tile, (
                a_boxes, b_boxes, full, free, steps, scale_a, scale_b, bias, rows, columns, m, n,
                ld_scale_a, ld_scale_b, first_m, first_n, first_k, k, FIRST, SECOND, BOX_K,
                A_FIRST, A_ALONG_K, B_ALONG_K, SCALE_A, SCALE_B, HAS_BIAS, HAS_BLOCK_SCALES,
            )),
            (_load, (a_map, a_boxes, full, free, steps, a_row, a_k, BOX_K, A_ALONG_K, PARTS)),
            (_load, (b_map, b_boxes, full, free, steps, first_n, first_k, BOX_K, B_ALONG_K, PARTS)),
            (_stand_by, (PARTS,)),
        ],
        worker_num_warps=[1, 1, 2],
        worker_num_regs=[24, 24, 24],
    )  # fmt: skip
    run("griddepcontrol.launch_dependents; // $0", "=r", ())  # the next kernel may start
    inside = (columns >= own_n) & (columns < end_n) & (rows >= own_m) & (rows < multiple(m, D_WIDTH))
    if PARTS > 1:
        sums = sum_in_cluster(sums, inbox, part, PARTS, OWNERS, BOX_K)
        inside &= is_owned
    c_tile = addresses(c, ldc, first_column, first_row, tile_columns, tile_rows, D_WIDTH)
    d_tile = addresses(d, ldd, first_column, first_row, tile_columns, tile_rows, D_WIDTH)
    sums = gl.convert_layout(sums, inside.type.layout)
    write(sums, vectors, inside, c_tile, d_tile, alpha, beta, HAS_C, HAS_BIAS, ACTIVATION)


@gluon.jit
def _load(
    tensor_map: tma.tensor_descriptor, boxes: gl.shared_memory_descriptor, full: gl.shared_memory_descriptor,
    free: gl.shared_memory_descriptor, steps: gl.tensor, first_row: gl.tensor, at_k: gl.tensor,
    BOX_K: gl.constexpr, ALONG_K: gl.constexpr, PARTS: gl.constexpr,
) -> None:  # fmt: skip
    STEP_BOXES: gl.constexpr = boxes.shape[0] // full.shape[0]
    _stand_by(PARTS)
    _await_kernel_before()
    stage, phase = 0, 1  # a new barrier counts as having passed phase 1, so all stages begin free
    for _ in range(steps):
        mbarrier.wait(free.index(stage), phase)
        mbarrier.expect(full.index(stage), STEP_BOXES * tensor_map.block_type.nbytes)
        for box in gl.static_range(STEP_BOXES):
            corner = [first_row, at_k] if ALONG_K else [at_k, first_row]
            to = boxes.index(stage * STEP_BOXES + box)
            _load_box(tensor_map, corner, full.index(stage), to)
            at_k += BOX_K
        stage, phase = _next(stage, phase, full.shape[0])


@gluon.jit
def _stand_by(PARTS: gl.constexpr) -> None:
    """Warps come in fours, so two have nothing to load. A cluster waits for every warp to start."""
    if PARTS > 1:
        report_start()


@gluon.jit
def _sum_tile(
    a_boxes: gl.shared_memory_descriptor, b_boxes: gl.shared_memory_descriptor,
    full: gl.shared_memory_descriptor, free: gl.shared_memory_descriptor, steps: gl.tensor,
    scale_a: gl.tensor, scale_b: gl.tensor, bias: gl.tensor, rows: gl.tensor, columns: gl.tensor,
    m: gl.tensor, n: gl.tensor, ld_scale_a: gl.tensor, ld_scale_b: gl.tensor,
    first_m: gl.tensor, first_n: gl.tensor, first_k: gl.tensor, k: gl.tensor,
    FIRST: gl.constexpr, SECOND: gl.constexpr, BOX_K: gl.constexpr,
    A_FIRST: gl.constexpr, A_ALONG_K: gl.constexpr, B_ALONG_K: gl.constexpr,
    SCALE_A: gl.constexpr, SCALE_B: gl.constexpr, HAS_BIAS: gl.constexpr, HAS_BLOCK_SCALES: gl.constexpr,
) -> tuple[gl.tensor, gl.tuple]:  # fmt: skip
    """The sums, and the vectors for `write`."""
    _await_kernel_before()
    vectors = load_vectors(scale_a, scale_b, bias, rows, columns, m, n, SCALE_A, SCALE_B, HAS_BIAS)
    STEP_BOXES: gl.constexpr = a_boxes.shape[0] // full.shape[0]
    zeros = gl.zeros((FIRST, SECOND), gl.float32, sum_layout(SECOND, BOX_K, gl.num_warps()))
    sums, stage, phase = zeros, 0, 0
    if a_boxes.dtype.is_fp8():
        # The tensor cores sum fp8 with few bits. So each box starts from 0, and is added while the next runs.
        # A box is also one block of scales. Those are loaded a step ahead, so that no step waits for them.
        along_m, along_n = indices(FIRST, SECOND, sum_layout(SECOND, BOX_K, gl.num_warps()))
        if not A_FIRST:
            along_m, along_n = along_n, along_m
        of_a, of_b = (scale_a, ld_scale_a, first_m, along_m, m), (scale_b, ld_scale_b, first_n, along_n, n)
        block, coming = first_k // SCALE_BLOCK, ()
        if HAS_BLOCK_SCALES:
            coming = _scales_of_step(of_a, of_b, block, k, STEP_BOXES, SCALE_A, SCALE_B)
        for _ in range(steps):
            scales = coming
            if HAS_BLOCK_SCALES:
                block += STEP_BOXES
                coming = _scales_of_step(of_a, of_b, block, k, STEP_BOXES, SCALE_A, SCALE_B)
            mbarrier.wait(full.index(stage), phase)
            first, second = _factors(a_boxes, b_boxes, stage * STEP_BOXES, A_FIRST, True, True)
            running = hopper.warpgroup_mma(first, second, zeros, use_acc=False, is_async=True)
            for box in gl.static_range(1, STEP_BOXES):
                first, second = _factors(a_boxes, b_boxes, stage * STEP_BOXES + box, A_FIRST, True, True)
                started = hopper.warpgroup_mma(first, second, zeros, use_acc=False, is_async=True)
                sums += _scaled(hopper.warpgroup_mma_wait(1, (running,)), scales, box - 1)
                running = started
            sums += _scaled(hopper.warpgroup_mma_wait(0, (running,)), scales, STEP_BOXES - 1)
            mbarrier.arrive(free.index(stage))
            stage, phase = _next(stage, phase, full.shape[0])
    else:
        # A step runs on into the next one, which therefore frees its stage.
        unfinished, stage_before = hopper.warpgroup_mma_init(zeros), 0
        for step in range(steps):
            mbarrier.wait(full.index(stage), phase)
            for box in gl.static_range(STEP_BOXES):
                first, second = _factors(
                    a_boxes, b_boxes, stage * STEP_BOXES + box, A_FIRST, A_ALONG_K, B_ALONG_K
                )
                unfinished = hopper.warpgroup_mma(first, second, unfinished, is_async=True)
            unfinished = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(STEP_BOXES, (unfinished,)))
            mbarrier.arrive(free.index(stage_before), pred=step > 0)
            stage_before = stage
            stage, phase = _next(stage, phase, full.shape[0])
        sums = hopper.warpgroup_mma_wait(0, (unfinished,))
    return sums, vectors


@gluon.jit
def _scales_of_step(
    of_a: gl.tuple, of_b: gl.tuple, first_block: gl.tensor, k: gl.tensor, BOXES: gl.constexpr,
    SCALE_A: gl.constexpr, SCALE_B: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    """A's and B's for each box in turn. Multiplying them here would wait for the loads."""
    scales: gl.tuple = ()
    for box in gl.static_range(BOXES):
        scales += (
            scales_of_block(*of_a, first_block + box, k, SCALE_A),
            scales_of_block(*of_b, first_block + box, k, SCALE_B),
        )
    return scales


@gluon.jit
def _scaled(sums: gl.tensor, scales: gl.tuple, BOX: gl.constexpr) -> gl.tensor:
    if len(scales) > 0:
        sums *= scales[2 * BOX] * scales[2 * BOX + 1]
    return sums


@gluon.jit
def _factors(
    a_boxes: gl.shared_memory_descriptor, b_boxes: gl.shared_memory_descriptor, box: gl.tensor,
    A_FIRST: gl.constexpr, A_ALONG_K: gl.constexpr, B_ALONG_K: gl.constexpr,
) -> tuple[gl.shared_memory_descriptor, gl.shared_memory_descriptor]:  # fmt: skip
    """Views of one box of each operand: the first as rows by K, and the second as K by rows."""
    a, b = a_boxes.index(box), b_boxes.index(box)
    if A_ALONG_K != A_FIRST:
        a = a.permute((1, 0))
    if B_ALONG_K == A_FIRST:
        b = b.permute((1, 0))
    if A_FIRST:
        first, second = a, b
    else:
        first, second = b, a
    return first, second


@gluon.jit
def _next(stage: gl.tensor, phase: gl.tensor, STAGES: gl.constexpr) -> tuple[gl.tensor, gl.tensor]:
    """A barrier's phase flips with each turn of the ring."""
    wraps = stage == STAGES - 1
    return gl.where(wraps, 0, stage + 1), phase ^ wraps.to(gl.int32)


@gluon.jit
def _await_kernel_before() -> None:
    """It may still be running. Until this, nothing may be read or written."""
    run("griddepcontrol.wait; // $0", "=r,~{memory}", ())
