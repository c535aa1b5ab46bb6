"""PyTorch's products as Problems. Recording and running share this, so that both get the same keys."""

from typing import Any, NamedTuple

import torch

from gemmtune.client.arguments import alignment_fields
from gemmtune.client.shapes import Shape
from gemmtune.integrations.torch import grouped, scales
from gemmtune.integrations.torch.calls import MISFIT, Arithmetic, Layout, NoProblem
from gemmtune.integrations.torch.settings import COMPUTE_TYPES
from gemmtune.model import Problem, explain, pytorch_rules
from gemmtune.model.matrix import lies_by_rows, packed_strides
from gemmtune.model.problem import epilogue_of

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_HALVES = (torch.float16, torch.bfloat16)


class Product(NamedTuple):
    """A problem, and how a call's operands become the problem's."""

    problem: Problem
    shape: Shape  # of the output
    dtype: torch.dtype
    packs: tuple[bool, bool] = (False, False)  # whether a and b are copied first, as PyTorch would copy them
    copies_addend: bool = False  # to the output, which the kernel then adds to
    scalars: tuple[float, float] | None = None  # alpha and beta, unless they are 1 and 0
    spans_bytes: tuple[int, ...] = ()  # with an `out`: of a, b, an addend that is not `out`, and `out`
    fast_accum: bool = False
    strides: Shape | None = None  # of a new output, unless it is packed


def describe(
    arithmetic: Arithmetic,
    a: Layout,
    b: Layout,
    addend: Layout | None = None,
    out: Layout | None = None,
    scale_a: Layout | None = None,
    scale_b: Layout | None = None,
    offsets: Layout | None = None,
) -> Product:
    """Raises NoProblem."""
    rank = 3 if arithmetic.operator == "bmm" else 2
    b_shape = b.shape[1:] if offsets else b.shape
    fits = len(a.shape) == len(b_shape) == rank and (*a.shape[:-2], a.shape[-1]) == tuple(b_shape[:-1])
    if not fits or any(x and x.device != a.device for x in (b, addend, out, scale_a, scale_b, offsets)):
        raise NoProblem(MISFIT)
    if 0 in (*a.shape, *b.shape):
        raise NoProblem(pytorch_rules.EMPTY)
    shape, dtype = (*a.shape[:-1], b.shape[-1]), _output_type(arithmetic, a, b)
    fields: dict[str, Any] = {"b_type": a.dtype, "d_type": dtype, "alpha": arithmetic.alpha}
    if a.device.type == "cuda" and a.dtype in COMPUTE_TYPES:
        fields["compute_type"] = COMPUTE_TYPES[a.dtype]()
    if offsets:
        fields |= grouped.fields_of(a, b, offsets, scale_a, scale_b, dtype)
        return _grouped_product(arithmetic, a, b, shape, fields)
    if out:
        _check_output(out, shape, dtype)
    if scale_a and scale_b:
        fields["scale_b"], fields["scale_a"] = scales.modes_of(arithmetic, a, b, scale_a, scale_b)
    if a.device.type == "cuda":
        _check_rules_of_gpu_operators(arithmetic, a, b, addend, fields)
    bias = addend if addend and _is_bias(arithmetic, addend, shape, dtype) else None
    if bias:
        fields["bias_type"] = bias.dtype
    elif addend:
        fields |= {"beta": arithmetic.beta, "in_place": True}
    fields["epilogue"] = epilogue_of(arithmetic.activation, has_bias=bias is not None)
    run_a, run_b = _as_run(a), _as_run(b)
    problem = _problem(run_a, run_b, bias, out, fields)
    if problem.has_block_scales:
        scales.check_block_scaled(problem, arithmetic, a.device)
    inputs = (a, b, None if arithmetic.adds_to_out else addend)
    return Product(
        problem,
        shape,
        dtype,
        packs=(run_a is not a, run_b is not b),
        copies_addend=bool(problem.beta) and not arithmetic.adds_to_out,
        scalars=None if (problem.alpha, problem.beta) == (1, 0) else (problem.alpha, problem.beta),
        spans_bytes=tuple(x.span_bytes if x else 0 for x in (*inputs, out)) if out else (),
        fast_accum=arithmetic.fast_accum,
    )


def _grouped_product(
    arithmetic: Arithmetic, a: Layout, b: Layout, shape: Shape, fields: dict[str, Any]
) -> Product:
    dtype = fields["d_type"]
    out = Layout(shape, grouped.output_strides(shape, dtype), dtype, a.device)
    one_weight = b._replace(shape=b.shape[1:], strides=b.strides[1:])
    problem = _problem(a, one_weight, None, out, fields)
    return Product(problem, shape, dtype, fast_accum=arithmetic.fast_accum, strides=out.strides)


