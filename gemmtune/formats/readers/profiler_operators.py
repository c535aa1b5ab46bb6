"""A call of one of PyTorch's operators as a Problem, with the key that a recording gives the same call."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gemmtune.formats.readers.cells import parse_float
from gemmtune.formats.readers.errors import Unsupported
from gemmtune.formats.readers.parsed import Parsed, ParsedGemm, UntunableGemm, skip_for
from gemmtune.formats.readers.profiler_arguments import Argument, shown_shapes
from gemmtune.model import ITEM_BYTES, Problem, parse_dtype, pytorch_rules
from gemmtune.model.coverage import BLOCK_SCALES, GROUPED, QUANTISED_WEIGHTS
from gemmtune.model.matrix import lies_by_rows, packed_strides
from gemmtune.model.problem import epilogue_of
from gemmtune.model.scales import PYTORCH_RECIPES, SCALE_BLOCK, ScaleMode

FORMAT = "PyTorch profiler trace"

# The tunable operators. PyTorch may build one of them from those of a lower level.
LEVELS = {
    f"aten::{name}": level
    for level, names in enumerate(
        (
            "mm addmm addmm_ _addmm_activation",
            "bmm baddbmm baddbmm_",
            "_int_mm _scaled_mm _scaled_mm_v2",
            "_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2",
        )
    )
    for name in names.split()
}
_UNTUNABLE = {f"aten::{name}": kind for name, kind in pytorch_rules.UNTUNABLE_OPERATORS.items()}
# Other libraries' operators, such as `_C::cutlass_scaled_mm` and `aiter::gemm_a8w8`.
_CUSTOM_PRODUCT = re.compile(
    r"(?!aten::)\w{1,40}::(?=\w{1,80}$)\w*?"
    r"(?:(?<!fb)gemm|matmul|(?<![a-z])b?mm(?![a-z])|fused_(?:moe|experts)|fmoe|moe_forward|wvSplitK|LLMM1)"
)
_INDUCTOR_PRODUCT = re.compile(r"triton_tem_\w*mm")
# By their numbers in `c10::ScalarType`, which is how a trace shows an `out_dtype`.
_SCALAR_TYPES = {
    "5": "float16",
    "6": "float32",
    "7": "float64",
    "15": "bfloat16",
    "23": "float8_e5m2",
    "24": "float8_e4m3fn",
    "25": "float8_e5m2fnuz",
    "26": "float8_e4m3fnuz",
}
_FLOATS = ("float16", "bfloat16", "float32", "float64", "bf16", "f16", "f32", "f64")
_RECIPES: dict[str, ScaleMode] = {f"[{number}]": mode for mode, number in PYTORCH_RECIPES.items()}
_NONE = Argument()

Fields = dict[str, Any]
Arguments = Sequence[Argument]


def untunable_call(name: str, details: dict[str, Any]) -> UntunableGemm | None:
    """For a product with kernels of its own. None for any other event."""
    if kind := _UNTUNABLE.get(name):
        return UntunableGemm(kind, flops=_flops_of_untunable(name, shown_shapes(details)))
    if _CUSTOM_PRODUCT.match(name):
        return UntunableGemm(f"{name}, which has kernels of its own")
    return UntunableGemm("Inductor's own kernels for products") if _INDUCTOR_PRODUCT.match(name) else None


def read_call(name: str, given: Arguments, *, is_rocm: bool) -> Parsed:
    """Of an operator in LEVELS."""
    operator = name.removeprefix("aten::")
    arguments = [*given, *[_NONE] * 16]  # older versions have fewer
    addend = arguments.pop(0) if "add" in operator else _NONE
    a, b, *rest = arguments
    read: Callable[[Argument, Argument, Arguments], Problem]
    if "grouped" in operator:
        read = partial(_grouped, operator, is_rocm)
    elif "scaled" in operator:
        read = partial(_scaled, operator)
    else:
        read = partial(_dense, operator, addend)
    try:
        _check_factors(a, b)
        return ParsedGemm(FORMAT, read(a, b, rest))
    except Unsupported as error:
        return UntunableGemm(str(error), flops=pytorch_rules.product_flops(a.shape, b.shape, a.type))
    except ValueError as error:
        return skip_for(error)


def _check_factors(a: Argument, b: Argument) -> None:
    if not {len(a.shape), len(b.shape)} <= {2, 3} or min(*a.shape, *b.shape) < 0:
        raise ValueError("its factors are not shown as matrices")
    if any(len(x.strides) != len(x.shape) for x in (a, b)):
        raise Unsupported("products of sparse or nested tensors")
    if 0 in (*a.shape, *b.shape):
        raise Unsupported(pytorch_rules.EMPTY)


def _dense(operator: str, addend: Argument, a: Argument, b: Argument, rest: Arguments) -> Problem:
    is_in_place, is_batched = operator.endswith("_"), "bmm" in operator
    out = addend if is_in_place else next((x for x in rest if x.is_tensor), _NONE)
    scalars = [x.value for x in rest if x.type == "scalar"]
    if operator == "_int_mm":
        _check_types("int_mm", a, b, a.type == b.type == "int8")
        return _problem(a, b, out, {})
    _check_types("bmm" if is_batched else "mm", a, b, a.type == b.type and a.type in _FLOATS)
    if not addend.is_tensor:
        return _problem(a, b, out, {"d_type": _output_type(rest[0], out, a.type)})
    beta, alpha, extra = (*scalars, "", "", "")[:3]
    if operator != "_addmm_activation" and len(scalars) > 2:
        raise Unsupported(pytorch_rules.ADDING_WITH_OUT_DTYPE)
    fields: Fields = {"alpha": parse_float("alpha", alpha or 1), "beta": parse_float("beta", beta or 1)}
    if not fields["alpha"]:
        raise Unsupported(pytorch_rules.ZERO_ALPHA)
    has_bias = _is_row(addend, b.shape[-1]) and fields["beta"] == 1 and not (is_batched or is_in_place)
    fields |= {"beta": 0} if has_bias else {"in_place": True}
    activation = ("gelu" if extra == "True" else "relu") if operator == "_addmm_activation" else None
    return _problem(a, b, out, fields | {"epilogue": epilogue_of(activation, has_bias=has_bias)})


def _scaled(operator: str, a: Argument, b: Argument, rest: Arguments) -> Problem:
    _check_types("scaled_mm", a, b, a.type.startswith("float8") and b.type.startswith("float8"))
    if operator.endswith("_v2"):
        modes, bias, out_dtype, out = _named_modes(rest), rest[6], rest[7], rest[10]
    else:
        if rest[1].is_tensor:
            scale_a, scale_b, bias, scale_result, out_dtype = rest[:5]
        else:  # before PyTorch 2.5
            bias, out_dtype, scale_a, scale_b, scale_result = rest[:5]
        if scale_result.is_tensor:
            raise Unsupported(pytorch_rules.SCALED_OUTPUT)
        modes, out = _modes_by_shape(a, b, scale_a, scale_b), rest[6]
    fields: Fields = {
        "d_type": _output_type(out_dtype, out, a.type),
        "scale_b": modes[0],
        "scale_a": modes[1],
    }
    if bias.is_tensor:
        fields |= {"epilogue": "bias", "bias_type": bias.type}
    return _problem(a, b, out, fields)


def _grouped(operator: str, is_rocm: bool, a: Argument, b: Argument, rest: Arguments) -> Problem:
    fields: Fields = {}
    if operator == "_grouped_mm":
        _check_types("grouped_mm", a, b, a.type == b.type and a.type in _FLOATS)
        offsets, *extras, out_dtype = rest[:3]
    elif operator.endswith("_v2"):
        offsets, *extras, out_dtype = rest[6:9]
        fields["scale_b"], fields["scale_a"] = _named_modes(rest)
    else:
        offsets, *extras, out_dtype = rest[2:6]
        if any(x.type != "float32" for x in rest[:2]):
            raise Unsupported(BLOCK_SCALES)
        fields["scale_b"] = fields["scale_a"] = "row"
    if not offsets.is_tensor or (len(a.shape), len(b.shape)) != (2, 3):
        raise Unsupported(GROUPED)
    if any(x.is_tensor for x in extras) or set(fields.values()) - {"row"}:
        raise Unsupported(pytorch_rules.UNUSUAL_GROUPS)
    if a.strides[0] == 1 and a.strides[1] >= a.shape[0]:
        raise Unsupported(pytorch_rules.STRIDED_GROUPS)
    dtype = _output_type(out_dtype, _NONE, "bfloat16" if fields else a.type)
    groups, _, columns = b.shape
    strides = pytorch_rules.grouped_output_strides(columns, ITEM_BYTES[parse_dtype(dtype)], is_rocm=is_rocm)
    out = Argument(dtype, (a.shape[0], columns), strides)
    one_weight = b._replace(shape=b.shape[1:], strides=b.strides[1:])
    return _problem(
        a, one_weight, out, fields | {"d_type": dtype, "groups": groups, "stride_a": b.strides[0]}
    )


def _problem(a: Argument, b: Argument, out: Argument, fields: Fields) -> Problem:
    if out.is_tensor:
        if out.shape != (*a.shape[:-1], b.shape[-1]) or len(out.strides) != len(out.shape):
            raise Unsupported(pytorch_rules.UNSIZED_OUT)
        if not lies_by_rows(out.shape, out.strides):
            raise Unsupported(pytorch_rules.STRIDED_OUT)
    a, b = _as_run(a), _as_run(b)
    return Problem.from_strides(
        a.shape,
        a.strides,
        b.shape,
        b.strides,
        b.type,
        b_type=a.type,
        out_strides=out.strides or None,
        **fields,
    )


def _as_run(x: Argument) -> Argument:
    return (
        x if pytorch_rules.is_addressable(x.shape, x.strides) else x._replace(strides=packed_strides(x.shape))
    )


def _check_types(operator: str, a: Argument, b: Argument, are_tunable: bool) -> None:
    if not are_tunable:
        raise Unsupported(f"{operator} of {a.type} and {b.type}")


def _output_type(out_dtype: Argument, out: Argument, default: str) -> str:
    if out.is_tensor:
        return out.type
    if out_dtype.type != "scalar":
        return default
    # A trace from before PyTorch 2.1 has no values, but neither has that version an `out_dtype`.
    if out_dtype.value not in _SCALAR_TYPES:
        raise ValueError(f"out_dtype: {out_dtype.value!r} is not the number of a floating-point type")
    return _SCALAR_TYPES[out_dtype.value]


def _is_row(addend: Argument, columns: int) -> bool:
    fits = addend.shape[-1:] == (columns,) and len(addend.strides) == len(addend.shape)
    return fits and pytorch_rules.is_vector(addend.shape, addend.strides)


def _modes_by_shape(
    a: Argument, b: Argument, scale_a: Argument, scale_b: Argument
) -> tuple[ScaleMode, ScaleMode]:
    """Of `a` and of `b`. Where the shapes fit several pairs, the first counts, as in PyTorch."""
    if any(x.is_tensor and x.type != "float32" for x in (scale_a, scale_b)):
        raise Unsupported(BLOCK_SCALES)
    if all(set(x.shape) <= {1} for x in (scale_a, scale_b)):
        return "scalar", "scalar"
    rows, columns = a.shape[-2], b.shape[-1]
    row_blocks, k_blocks, column_blocks = (-(-size // SCALE_BLOCK) for size in (*a.shape[-2:], columns))
    pairs: tuple[tuple[ScaleMode, ScaleMode, object], ...] = (
        ("row", "row", ((rows, 1), (1, columns))),
        ("block", "block2d", ((rows, k_blocks), (k_blocks, column_blocks))),
        ("block", "block", ((rows, k_blocks), (k_blocks, columns))),
        ("block2d", "block", ((row_blocks, k_blocks), (k_blocks, columns))),
    )
    for of_a, of_b, shapes in pairs:
        if (scale_a.shape, scale_b.shape) == shapes:
            return of_a, of_b
    raise Unsupported(BLOCK_SCALES)


def _named_modes(rest: Arguments) -> tuple[ScaleMode, ScaleMode]:
    """Each factor has its tables, their recipes and their swizzles."""
    of_a, of_b = (_RECIPES.get(recipes.value) for recipes in (rest[1], rest[4]))
    if not (of_a and of_b) or any(swizzles.value.strip("[0, ]") for swizzles in (rest[2], rest[5])):
        raise Unsupported(BLOCK_SCALES)
    return of_a, of_b


def _flops_of_untunable(name: str, shapes: list[tuple[int, ...]]) -> int | None:
    first, second, third, fourth = (*shapes, (), (), (), ())[:4]
    if "addmv" in name:
        sizes = second
    elif "int4pack" in name:  # a packed weight's shape depends on the device, but its scales' does not
        sizes = (*first, fourth[1]) if len(fourth) > 1 else ()
    else:
        sizes = (*first, *third) if _UNTUNABLE[name] == QUANTISED_WEIGHTS and third else ()
    return 2 * math.prod(sizes) if sizes and min(sizes) >= 0 else None
