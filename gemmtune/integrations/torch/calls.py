"""A call of one of PyTorch's products, in terms that all operators share."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from gemmtune.client.shapes import Shape
from gemmtune.model import pytorch_rules
from gemmtune.model.problem import KERNEL_ALIGNMENT_BYTES
from gemmtune.model.scales import ScaleMode

MISFIT = "operands that do not fit together"


class NoProblem(ValueError):
    """A product that PyTorch must handle, as it must all that it would refuse. The message names its kind."""

    def __init__(self, kind: str, flops: int | None = None) -> None:
        super().__init__(kind)
        self.flops = flops


class Layout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: torch.dtype
    device: torch.device
    offset_bytes: int = 0  # of its address, from the alignment that every kernel accepts

    @classmethod
    def of(cls, x: Tensor | None) -> "Layout | None":
        if x is None:
            return None
        return cls(tuple(x.shape), x.stride(), x.dtype, x.device, x.data_ptr() % KERNEL_ALIGNMENT_BYTES)

    @property
    def span_bytes(self) -> int:
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (last + 1) * self.dtype.itemsize

    @property
    def is_vector(self) -> bool:
        return pytorch_rules.is_vector(self.shape, self.strides)


class Arithmetic(NamedTuple):
    """`out = activation(alpha * (scale_a * a) @ (scale_b * b) + beta * addend)`, without its operands."""

    operator: Literal["mm", "bmm", "int_mm", "scaled_mm", "grouped_mm", "scaled_grouped_mm"]
    alpha: Any = 1
    beta: Any = 1
    activation: str | None = None
    out_dtype: torch.dtype | None = None
    adds_to_out: bool = False  # the addend is the output itself
    scales: tuple[ScaleMode, ScaleMode] | None = None  # where the call names them; otherwise shapes tell
    fast_accum: bool = False


# The arguments of `describe`, with tensors in place of their layouts. Those at the end may be left out.
Call = tuple[Any, ...]
# The operands' positions in a call. What it computes comes first.
A, B, ADDEND, OUT, SCALE_A, SCALE_B, OFFSETS = range(1, 8)


def flops_of_factors(a: Tensor, b: Tensor) -> int | None:
    return pytorch_rules.product_flops(a.shape, b.shape, str(a.dtype))
