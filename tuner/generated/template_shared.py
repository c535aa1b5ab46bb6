"""What both templates do before and after their loop over K: finding a block's work, and writing its sums.

A block computes one tile of D, for one part of K. Nothing here divides by a size: a small GEMM would notice.
Rows and columns are two-dimensional here, and broadcast against each other to a tile in either orientation.
"""

import triton
import triton.language as tl

from gemmtune.model import scales

_LINE_BYTES, PREFETCHED_LINES = tl.constexpr(128), tl.constexpr(2)
SCALE_BLOCK = tl.constexpr(scales.SCALE_BLOCK)


@triton.jit
def work_of_block(
    n: tl.tensor, part_steps: tl.tensor, longer_parts: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, PARTS: tl.constexpr, IS_BATCH: tl.constexpr,
    MOST_GROUPS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Its first row and column of D, its part of K, and the first and the end of that part's steps.

    The grid's axes are tiles along n, tiles along m, and one of three: parts of K, batch entries, or bands of
    columns, which keep the blocks in flight close enough to share their inputs in the cache. With groups,
    only the part of K holds, and `work_in_group` gives the tile.
    """
    first_m, first_n, part = tl.program_id(1) * TILE_M, tl.program_id(0) * TILE_N, 0
    if PARTS > 1:
        part = tl.program_id(2)
    elif not IS_BATCH:
        first_n += tl.program_id(2) * tl.num_programs(0) * TILE_N
    if not MOST_GROUPS:  # noqa: SIM102 (the compiler decides this one)
        if first_n >= n:  # the last band is narrower
            part_steps = 0
    first_step = part * part_steps + tl.minimum(part, longer_parts)
    return first_m, first_n, part, first_step, first_step + part_steps + (part < longer_parts)


@triton.jit
def moved_inside(first: tl.tensor, length: tl.tensor, TILE: tl.constexpr, SCALE: tl.constexpr) -> tl.tensor:
    """Where a tile starts if it is loaded through a tensor map.

    Such loads are slow for rows beyond the matrix's edge, so the last tile moves back over its neighbour.
    It must not write what belongs to that one. With `block2d` it stays, or it would lie in two blocks.
    """
    return first if SCALE == "block2d" else tl.minimum(first, tl.maximum(length - TILE, 0))


@triton.jit
def multiple(value: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """The same value, in a form that tells the compiler that it is a multiple of WIDTH."""
    return value // WIDTH * WIDTH


@triton.jit
def addresses(
    matrix: tl.tensor, ld: tl.tensor, first_line: tl.tensor, first_place: tl.tensor, lines: tl.tensor,
    places: tl.tensor, WIDTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Of a tile, from its own indices of the matrix's contiguous lines and within them."""
    ld = multiple(ld, WIDTH)
    return matrix + (tl.cast(first_line, tl.int64) * ld + first_place) + (lines * ld + places)


@triton.jit
def prefetch(
    matrix: tl.tensor, ld: tl.tensor, rows: tl.tensor, cache_lines: tl.tensor, first_k: tl.tensor,
    k: tl.tensor,
) -> None:  # fmt: skip
    """Have the L2 cache fetch the start of each row. That reads no value, so it may overtake a writer."""
    line: tl.constexpr = _LINE_BYTES * 8 // matrix.dtype.element_ty.primitive_bitwidth
    starts = matrix + rows.to(tl.int64) * ld + tl.minimum(first_k + cache_lines * line, k - 1)
    run("prefetch.global.L2 [$1]; // $0", "=r,l", (starts,))


@triton.jit
def load_vectors(
    scale_a: tl.tensor, scale_b: tl.tensor, bias: tl.tensor, rows: tl.tensor, columns: tl.tensor,
    m: tl.tensor, n: tl.tensor, SCALE_A: tl.constexpr, SCALE_B: tl.constexpr, HAS_BIAS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The rows' scales, the columns' scales and the bias. Load them first, so that they arrive in time."""
    biases = tl.load(bias + rows, rows < m, 0.0) if HAS_BIAS else 0.0
    return _scales(scale_a, rows, m, SCALE_A), _scales(scale_b, columns, n, SCALE_B), biases


@triton.jit
def scales_of_block(
    table: tl.tensor, ld: tl.tensor, first: tl.tensor, places: tl.tensor, length: tl.tensor,
    block: tl.tensor, k: tl.tensor, MODE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """One operand's, for a block of K and the rows of a tile. Beyond the operand, those at its edge."""
    block = tl.minimum(block, (k - 1) // SCALE_BLOCK)
    if MODE == "block2d":
        values = tl.load(table + tl.minimum(first, length - 1) // SCALE_BLOCK * ld + block)
    else:
        values = tl.load(table + block * ld + tl.minimum(first + places, length - 1))
    return values


@triton.jit
def write(
    sums: tl.tensor, vectors: tl.tuple, inside: tl.tensor, c_tile: tl.tensor, d_tile: tl.tensor,
    alpha: tl.tensor, beta: tl.tensor, HAS_C: tl.constexpr, HAS_BIAS: tl.constexpr, ACTIVATION: tl.constexpr,
) -> None:  # fmt: skip
    """D = activation(alpha * scales * sums + beta * C + bias), where `inside` holds."""
    row_scales, column_scales, biases = vectors
    values = sums * (alpha * column_scales) * row_scales
    if HAS_C:
        values += beta * tl.load(c_tile, inside, 0.0).to(tl.float32)
    if HAS_BIAS:
        values += biases.to(tl.float32)
    if ACTIVATION == "relu":
        values = tl.where(values < 0, 0.0, values)  # a NaN stays
    elif ACTIVATION == "gelu":  # the tanh form, as in both Lt libraries
        values = values / (1 + tl.exp(-1.5957691216057308 * values * (1 + 0.044715 * values * values)))
    tl.store(d_tile, values.to(d_tile.dtype.element_ty), inside)


@triton.jit
def run(INSTRUCTIONS: tl.constexpr, CONSTRAINTS: tl.constexpr, operands: tl.tuple) -> tl.tensor:
    """Assembly, for each element of the operands, or in every thread if they are scalars."""
    return tl.inline_asm_elementwise(INSTRUCTIONS, CONSTRAINTS, operands, tl.int32, is_pure=False, pack=1)


@triton.jit
def _scales(vector: tl.tensor, positions: tl.tensor, length: tl.tensor, MODE: tl.constexpr) -> tl.tensor:
    if MODE == "scalar":
        values = tl.load(vector)
    elif MODE == "row":
        values = tl.load(vector + positions, positions < length, 1.0)
    else:  # block scales are applied within the loop
        values = 1.0
    return values
