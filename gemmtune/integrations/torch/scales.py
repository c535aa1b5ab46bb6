"""Which scales a call of `_scaled_mm` or `_scaled_mm_v2` has, by PyTorch's rules for each."""

import torch

from gemmtune.client.block_tables import BLOCK_PAIRS, BlockTable
from gemmtune.integrations.torch.calls import Arithmetic, Layout, NoProblem
from gemmtune.model import ITEM_BYTES, Problem
from gemmtune.model.coverage import BLOCK_SCALES
from gemmtune.model.problem import KERNEL_ALIGNMENT_BYTES
from gemmtune.model.scales import ScaleMode

_TOKEN_MULTIPLE = 4  # cuBLASLt's, with block scales


def modes_of(
    arithmetic: Arithmetic, a: Layout, b: Layout, scale_a: Layout, scale_b: Layout
) -> tuple[ScaleMode, ScaleMode]:
    """Of `a` and of `b`. Where the shapes fit several pairs, the first counts, as in PyTorch."""
    scales, named, (rows, k), cols = (scale_a, scale_b), arithmetic.scales, a.shape, b.shape[1]
    require_f32(*scales)
    if a.device.type == "cuda" and not torch.version.hip and any(x.offset_bytes for x in scales):
        raise NoProblem("fp8 with scales that are not aligned")  # cuBLASLt refuses even a single one
    if named in (None, ("scalar", "scalar")) and all(set(x.shape) <= {1} for x in scales):
        return "scalar", "scalar"
    if named in (None, ("row", "row")) and (scale_a.shape, scale_b.shape) == ((rows, 1), (1, cols)):
        if (rows > 1 and scale_a.strides[0] != 1) or not scale_b.is_vector:
            raise NoProblem("fp8 with row scales that are not contiguous")
        return "row", "row"
    for pair in BLOCK_PAIRS:
        tables = (BlockTable.of(pair[0], rows, k), BlockTable.of(pair[1], cols, k))
        if named is None:
            tables = (tables[0], tables[1].transposed())  # each lies like its factor
            if (scale_a.shape, scale_b.shape) == (tables[0].shape, tables[1].shape):
                _check_unpadded(tables[0], scale_a)
                _check_unpadded(tables[1], scale_b)
                return pair
        elif named == pair:
            _check_padded(pair[0], tables[0], scale_a)
            _check_padded(pair[1], tables[1], scale_b)
            return pair
    raise NoProblem(BLOCK_SCALES)


def require_f32(*scales: Layout) -> None:
    if any(x.dtype is not torch.float32 for x in scales):
        raise NoProblem(BLOCK_SCALES)


def check_block_scaled(problem: Problem, arithmetic: Arithmetic, device: torch.device) -> None:
    """PyTorch has only cuBLASLt for these. A generated kernel would run calls for which it raises errors."""
    if device.type != "cuda" or torch.version.hip:
        raise NoProblem("block scales, which PyTorch runs only on NVIDIA GPUs")
    if arithmetic.fast_accum:
        raise NoProblem("block scales with fast accumulation")
    if problem.n % _TOKEN_MULTIPLE:
        raise NoProblem(f"block scales at a token count that is no multiple of {_TOKEN_MULTIPLE}")
    distances_bytes = (x.ld * ITEM_BYTES[x.dtype] for x in (problem.a, problem.b, problem.d))
    if (
        (problem.trans_a, problem.trans_b) != ("T", "N")
        or any(each % KERNEL_ALIGNMENT_BYTES for each in (problem.alignment, *distances_bytes))
        or problem.d_type not in ("f16", "bf16", "f32")
        or problem.a_type == problem.b_type == "f8e5m2"
    ):
        raise NoProblem("block scales with unusual strides or types")


def _check_unpadded(table: BlockTable, scale: Layout) -> None:
    """`_scaled_mm` takes a 128x128 table only without padding, though cuBLASLt reads it as if it had some."""
    if table.shape != table.padded_shape and _has_several_runs(table):
        raise NoProblem("128x128 scales that need padding, which only `F.scaled_mm` takes")
    _require_layout(table.describes(scale.shape, scale.strides))


def _has_several_runs(table: BlockTable) -> bool:
    return any(size > 1 and step > 1 for size, step in zip(table.shape, table.strides, strict=True))


def _check_padded(mode: ScaleMode, table: BlockTable, scale: Layout) -> None:
    """`_scaled_mm_v2` takes every table with its contiguous axis first, and with its padding."""
    table = table if mode == "block" else table.transposed()
    # It looks at strides even where a size of 1 makes them meaningless.
    strides = (table.strides, (1, 1)) if table.shape[1] == 1 else (table.strides,)
    _require_layout(scale.shape == table.padded_shape and scale.strides in strides)


def _require_layout(is_laid_out: bool) -> None:
    if not is_laid_out:
        raise NoProblem("block scales that are not laid out as cuBLASLt reads them")
