"""The GEMM that Triton compiles. Sizes are run-time arguments, and the names in capitals are constants.

A block computes one tile of D, for one part of K and one batch entry. Any change to this file makes clients
refuse the stored solutions, since its digest is in their names.
"""

import triton
import triton.language as tl

# Tiles run in bands of this many columns, so that those in flight share their inputs in the cache.
_BAND = tl.constexpr(16)
# The tensor cores of an H100 sum fp8 products with few bits. After this many terms, the sum moves to f32.
_FP8_TERMS = tl.constexpr(128)
_LINE_BYTES = tl.constexpr(128)


@triton.jit
def gemmtune_gemm(
    a, b, c, d, partials, counters, ticket, bias, scale_a, scale_b, alpha, beta,
    m, n, k, split, lda, ldb, ldc, ldd, stride_a, stride_b, stride_c, stride_d, a_map, b_map,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, MOST_PARTS: tl.constexpr,
    A_FIRST: tl.constexpr, A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr,
    A_WIDTH: tl.constexpr, B_WIDTH: tl.constexpr, D_WIDTH: tl.constexpr,
    SCALE_A: tl.constexpr, SCALE_B: tl.constexpr, HAS_C: tl.constexpr, HAS_BIAS: tl.constexpr,
    ACTIVATION: tl.constexpr, STARTS_EARLY: tl.constexpr, PREFETCH_LINES: tl.constexpr, ON_AMD: tl.constexpr,
    EXP: tl.constexpr, A_AHEAD: tl.constexpr, B_AHEAD: tl.constexpr,
):  # fmt: skip
    """D = activation(alpha * scales * op(A) op(B) + beta * C + bias).

    A WIDTH is how many elements of that matrix can be moved at once. An operand that is ALONG_K has K as its
    contiguous dimension. The maps are tensor descriptors, or None where plain loads are used.
    """
    tile, part, entry = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    first_m, first_n = _tile_origin(tile, m, n, TILE_M, TILE_N)
    steps = tl.cdiv(k, TILE_K)
    first_step, last_step = part * steps // split, (part + 1) * steps // split
    first_k, end_k = first_step * TILE_K, tl.minimum(last_step * TILE_K, k)
    a += entry * _multiple(stride_a, A_WIDTH)
    b += entry * _multiple(stride_b, B_WIDTH)
    c += entry * _multiple(stride_c, D_WIDTH)
    d += entry * _multiple(stride_d, D_WIDTH)
    rows, columns = first_m + tl.arange(0, TILE_M), first_n + tl.arange(0, TILE_N)

    if STARTS_EARLY:
        # The kernel before this one may still be running. Until the wait, nothing may be read or written.
        if PREFETCH_LINES:
            _prefetch(a, lda, tl.minimum(rows, m - 1), first_k, end_k, PREFETCH_LINES)
        if EXP & 1:
            tl.extra.cuda.gdc_launch_dependents()
        tl.extra.cuda.gdc_wait()
    # Loaded first, so that they arrive while the products are summed.
    row_scales = _scales(scale_a, rows, m, SCALE_A)
    column_scales = _scales(scale_b, columns, n, SCALE_B)
    if HAS_BIAS:
        row_biases = tl.load(bias + rows, rows < m, 0.0)

    sums = tl.zeros((TILE_M, TILE_N) if A_FIRST else (TILE_N, TILE_M), tl.float32)
    # Triton loads tiles some steps ahead, unless they are too unaligned. Those we load one step ahead.
    if A_AHEAD:
        a_next = _load(a, a_map, lda, first_m, m, first_k, end_k, TILE_M, TILE_K, A_ALONG_K, A_WIDTH, "")
    if B_AHEAD:
        b_next = _load(b, b_map, ldb, first_n, n, first_k, end_k, TILE_N, TILE_K, B_ALONG_K, B_WIDTH, "")
    for step in range(first_step, last_step):
        a_at, b_at = (step + A_AHEAD) * TILE_K, (step + B_AHEAD) * TILE_K
        a_values = _load(a, a_map, lda, first_m, m, a_at, end_k, TILE_M, TILE_K, A_ALONG_K, A_WIDTH, "evict_first" if EXP & 2 else "")
        b_values = _load(b, b_map, ldb, first_n, n, b_at, end_k, TILE_N, TILE_K, B_ALONG_K, B_WIDTH, "")
        if A_AHEAD:
            a_values, a_next = a_next, a_values
        if B_AHEAD:
            b_values, b_next = b_next, b_values
        # Tensor cores want 64 rows or more in the first operand, so with few tokens that is the weight.
        sums = _add_products(a_values, b_values, sums) if A_FIRST else _add_products(b_values, a_values, sums)
    if STARTS_EARLY:
        tl.extra.cuda.gdc_launch_dependents()
    if A_FIRST:
        sums = tl.trans(sums)  # from here on, a row of the tile is a column of D
    own_columns, own_rows = tl.arange(0, TILE_N)[:, None], tl.arange(0, TILE_M)[None, :]

    is_last = True
    if MOST_PARTS > 1:
        slot = entry * tl.num_programs(0) + tile
        partials += slot * split * (TILE_N * TILE_M)
        partials += own_columns * TILE_M + own_rows
        is_used = (columns < n)[:, None]
        _publish(partials + part * (TILE_N * TILE_M), sums, is_used, ON_AMD)
        is_last = _arrives_last(counters + 2 * slot, ticket, split)
    if is_last:
        if MOST_PARTS > 1:
            sums = _sum_of_parts(partials, is_used, split, MOST_PARTS, ON_AMD)
        values = sums * (alpha * column_scales)[:, None] * row_scales[None, :]
        inside = (columns < n)[:, None] & (rows < _multiple(m, D_WIDTH))[None, :]
        if HAS_C:
            c_tile = _addresses(c, ldc, first_n, first_m, own_columns, own_rows, D_WIDTH)
            values += beta * tl.load(c_tile, inside, 0.0).to(tl.float32)
        if HAS_BIAS:
            values += row_biases.to(tl.float32)[None, :]
        d_tile = _addresses(d, ldd, first_n, first_m, own_columns, own_rows, D_WIDTH)
        tl.store(d_tile, _activate(values, ACTIVATION).to(d.dtype.element_ty), inside)


