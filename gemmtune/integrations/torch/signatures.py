"""The ATen operators that multiply matrices, and the meaning of their arguments."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, Literal

import torch
from torch import Tensor

from gemmtune.integrations.torch.calls import Arithmetic, Call, NoProblem, flops_of_factors
from gemmtune.model import pytorch_rules
from gemmtune.model.coverage import BLOCK_SCALES, GROUPED, QUANTISED_WEIGHTS
from gemmtune.model.scales import PYTORCH_RECIPES, ScaleMode

_RECIPES: dict[tuple[int, ...], ScaleMode] = {(number,): mode for mode, number in PYTORCH_RECIPES.items()}


# Takes an operator's arguments. Raises NoProblem.
Reader = Callable[..., Call]
# Every call needs an Arithmetic, and looking one up takes a third of the time of making it.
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
        raise NoProblem(pytorch_rules.ADDING_WITH_OUT_DTYPE, flops_of_factors(a, b))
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
    scales: tuple[ScaleMode, ScaleMode] | None = None,
) -> Call:
    if scale_result is not None:
        raise NoProblem(pytorch_rules.SCALED_OUTPUT, flops_of_factors(a, b))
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
    scales = _modes_named(a, b, (scale_a, recipe_a, swizzle_a), (scale_b, recipe_b, swizzle_b))
    if contraction_dim and list(contraction_dim) != [1, 0]:
        raise NoProblem("scaled_mm with `contraction_dim`")
    return _scaled(
        a, b, scale_a[0], scale_b[0], bias, None, out_dtype, use_fast_accum, out=out, scales=scales
    )


def _modes_named(
    a: Tensor, b: Tensor, *scalings: tuple[list[Tensor], list[int], list[int]]
) -> tuple[ScaleMode, ScaleMode]:
    """Each factor's scaling is its tables, their recipes and their swizzles."""
    of_a, of_b = (
        _RECIPES.get(tuple(recipes)) if len(tables) == 1 and not any(swizzles) else None
        for tables, recipes, swizzles in scalings
    )
    if not (of_a and of_b):
        raise NoProblem(BLOCK_SCALES, flops_of_factors(a, b))
    return of_a, of_b


def _grouped(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Call:
    _require_rows_by_weights(a, b, offs, has_extras=bias is not None)
    return _arithmetic("grouped_mm", 1, 1, None, out_dtype), a, b, None, None, None, None, offs


def _scaled_grouped(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Call:
    _require_rows_by_weights(a, b, offs, has_extras=bias is not None or scale_result is not None)
    dtype = out_dtype or torch.bfloat16
    arithmetic = _arithmetic("scaled_grouped_mm", out_dtype=dtype, fast_accum=use_fast_accum)
    return arithmetic, a, b, None, None, scale_a, scale_b, offs


def _scaled_grouped_by_recipe(
    a: Tensor,
    b: Tensor,
    scale_a: list[Tensor],
    recipe_a: list[int],
    swizzle_a: list[int],
    scale_b: list[Tensor],
    recipe_b: list[int],
    swizzle_b: list[int],
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    contraction_dim: list[int] | None = None,
    use_fast_accum: bool = False,
) -> Call:
    scales = _modes_named(a, b, (scale_a, recipe_a, swizzle_a), (scale_b, recipe_b, swizzle_b))
    _require_rows_by_weights(a, b, offs, has_extras=scales != ("row", "row") or bool(contraction_dim))
    return _scaled_grouped(a, b, scale_a[0], scale_b[0], offs, bias, None, out_dtype, use_fast_accum)


def _require_rows_by_weights(a: Tensor, b: Tensor, offsets: Tensor | None, *, has_extras: bool) -> None:
    if offsets is None or a.dim() != 2 or b.dim() != 3:
        raise NoProblem(GROUPED, flops_of_factors(a, b))
    if has_extras:
        raise NoProblem(pytorch_rules.UNUSUAL_GROUPS, flops_of_factors(a, b))


def _untunable(kind: str, /, *args: Any, **kwargs: Any) -> Call:
    raise NoProblem(kind)


def _matrix_by_vector(addend: Tensor, matrix: Tensor, *args: Any, **kwargs: Any) -> Call:
    raise NoProblem(pytorch_rules.MATRIX_VECTOR, 2 * matrix.numel())


def _quantized(outputs_of: Callable[..., int], x: Tensor, *args: Any, **kwargs: Any) -> Call:
    raise NoProblem(QUANTISED_WEIGHTS, 2 * x.numel() * outputs_of(*args))


GROUPED_READERS: dict[str, Reader] = {
    "_grouped_mm": _grouped,
    "_scaled_grouped_mm": _scaled_grouped,
    "_scaled_grouped_mm_v2": _scaled_grouped_by_recipe,
}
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
    **GROUPED_READERS,
}
# Products with kernels of their own are only counted. These show their FLOPs.
_OF_KNOWN_SIZE: dict[str, Reader] = {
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
READERS: dict[str, Reader] = TUNABLE | {
    name: _OF_KNOWN_SIZE.get(name) or partial(_untunable, kind)
    for name, kind in pytorch_rules.UNTUNABLE_OPERATORS.items()
}


def overloads_of(name: str) -> Iterator[Any]:
    """All forms of a tunable operator, and the plain one of any other. None if this PyTorch lacks it."""
    if packet := getattr(torch.ops.aten, name, None):
        forms = packet.overloads() if name in TUNABLE else ["default"]
        yield from (getattr(packet, form) for form in forms)
