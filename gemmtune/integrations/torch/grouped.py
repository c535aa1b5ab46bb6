"""PyTorch's rules for a grouped product of rows by a stack of weights. It must get all that it refuses."""

from typing import Any

import torch

from gemmtune.client.shapes import Shape
from gemmtune.integrations.torch.calls import Layout, NoProblem
from gemmtune.integrations.torch.scales import require_f32
from gemmtune.model import pytorch_rules

_MAX_GROUPS = 1023  # of its own kernels for NVIDIA GPUs, which are for bf16 and fp8
_FP8_SIZE_MULTIPLE = 16


def fields_of(
    a: Layout, b: Layout, offsets: Layout, scale_a: Layout | None, scale_b: Layout | None, dtype: torch.dtype
) -> dict[str, Any]:
    """What a Problem has beyond the product with one of the weights. Raises NoProblem."""
    groups = b.shape[0]
    if offsets.dtype is not torch.int32 or offsets.shape != (groups,) or not offsets.is_vector:
        raise NoProblem("grouped products whose offsets are not one contiguous int32 for each group")
    if _is_column_major(a):
        raise NoProblem(pytorch_rules.STRIDED_GROUPS)
    has_own_kernel = a.device.type == "cuda" and not torch.version.hip
    if groups > _MAX_GROUPS and has_own_kernel and dtype is torch.bfloat16:
        raise NoProblem(f"grouped products of more than {_MAX_GROUPS} groups")
    fields: dict[str, Any] = {"groups": groups, "stride_a": b.strides[0]}
    is_transposed = _is_column_major(b)
    if scale_a and scale_b:
        _check_row_scales(a, b, scale_a, scale_b)
        fp8 = torch.float8_e4m3fnuz if torch.version.hip else torch.float8_e4m3fn
        is_usual = a.device.type == "cuda" and a.dtype is b.dtype is fp8 and dtype is torch.bfloat16
        if not (is_usual and is_transposed) or any(size % _FP8_SIZE_MULTIPLE for size in b.shape[1:]):
            raise NoProblem("scaled_grouped_mm with unusual sizes, strides or types")
        fields["scale_a"] = fields["scale_b"] = "row"
    return fields


def output_strides(shape: Shape, dtype: torch.dtype) -> Shape:
    return pytorch_rules.grouped_output_strides(shape[1], dtype.itemsize, is_rocm=bool(torch.version.hip))


def _is_column_major(x: Layout) -> bool:
    """Raises NoProblem unless PyTorch takes it one way or the other. It copies no operand here."""
    (rows, cols), (row_step, col_step) = x.shape[-2:], x.strides[-2:]
    by_columns, by_rows = row_step == 1 and col_step >= rows, col_step == 1 and row_step >= cols
    step_bytes = (col_step if by_columns else row_step) * x.dtype.itemsize
    excess_bytes = step_bytes % pytorch_rules.GROUPED_STRIDE_MULTIPLE_BYTES
    is_aligned = not (excess_bytes or (x.offset_bytes and x.device.type != "cpu"))
    if not ((by_columns or by_rows) and is_aligned):
        raise NoProblem("grouped products with operands that are not aligned")
    return by_columns


def _check_row_scales(a: Layout, b: Layout, scale_a: Layout, scale_b: Layout) -> None:
    require_f32(scale_a, scale_b)
    groups, _, cols = b.shape
    is_packed = scale_b.strides[-1:] == (1,) and (groups == 1 or scale_b.strides[0] == cols)
    if (scale_a.shape, scale_b.shape) != (a.shape[:1], (groups, cols)) or not (
        is_packed and scale_a.is_vector
    ):
        raise NoProblem("grouped fp8 whose scales are not one contiguous row for each weight")
