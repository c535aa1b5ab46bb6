"""PyTorch's products as Problems. Recording and running share this, so that both get the same keys."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gemmtune.client.arguments import alignment_fields
from gemmtune.client.shapes import Shape, merge_rows
from gemmtune.model import Problem

PYTORCH: dict[str, Callable[[Tensor, Tensor, Tensor | None], Tensor]] = {
    "linear": torch.nn.functional.linear,
    "mm": lambda a, b, _: torch.mm(a, b),
    "bmm": lambda a, b, _: torch.bmm(a, b),
}

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_matmul_settings = torch.backends.cuda.matmul
_HAS_FP32_PRECISION = hasattr(_matmul_settings, "fp32_precision")


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)


def allows_tf32() -> bool:
    # Since PyTorch 2.9, reading the old setting raises once the new one has been used.
    return bool(
        _matmul_settings.fp32_precision == "tf32" if _HAS_FP32_PRECISION else _matmul_settings.allow_tf32
    )


def allows_lossy_sums(dtype: torch.dtype) -> bool:
    """Whether the user's settings admit split-K sums in low precision or with atomics."""
    if torch.are_deterministic_algorithms_enabled():
        return False
    if dtype is torch.bfloat16:
        return bool(_matmul_settings.allow_bf16_reduced_precision_reduction)
    return dtype is not torch.float16 or bool(_matmul_settings.allow_fp16_reduced_precision_reduction)


def problem_of(a: Layout, b: Layout, pointer_bits: int, **more: Any) -> Problem:
    """The row-major `a @ b`. Raises ValueError for a layout or type that the libraries do not take."""
    if a.dtype is torch.float32 and a.device.type == "cuda" and allows_tf32():
        more["compute_type"] = "tf32"
    fields = {"b_type": a.dtype, **alignment_fields(pointer_bits), **more}
    return Problem.from_strides(a.shape, a.strides, b.shape, b.strides, b.dtype, **fields)


def describe(kind: str, a: Layout, b: Layout, bias: Layout | None, pointer_bits: int) -> Problem | None:
    """None for a call that PyTorch must handle, which includes every call that it would refuse."""
    others = [b] if bias is None else [b, bias]
    if a.dtype not in _FLOATS or any((x.dtype, x.device) != (a.dtype, a.device) for x in others):
        return None
    if kind == "linear":
        rows = merge_rows(a.shape, a.strides) if a.shape else None
        if rows is None or (bias and (bias.shape, bias.strides) != (b.shape[:1], (1,))):
            return None
        a, b = (
            a._replace(shape=rows[0], strides=rows[1]),
            b._replace(shape=b.shape[::-1], strides=b.strides[::-1]),
        )
    rank = 3 if kind == "bmm" else 2
    if (len(a.shape), len(b.shape)) != (rank, rank) or a.shape[:-2] != b.shape[:-2]:
        return None
    try:
        problem = problem_of(a, b, pointer_bits, epilogue="none" if bias is None else "bias")
    except ValueError:
        return None
    return None if problem.is_empty else problem


def output_shape(kind: str, a_shape: Shape, b_shape: Shape) -> Shape:
    return (*a_shape[:-1], b_shape[0] if kind == "linear" else b_shape[-1])