@triton.jit
def _multiple(value, WIDTH: tl.constexpr):
    """The same value, in a form that tells the compiler that it is a multiple of WIDTH."""
    return value // WIDTH * WIDTH


@triton.jit
def _tile_origin(tile, m, n, TILE_M: tl.constexpr, TILE_N: tl.constexpr):
    tiles_in_band = _BAND * tl.cdiv(m, TILE_M)
    band_start, within = tile // tiles_in_band * _BAND, tile % tiles_in_band
    band_width = tl.minimum(tl.cdiv(n, TILE_N) - band_start, _BAND)
    return within // band_width * TILE_M, (band_start + within % band_width) * TILE_N


@triton.jit
def _addresses(matrix, ld, first_line, first_place, lines, places, WIDTH: tl.constexpr):
    """Of a tile, from its own indices of the matrix's contiguous lines and within them."""
    ld = _multiple(ld, WIDTH)
    return matrix + (tl.cast(first_line, tl.int64) * ld + first_place) + (lines * ld + places)


@triton.jit
def _load(
    matrix, tensor_map, ld, first_row, end_row, first_k, end_k,
    ROWS: tl.constexpr, TILE_K: tl.constexpr, ALONG_K: tl.constexpr, WIDTH: tl.constexpr, EVICT: tl.constexpr,
):  # fmt: skip
    """A tile of rows by K, with zeros beyond the ends."""
    if tensor_map is None:
        rows, along_k = tl.arange(0, ROWS)[:, None], tl.arange(0, TILE_K)[None, :]
        if ALONG_K:
            addresses = _addresses(matrix, ld, first_row, first_k, rows, along_k, WIDTH)
            end_k = _multiple(end_k, WIDTH)
        else:
            addresses = _addresses(matrix, ld, first_k, first_row, along_k, rows, WIDTH)
            end_row = _multiple(end_row, WIDTH)
        values = tl.load(addresses, (rows < end_row - first_row) & (along_k < end_k - first_k), 0.0, eviction_policy=EVICT)
    elif ALONG_K:
        values = tensor_map.load([first_row, first_k])
    else:
        values = tensor_map.load([first_k, first_row]).T
    return values


@triton.jit
def _prefetch(matrix, ld, rows, first_k, last_k, LINES: tl.constexpr):
    """Have the L2 cache fetch the start of each row. That reads no value, so it may overtake a writer."""
    line: tl.constexpr = _LINE_BYTES * 8 // matrix.dtype.element_ty.primitive_bitwidth
    at_k = tl.minimum(first_k + tl.arange(0, LINES) * line, last_k - 1)
    addresses = matrix + rows.to(tl.int64)[:, None] * ld + at_k[None, :]
    tl.inline_asm_elementwise(
        "prefetch.global.L2 [$1]; // $0", "=r,l", [addresses], dtype=tl.int32, is_pure=False, pack=1
    )


@triton.jit
def _add_products(first, second, sums):
    if first.dtype.is_fp8():
        terms: tl.constexpr = min(_FP8_TERMS, first.shape[1])
        sums = tl.dot(first, second.T, sums, max_num_imprecise_acc=terms)
    else:
        sums = tl.dot(first, second.T, sums)
    return sums


@triton.jit
def _scales(vector, positions, length, MODE: tl.constexpr):
    if MODE == "none":
        values = tl.full(positions.shape, 1.0, tl.float32)
    elif MODE == "scalar":
        values = tl.load(vector + 0 * positions)
    else:
        values = tl.load(vector + positions, positions < length, 1.0)
    return values


@triton.jit
def _publish(addresses, sums, mask, ON_AMD: tl.constexpr):
    """Store a block's partial sums, so that they are visible before its arrival is.

    Each die of an MI300 has its own L2 cache. So there the stores write through it, and every thread waits
    for its own before the one thread that counts the arrival goes on.
    """
    tl.store(addresses, sums, mask, cache_modifier=".wt" if ON_AMD else ".cg")
    if ON_AMD:
        tl.inline_asm_elementwise(
            "s_waitcnt vmcnt(0) ; $0", "=v,~{memory}", [], dtype=tl.int32, is_pure=False, pack=1
        )
    tl.debug_barrier()


@triton.jit
def _arrives_last(counter, ticket, split):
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
def _sum_of_parts(addresses, mask, split, MOST_PARTS: tl.constexpr, ON_AMD: tl.constexpr):
    """In a fixed order, so that the bits do not depend on which part came last."""
    total = tl.zeros(addresses.shape, tl.float32)
    for part in tl.static_range(MOST_PARTS):
        of_part = addresses + part * addresses.numel
        total += tl.load(of_part, mask & (part < split), 0.0, cache_modifier=".cv" if ON_AMD else ".cg")
    return total


@triton.jit
def _activate(values, ACTIVATION: tl.constexpr):
    if ACTIVATION == "relu":
        values = tl.where(values < 0, 0.0, values)  # a NaN stays
    elif ACTIVATION == "gelu":  # the tanh form, as in both Lt libraries
        values = values / (1 + tl.exp(-1.5957691216057308 * values * (1 + 0.044715 * values * values)))
    return values
