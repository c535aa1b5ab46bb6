"""The GEMM for any GPU, in Triton. Sizes are run-time arguments, and the names in capitals are constants."""

import triton
import triton.language as tl

from gemmtune.tuner.generated.template_groups import work_in_group
from gemmtune.tuner.generated.template_parts import (
    arrives_last,
    meet_cluster,
    publish,
    sum_in_cluster,
    sum_of_published,
)
from gemmtune.tuner.generated.template_shared import (
    PREFETCHED_LINES,
    SCALE_BLOCK,
    addresses,
    load_vectors,
    moved_inside,
    multiple,
    prefetch,
    scales_of_block,
    work_of_block,
    write,
)

# The tensor cores of an H100 sum fp8 products with few bits. After this many terms, the sum moves to f32.
_FP8_TERMS = tl.constexpr(128)


@triton.jit
def gemmtune_gemm(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, partials: tl.tensor, counters: tl.tensor,
    ticket: tl.tensor, bias: tl.tensor, scale_a: tl.tensor, scale_b: tl.tensor, offsets: tl.tensor,
    alpha: tl.tensor, beta: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    lda: tl.tensor, ldb: tl.tensor, ldc: tl.tensor, ldd: tl.tensor,
    ld_scale_a: tl.tensor, ld_scale_b: tl.tensor, groups: tl.tensor, group_lines: tl.tensor,
    stride_a: tl.tensor, stride_b: tl.tensor, stride_c: tl.tensor, stride_d: tl.tensor,
    stride_scale_a: tl.tensor,
    split: tl.tensor, part_steps: tl.tensor, longer_parts: tl.tensor, inbox: tl.tensor,
    a_map: tl.tensor_descriptor, b_map: tl.tensor_descriptor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, A_FIRST: tl.constexpr,
    PARTS: tl.constexpr, IN_CLUSTER: tl.constexpr, OWNERS: tl.constexpr, COUNTS_BYTES: tl.constexpr,
    A_ALONG_K: tl.constexpr, A_WIDTH: tl.constexpr, A_AHEAD: tl.constexpr, A_STREAMS: tl.constexpr,
    B_ALONG_K: tl.constexpr, B_WIDTH: tl.constexpr, B_AHEAD: tl.constexpr, D_WIDTH: tl.constexpr,
    IS_BATCH: tl.constexpr, SCALE_A: tl.constexpr, SCALE_B: tl.constexpr, HAS_C: tl.constexpr,
    HAS_BIAS: tl.constexpr, ACTIVATION: tl.constexpr, MOST_GROUPS: tl.constexpr,
    HAS_BLOCK_SCALES: tl.constexpr,
    STARTS_EARLY: tl.constexpr, PREFETCHES: tl.constexpr, ON_AMD: tl.constexpr,
) -> None:  # fmt: skip
    """A WIDTH is how many elements of that matrix can be moved at once.

    An operand that is ALONG_K has K as its contiguous dimension.
    The maps are tensor descriptors, or None where plain loads are used.
    """
    own_m, own_n, part, first_step, end_step = work_of_block(
        n, part_steps, longer_parts, TILE_M, TILE_N, PARTS, IS_BATCH, MOST_GROUPS
    )
    end_n, a_line = n, 0  # the line at which this block's weight starts in A's map
    if MOST_GROUPS:
        if STARTS_EARLY:
            tl.extra.cuda.gdc_wait()  # the kernel before this one may be writing the offsets
        places = tl.arange(0, MOST_GROUPS)
        group, own_m, own_n, end_n = work_in_group(offsets, groups, places, m, n, TILE_M, TILE_N)
        if own_n >= end_n:
            return
        a, a_line = a + group * multiple(stride_a, A_WIDTH), group * group_lines
        scale_a += group * stride_scale_a
    first_m, first_n = own_m, own_n
    if a_map is not None:
        first_m = moved_inside(own_m, multiple(m, D_WIDTH), TILE_M, SCALE_A)
        first_n = moved_inside(own_n, n, TILE_N, SCALE_B)
    if IS_BATCH:
        a += tl.program_id(2) * multiple(stride_a, A_WIDTH)
        b += tl.program_id(2) * multiple(stride_b, B_WIDTH)
        c += tl.program_id(2) * multiple(stride_c, D_WIDTH)
        d += tl.program_id(2) * multiple(stride_d, D_WIDTH)
    first_k, end_k = first_step * TILE_K, tl.minimum(end_step * TILE_K, k)

    # What this block writes. In a cluster, the first OWNERS parts each finish some of the tile's columns.
    first_column = first_n + (part * (TILE_N // OWNERS) if IN_CLUSTER else 0)
    tile_rows, tile_columns = tl.arange(0, TILE_M)[None, :], tl.arange(0, TILE_N // OWNERS)[:, None]
    rows, columns = first_m + tile_rows, first_column + tile_columns
    if IN_CLUSTER:
        inbox = meet_cluster(inbox, PARTS * TILE_M * TILE_N // OWNERS, COUNTS_BYTES)
    if STARTS_EARLY:
        # The kernel before this one may still be running. Until the wait, nothing may be read or written.
        if PREFETCHES:
            prefetch(a, lda, tl.minimum(rows, m - 1), tl.arange(0, PREFETCHED_LINES)[:, None], first_k, k)
        tl.extra.cuda.gdc_wait()
    vectors = load_vectors(scale_a, scale_b, bias, rows, columns, m, n, SCALE_A, SCALE_B, HAS_BIAS)

    if TILE_N == 1:  # one token needs no tensor cores, and without them a tile can be as short as one row
        sums = tl.zeros((TILE_M, TILE_K), tl.float32)
    else:
        sums = tl.zeros((TILE_M, TILE_N) if A_FIRST else (TILE_N, TILE_M), tl.float32)
    # Triton loads tiles some steps ahead, unless they are too unaligned. Those we load one step ahead.
    if A_AHEAD:
        a_next = _load(
            a, a_map, lda, first_m, m, first_k, end_k, TILE_M, TILE_K, A_ALONG_K, A_WIDTH, A_STREAMS, a_line
        )
    if B_AHEAD:
        b_next = _load(b, b_map, ldb, first_n, end_n, first_k, end_k, TILE_N, TILE_K, B_ALONG_K, B_WIDTH)
    for step in range(first_step, end_step):
        a_at, b_at = (step + A_AHEAD) * TILE_K, (step + B_AHEAD) * TILE_K
        a_values = _load(
            a, a_map, lda, first_m, m, a_at, end_k, TILE_M, TILE_K, A_ALONG_K, A_WIDTH, A_STREAMS, a_line
        )
        b_values = _load(b, b_map, ldb, first_n, end_n, b_at, end_k, TILE_N, TILE_K, B_ALONG_K, B_WIDTH)
        if A_AHEAD:
            a_values, a_next = a_next, a_values
        if B_AHEAD:
            b_values, b_next = b_next, b_values
        if TILE_N == 1:
            sums += a_values.to(tl.float32) * b_values.to(tl.float32)
        elif HAS_BLOCK_SCALES:
            block = step * TILE_K // SCALE_BLOCK
            along_m = tl.expand_dims(tl.arange(0, TILE_M), 1 if A_FIRST else 0)
            along_n = tl.expand_dims(tl.arange(0, TILE_N), 0 if A_FIRST else 1)
            scales = scales_of_block(scale_a, ld_scale_a, first_m, along_m, m, block, k, SCALE_A)
            scales *= scales_of_block(scale_b, ld_scale_b, first_n, along_n, n, block, k, SCALE_B)
            sums += scales * (tl.dot(a_values, b_values.T) if A_FIRST else tl.dot(b_values, a_values.T))
        elif A_FIRST:
            sums = _add_products(a_values, b_values, sums)
        else:
            sums = _add_products(b_values, a_values, sums)
    if STARTS_EARLY:
        tl.extra.cuda.gdc_launch_dependents()
    # From here on, a row of the tile is a column of D.
    if TILE_N == 1:
        sums = tl.sum(sums, 1)[None, :]
    elif A_FIRST:
        sums = tl.trans(sums)

    in_n = columns < end_n
    writes = True
    if IN_CLUSTER:
        sums = sum_in_cluster(sums, inbox, part, end_n - first_n, PARTS, OWNERS, COUNTS_BYTES)
        writes = part < OWNERS
    elif PARTS > 1:
        tile = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
        partials += tile * split * (TILE_N * TILE_M) + (tile_columns * TILE_M + tile_rows)
        publish(partials + part * (TILE_N * TILE_M), sums, in_n, ON_AMD)
        writes = arrives_last(counters + 2 * tile, ticket, split)
    if writes:
        if PARTS > 1 and not IN_CLUSTER:
            sums = sum_of_published(partials, in_n, split, PARTS, ON_AMD)
        inside = in_n & (rows < multiple(m, D_WIDTH))
        if a_map is not None:
            inside &= (rows >= own_m) & (columns >= own_n)
        c_tile = addresses(c, ldc, first_column, first_m, tile_columns, tile_rows, D_WIDTH)
        d_tile = addresses(d, ldd, first_column, first_m, tile_columns, tile_rows, D_WIDTH)
        write(sums, vectors, inside, c_tile, d_tile, alpha, beta, HAS_C, HAS_BIAS, ACTIVATION)


@triton.jit
def _load(
    matrix: tl.tensor, tensor_map: tl.tensor_descriptor, ld: tl.tensor,
    first_row: tl.tensor, end_row: tl.tensor, first_k: tl.tensor, end_k: tl.tensor,
    ROWS: tl.constexpr, TILE_K: tl.constexpr, ALONG_K: tl.constexpr, WIDTH: tl.constexpr,
    STREAMS: tl.constexpr = False, line: tl.tensor = 0,
) -> tl.tensor:  # fmt: skip
    """A tile of rows by K, with zeros beyond the ends. One that STREAMS leaves the caches first."""
    if tensor_map is None:
        rows, along_k = tl.arange(0, ROWS)[:, None], tl.arange(0, TILE_K)[None, :]
        if ALONG_K:
            tile = addresses(matrix, ld, first_row, first_k, rows, along_k, WIDTH)
            end_k = multiple(end_k, WIDTH)
        else:
            tile = addresses(matrix, ld, first_k, first_row, along_k, rows, WIDTH)
            end_row = multiple(end_row, WIDTH)
        inside = (rows < end_row - first_row) & (along_k < end_k - first_k)
        values = tl.load(tile, inside, 0.0, eviction_policy="evict_first" if STREAMS else "")
    elif ALONG_K:
        values = tensor_map.load([line + first_row, first_k])
    else:
        values = tensor_map.load([line + first_k, first_row]).T
    return values


@triton.jit
def _add_products(first: tl.tensor, second: tl.tensor, sums: tl.tensor) -> tl.tensor:
    if first.dtype.is_fp8():
        terms: tl.constexpr = _FP8_TERMS if first.shape[1] > _FP8_TERMS else first.shape[1]
        sums = tl.dot(first, second.T, sums, max_num_imprecise_acc=terms)
    else:
        sums = tl.dot(first, second.T, sums)
    return sums