def _problem(
    a: Layout, b: Layout, bias: Layout | None, out: Layout | None, fields: dict[str, Any]
) -> Problem:
    if not fields["alpha"]:
        raise NoProblem(pytorch_rules.ZERO_ALPHA)
    largest = torch.finfo(torch.float64 if a.dtype is torch.float64 else torch.float32).max
    if max(abs(fields["alpha"]), abs(fields.get("beta", 0))) > largest:
        raise NoProblem("products whose alpha or beta overflows")
    offsets = a.offset_bytes | b.offset_bytes | (bias.offset_bytes if bias else 0)
    fields |= alignment_fields(offsets | (out.offset_bytes if out else 0))
    fields["out_strides"] = out and out.strides
    try:
        return Problem.from_strides(a.shape, a.strides, b.shape, b.strides, b.dtype, **fields)
    except ValueError as error:
        raise NoProblem(explain(error)) from None


def _output_type(arithmetic: Arithmetic, a: Layout, b: Layout) -> torch.dtype:
    wanted = arithmetic.out_dtype or a.dtype
    if arithmetic.operator in ("scaled_mm", "scaled_grouped_mm"):
        is_tunable = all(str(x.dtype).startswith("torch.float8") for x in (a, b))
    elif arithmetic.operator == "int_mm":
        is_tunable, wanted = a.dtype is b.dtype is torch.int8, torch.int32
    elif arithmetic.operator == "grouped_mm":
        is_tunable = a.dtype is b.dtype is wanted and a.dtype in (*_HALVES, torch.float32)
    else:
        widens = a.dtype in _HALVES and wanted is torch.float32
        is_tunable = a.dtype is b.dtype and a.dtype in _FLOATS and (wanted is a.dtype or widens)
        is_tunable &= arithmetic.out_dtype is None or a.device.type == "cuda"
    if not is_tunable:
        raise NoProblem(f"{arithmetic.operator} of {a.dtype} and {b.dtype}".replace("torch.", ""))
    return wanted


def _check_output(out: Layout, shape: Shape, dtype: torch.dtype) -> None:
    if (tuple(out.shape), out.dtype) != (shape, dtype):
        raise NoProblem(pytorch_rules.UNSIZED_OUT)
    if not lies_by_rows(out.shape, out.strides):
        raise NoProblem(pytorch_rules.STRIDED_OUT)


def _is_bias(arithmetic: Arithmetic, addend: Layout, shape: Shape, dtype: torch.dtype) -> bool:
    """Whether the library can add it in its epilogue. Raises NoProblem if PyTorch would not add it at all."""
    sizes = zip(addend.shape[::-1], shape[::-1], strict=False)
    broadcasts = len(addend.shape) <= len(shape) and all(size in (1, full) for size, full in sizes)
    is_row = addend.is_vector and addend.shape[-1] == shape[-1]
    if arithmetic.operator == "scaled_mm":
        if not (broadcasts and is_row):
            raise NoProblem("an fp8 product whose bias is not one contiguous row")
    elif not broadcasts or addend.dtype is not dtype:
        raise NoProblem(MISFIT)
    return is_row and arithmetic.beta == 1 and arithmetic.operator != "bmm" and not arithmetic.adds_to_out


def _as_run(x: Layout) -> Layout:
    """The layout that BLAS gets."""
    if pytorch_rules.is_addressable(x.shape, x.strides):
        return x
    return x._replace(strides=packed_strides(x.shape), offset_bytes=0)


def _check_rules_of_gpu_operators(
    arithmetic: Arithmetic, a: Layout, b: Layout, bias: Layout | None, fields: dict[str, Any]
) -> None:
    """The Lt libraries run some calls for which PyTorch raises an error, and the user must still get that."""
    (rows, inner), cols, dtype = a.shape[-2:], b.shape[-1], fields["d_type"]
    if arithmetic.operator == "int_mm":
        is_refused = rows <= 16 or inner % 8 != 0 or cols % 8 != 0
    elif arithmetic.operator == "scaled_mm":
        is_refused = inner % 16 != 0 or cols % 16 != 0 or _as_run(a) is not a or _as_run(b) is not b
        if bias:
            is_refused |= bias.dtype not in _HALVES or (dtype in _FLOATS and bias.dtype is not dtype)
            is_refused |= len(bias.shape) > 1 and bias.shape[0] > 1
        if fields["scale_a"] == "row":
            is_refused |= dtype not in ((torch.bfloat16,) if torch.version.hip else _FLOATS)
    else:
        return
    if is_refused:
        raise NoProblem(f"{arithmetic.operator} with unusual sizes, strides or types")
