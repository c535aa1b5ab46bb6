"""The ATen operators that multiply matrices, and the meaning of their arguments."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, Literal

import torch
from torch import Tensor

from gemmtune.integrations.torch.products import Arithmetic, Call, NoProblem, flops_of_factors
from gemmtune.model.coverage import BLOCK_SCALES, GROUPED, QUANTISED_WEIGHTS, SPARSE

_RECIPES = {(0,): "scalar", (1,): "row"}  # torch.nn.functional.ScalingType


# Takes an operator's arguments. Raises NoProblem.
Reader = Callable[..., Call]
# Finding one takes a third of the time of making it, and every call needs one.
_arithmetic = lru_cache(maxsize=256)(Arithmetic)


def _plain(
    operator: Literal["mm", "bmm", "int_mm"],
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype | None = None,
    *,
    out: Tensor | None = None,
) -> Call:
    arithmetic = _arithmetic(operator, 1, 1, None, out_dtype)
    return (arithmetic, a, b) if out is None else (arithmetic, a, b, None, out)


def _adding(
    operator: Literal["mm", "bmm"],
    addend: Tensor,
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype | None = None,
    *,
    beta: Any = 1,
    alpha: Any = 1,
    activation: str | None = None,
    out: Tensor | None = None,
) -> Call:
    if out_dtype is not None:
        raise NoProblem("addmm and baddbmm with `out_dtype`", flops_of_factors(a, b))
    return _arithmetic(operator, alpha, beta, activation, None, out is addend), a, b, addend, out


def _in_place(operator: Literal["mm", "bmm"], out: Tensor, *factors: Tensor, **scalars: Any) -> Call:
    return _adding(operator, out, *factors, out=out, **scalars)  # type: ignore[arg-type]


def _activated(*operands: Any, use_gelu: bool = False, **more: Any) -> Call:
    return _adding("mm", *operands, activation="gelu" if use_gelu else "relu", **more)


def _scaled(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    *,
    out: Tensor | None = None,
    scales: str | None = None,
) -> Call:
    if scale_result is not None:
        raise NoProblem("fp8 with a scale for the output", flops_of_factors(a, b))
    dtype = out.dtype if out is not None and out_dtype is None else out_dtype
    arithmetic = _arithmetic("scaled_mm", out_dtype=dtype, scales=scales, fast_accum=use_fast_accum)
    return arithmetic, a, b, bias, out, scale_a, scale_b


def _scaled_by_recipe(
    a: Tensor,
    b: Tensor,
    scale_a: list[Tensor],
    recipe_a: list[int],
    swizzle_a: list[int],
    scale_b: list[Tensor],
    recipe_b: list[int],
    swizzle_b: list[int],
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    contraction_dim: list[int] | None = None,
    use_fast_accum: bool = False,
    *,
    out: Tensor | None = None,
) -> Call:
    scales = _RECIPES.get(tuple(recipe_a))  # type: ignore[arg-type]
    if (
        not scales
        or recipe_a != recipe_b
        or any((*swizzle_a, *swizzle_b))
        or not len(scale_a) == len(scale_b) == 1
    ):
        raise NoProblem(BLOCK_SCALES, flops_of_factors(a, b))
    if contraction_dim and list(contraction_dim) != [1, 0]:
        raise NoProblem("scaled_mm with `contraction_dim`")
    return _scaled(
        a, b, scale_a[0], scale_b[0], bias, None, out_dtype, use_fast_accum, out=out, scales=scales
    )


def _untunable(kind: str, /, *args: Any, **kwargs: Any) -> Call:
    raise NoProblem(kind)


def _grouped(a: Tensor, b: Tensor, *args: Any, **kwargs: Any) -> Call:
    raise NoProblem(GROUPED, flops_of_factors(a, b))


def _matrix_by_vector(addend: Tensor, matrix: Tensor, *args: Any, **kwargs: Any) -> Call:
    raise NoProblem("matrix-vector products", 2 * matrix.numel())


def _quantized(outputs_of: Callable[..., int], x: Tensor, *args: Any, **kwargs: Any) -> Call:
    raise NoProblem(QUANTISED_WEIGHTS, 2 * x.numel() * outputs_of(*args))


TUNABLE: dict[str, Reader] = {
    "mm": partial(_plain, "mm"),
    "bmm": partial(_plain, "bmm"),
    "_int_mm": partial(_plain, "int_mm"),
    "addmm": partial(_adding, "mm"),
    "baddbmm": partial(_adding, "bmm"),
    "addmm_": partial(_in_place, "mm"),
    "baddbmm_": partial(_in_place, "bmm"),
    "_addmm_activation": _activated,
    "_scaled_mm": _scaled,
    "_scaled_mm_v2": _scaled_by_recipe,
}
# Products with kernels of their own, which are only counted. Of attention and convolutions, the forward pass.
_OF_KNOWN_SIZE: dict[str, Reader] = {
    **dict.fromkeys(("_grouped_mm", "_scaled_grouped_mm", "_scaled_grouped_mm_v2"), _grouped),
    **dict.fromkeys(("addmv", "addmv_"), _matrix_by_vector),
    # A packed weight's shape depends on the device. Its scales show how many outputs there are.
    **dict.fromkeys(
        ("_weight_int4pack_mm", "_weight_int4pack_mm_for_cpu"),
        partial(_quantized, lambda weight, group_size, scales: scales.shape[1:2].numel()),
    ),
    **dict.fromkeys(
        ("_weight_int8pack_mm", "_mixed_dtypes_linear"),
        partial(_quantized, lambda weight, scales: scales.numel()),
    ),
}
_OF_UNKNOWN_SIZE = {
    SPARSE: "_cslt_sparse_mm _sparse_semi_structured_mm _sparse_semi_structured_addmm",
    "products of two sparse tensors": "_sparse_sparse_matmul",
    "fused attention": "_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
    "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
    "convolutions": "convolution",
    "fused recurrent layers": "_cudnn_rnn miopen_rnn mkldnn_rnn_layer",
}
READERS: dict[str, Reader] = (
    TUNABLE
    | _OF_KNOWN_SIZE
    | {name: partial(_untunable, kind) for kind, names in _OF_UNKNOWN_SIZE.items() for name in names.split()}
)


def overloads_of(name: str) -> Iterator[Any]:
    """All forms of a tunable operator, and the plain one of any other. None if this PyTorch lacks it."""
    if packet := getattr(torch.ops.aten, name, None):
        forms = packet.overloads() if name in TUNABLE else ["default"]
        yield from (getattr(packet, form) for form in forms)
