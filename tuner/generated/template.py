"""The GEMM that Triton compiles. Sizes are run-time arguments, and the names in capitals are constants.

A block computes one tile of D, for one part of K. It divides nothing at run time: a small GEMM would notice.
"""

import triton
import triton.language as tl

from gemmtune.tuner.generated.template_parts import (
    arrives_last,
    meet_cluster,
    publish,
    sum_in_cluster,
    sum_of_published,
)

# The tensor cores of an H100 sum fp8 products with few bits. After this many terms, the sum moves to f32.
_FP8_TERMS = tl.constexpr(128)
_LINE_BYTES, _PREFETCHED_LINES = tl.constexpr(128), tl.constexpr(2)


@triton.jit
def gemmtune_gemm(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor, partials: tl.tensor, counters: tl.tensor,
    ticket: tl.tensor, bias: tl.tensor, scale_a: tl.tensor, scale_b: tl.tensor,
    alpha: tl.tensor, beta: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    lda: tl.tensor, ldb: tl.tensor, ldc: tl.tensor, ldd: tl.tensor,
    stride_a: tl.tensor, stride_b: tl.tensor, stride_c: tl.tensor, stride_d: tl.tensor,
    split: tl.tensor, part_steps: tl.tensor, longer_parts: tl.tensor, inbox: tl.tensor,
    a_map: tl.tensor_descriptor, b_map: tl.tensor_descriptor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, A_FIRST: tl.constexpr,
    PARTS: tl.constexpr, IN_CLUSTER: tl.constexpr, OWNERS: tl.constexpr, COUNTS_BYTES: tl.constexpr,
    A_ALONG_K: tl.constexpr, A_WIDTH: tl.constexpr, A_AHEAD: tl.constexpr, A_SKIPS_L1: tl.constexpr,
    B_ALONG_K: tl.constexpr, B_WIDTH: tl.constexpr, B_AHEAD: tl.constexpr, D_WIDTH: tl.constexpr,
    IS_BATCH: tl.constexpr, SCALE_A: tl.constexpr, SCALE_B: tl.constexpr, HAS_C: tl.constexpr,
    HAS_BIAS: tl.constexpr, ACTIVATION: tl.constexpr,
    STARTS_EARLY: tl.constexpr, PREFETCHES: tl.constexpr, ON_AMD: tl.constexpr,
) -> None:  # fmt: skip
    """D = activation(alpha * scales * op(A) op(B) + beta * C + bias).

    The grid's axes are tiles along n, tiles along m, and one of three: parts of K, batch entries, or bands of
    columns, which keep the blocks in flight close enough to share their inputs in the cache.

    A WIDTH is how many elements of that matrix can be moved at once. An operand that is ALONG_K has K as its
    contiguous dimension. The maps are tensor descriptors, or None where plain loads are used.
    """
    first_m, first_n, part = tl.program_id(1) * TILE_M, tl.program_id(0) * TILE_N, 0
    if PARTS > 1:
        part = tl.program_id(2)
    elif IS_BATCH:
        a += tl.program_id(2) * _multiple(stride_a, A_WIDTH)
        b += tl.program_id(2) * _multiple(stride_b, B_WIDTH)
        c += tl.program_id(2) * _multiple(stride_c, D_WIDTH)
        d += tl.program_id(2) * _multiple(stride_d, D_WIDTH)
    else:
        first_n += tl.program_id(2) * tl.num_programs(0) * TILE_N
    if first_n >= n:  # the last band is narrower
        part_steps = 0
    first_step = part * part_steps + tl.minimum(part, longer_parts)
    end_step = first_step + part_steps + (part < longer_parts)
    first_k, end_k = first_step * TILE_K, tl.minimum(end_step * TILE_K, k)

    # What this block writes. In a cluster, the first OWNERS parts each finish some of the tile's columns.
    first_column = first_n + (part * (TILE_N // OWNERS) if IN_CLUSTER else 0)
    own_rows, own_columns = tl.arange(0, TILE_M), tl.arange(0, TILE_N // OWNERS)
    rows, columns = first_m + own_rows, first_column + own_columns
    if IN_CLUSTER:
        inbox = meet_cluster(inbox, PARTS * TILE_M * TILE_N // OWNERS, COUNTS_BYTES)
    if STARTS_EARLY:
        # The kernel before this one may still be running. Until the wait, nothing may be read or written.
        if PREFETCHES:
            _prefetch(a, lda, tl.minimum(rows, m - 1), first_k, end_k)
        tl.extra.cuda.gdc_wait()
    # Loaded first, so that they arrive while the products are summed.
    row_scales, column_scales = _scales(scale_a, rows, m, SCALE_A), _scales(scale_b, columns, n, SCALE_B)
    if HAS_BIAS:
        row_biases = tl.load(bias + rows, rows < m, 0.0)

    if TILE_N == 1:  # one token needs no tensor cores, and without them a tile can be as short as one row
        sums = tl.zeros((TILE_M, TILE_K), tl.float32)
    else:
        sums = tl.zeros((TILE_M, TILE_N) if A_FIRST else (TILE_N, TILE_M), tl.float32)
    # Triton loads tiles some steps ahead, unless they are too unaligned. Those we load one step ahead.
    if A_AHEAD:
        a_next = _load(
            a, a_map, lda, first_m, m, first_k, end_k, TILE_M, TILE_K, A_ALONG_K, A_WIDTH, A_SKIPS_L1
        )
    if B_AHEAD:
        b_next = _load(b, b_map, ldb, first_n, n, first_k, end_k, TILE_N, TILE_K, B_ALONG_K, B_WIDTH)
    for step in range(first_step, end_step):
        a_at, b_at = (step + A_AHEAD) * TILE_K, (step + B_AHEAD) * TILE_K
        a_values = _load(
            a, a_map, lda, first_m, m, a_at, end_k, TILE_M, TILE_K, A_ALONG_K, A_WIDTH, A_SKIPS_L1
        )
        b_values = _load(b, b_map, ldb, first_n, n, b_at, end_k, TILE_N, TILE_K, B_ALONG_K, B_WIDTH)
        if A_AHEAD:
            a_values, a_next = a_next, a_values
        if B_AHEAD:
            b_values, b_next = b_next, b_values
        if TILE_N == 1:
            sums += a_values.to(tl.float32) * b_values.to(tl.float32)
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

    own_rows, own_columns = own_rows[None, :], own_columns[:, None]
    in_n = (columns < n)[:, None]
    writes = True
    if IN_CLUSTER:
        sums = sum_in_cluster(sums, inbox, part, n - first_n, PARTS, OWNERS, COUNTS_BYTES)
        writes = part < OWNERS
    elif PARTS > 1:
        tile = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
        partials += tile * split * (TILE_N * TILE_M) + (own_columns * TILE_M + own_rows)
        publish(partials + part * (TILE_N * TILE_M), sums, in_n, ON_AMD)
        writes = arrives_last(counters + 2 * tile, ticket, split)
    if writes:
        if PARTS > 1 and not IN_CLUSTER:
            sums = sum_of_published(partials, in_n, split, PARTS, ON_AMD)
        values = sums * (alpha * column_scales)[:, None] * row_scales[None, :]
        inside = in_n & (rows < _multiple(m, D_WIDTH))[None, :]
        if HAS_C:
            c_tile = _addresses(c, ldc, first_column, first_m, own_columns, own_rows, D_WIDTH)
            values += beta * tl.load(c_tile, inside, 0.0).to(tl.float32)
        if HAS_BIAS:
            values += row_biases.to(tl.float32)[None, :]
        d_tile = _addresses(d, ldd, first_column, first_m, own_columns, own_rows, D_WIDTH)
        tl.store(d_tile, _activate(values, ACTIVATION).to(d.dtype.element_ty), inside)


@triton.jit
def _multiple(value: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """The same value, in a form that tells the compiler that it is a multiple of WIDTH."""
    return value // WIDTH * WIDTH


@triton.jit
def _addresses(
    matrix: tl.tensor, ld: tl.tensor, first_line: tl.tensor, first_place: tl.tensor, lines: tl.tensor,
    places: tl.tensor, WIDTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Of a tile, from its own indices of the matrix's contiguous lines and within them."""
    ld = _multiple(ld, WIDTH)
    return matrix + (tl.cast(first_line, tl.int64) * ld + first_place) + (lines * ld + places)


@triton.jit
def _load(
    matrix: tl.tensor, tensor_map: tl.tensor_descriptor, ld: tl.tensor,
    first_row: tl.tensor, end_row: tl.tensor, first_k: tl.tensor, end_k: tl.tensor,
    ROWS: tl.constexpr, TILE_K: tl.constexpr, ALONG_K: tl.constexpr, WIDTH: tl.constexpr,
    SKIPS_L1: tl.constexpr = False,
) -> tl.tensor:  # fmt: skip
    """A tile of rows by K, with zeros beyond the ends. SKIPS_L1 leaves that cache to the other input."""
    if tensor_map is None:
        rows, along_k = tl.arange(0, ROWS)[:, None], tl.arange(0, TILE_K)[None, :]
        if ALONG_K:
            addresses = _addresses(matrix, ld, first_row, first_k, rows, along_k, WIDTH)
            end_k = _multiple(end_k, WIDTH)
        else:
            addresses = _addresses(matrix, ld, first_k, first_row, along_k, rows, WIDTH)
            end_row = _multiple(end_row, WIDTH)
        inside = (rows < end_row - first_row) & (along_k < end_k - first_k)
        values = tl.load(addresses, inside, 0.0, cache_modifier=".cg" if SKIPS_L1 else "")
    elif ALONG_K:
        values = tensor_map.load([first_row, first_k])
    else:
        values = tensor_map.load([first_k, first_row]).T
    return values


@triton.jit
def _prefetch(
    matrix: tl.tensor, ld: tl.tensor, rows: tl.tensor, first_k: tl.tensor, end_k: tl.tensor,
) -> None:  # fmt: skip
    """Have the L2 cache fetch the start of each row. That reads no value, so it may overtake a writer."""
    line: tl.constexpr = _LINE_BYTES * 8 // matrix.dtype.element_ty.primitive_bitwidth
    at_k = tl.minimum(first_k + tl.arange(0, _PREFETCHED_LINES) * line, end_k - 1)
    addresses = matrix + rows.to(tl.int64)[:, None] * ld + at_k[None, :]
    tl.inline_asm_elementwise(
        "prefetch.global.L2 [$1]; // $0", "=r,l", [addresses], dtype=tl.int32, is_pure=False, pack=1
    )


@triton.jit
def _add_products(first: tl.tensor, second: tl.tensor, sums: tl.tensor) -> tl.tensor:
    if first.dtype.is_fp8():
        terms: tl.constexpr = _FP8_TERMS if first.shape[1] > _FP8_TERMS else first.shape[1]
        sums = tl.dot(first, second.T, sums, max_num_imprecise_acc=terms)
    else:
        sums = tl.dot(first, second.T, sums)
    return sums


@triton.jit
def _scales(vector: tl.tensor, positions: tl.tensor, length: tl.tensor, MODE: tl.constexpr) -> tl.tensor:
    if MODE == "none":
        values = tl.full(positions.shape, 1.0, tl.float32)
    elif MODE == "scalar":
        values = tl.broadcast_to(tl.load(vector), positions.shape)
    else:
        values = tl.load(vector + positions, positions < length, 1.0)
    return values


@triton.jit
def _activate(values: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "relu":
        values = tl.where(values < 0, 0.0, values)  # a NaN stays
    elif ACTIVATION == "gelu":  # the tanh form, as in both Lt libraries
        values = values / (1 + tl.exp(-1.5957691216057308 * values * (1 + 0.044715 * values * values)))
    return values
