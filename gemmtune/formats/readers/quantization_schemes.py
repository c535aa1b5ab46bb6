"""What a quantised layer multiplies, by the `quantization_config` of each tool that writes one.

Only schemes that are known to be plain 8-bit products become problems. A name that merely holds `fp8` is not
enough: `w4afp8` has 4-bit weights, and `mxfp8` has block scales.
"""

from typing import Any, NamedTuple

from gemmtune.model.coverage import BLOCK_SCALES, QUANTISED_WEIGHTS


class EightBits(NamedTuple):
    dtype: str
    scale: str


# A text names a kind that cannot be tuned.
Scheme = EightBits | str

_SCALAR_FP8, _ROW_FP8, _INT8 = EightBits("f8_r", "scalar"), EightBits("f8_r", "row"), EightBits("i8", "none")
# A `quant_method`, ModelOpt's `quant_algo`, or a preset of compressed-tensors.
_BY_NAME: dict[str, Scheme] = {
    **dict.fromkeys(("fp8", "modelopt_fp8"), _SCALAR_FP8),
    **dict.fromkeys(
        ("fbgemm_fp8", "w8a8_fp8", "ptpc_fp8", "fp8_dynamic", "fp8_per_channel_per_token"), _ROW_FP8
    ),
    **dict.fromkeys(("int8", "w8a8_int8", "w8a8", "int8_sq"), _INT8),
    **dict.fromkeys(("fp8_pb_wo", "fp8_block"), BLOCK_SCALES),
    **{name: f"{name.upper()} products" for name in ("mxfp4", "mxfp8", "nvfp4")},
}
_BY_GROUP_SIZE = {("fp4", 16): "nvfp4", ("fp4", 32): "mxfp4", ("fp8", 32): "mxfp8"}
_WHOLE_ROWS = ("tensor", "channel", "token")


def scheme_named(spelling: object) -> Scheme:
    name = str(spelling).lower()[:40]
    return _BY_NAME.get(name, f"{QUANTISED_WEIGHTS} ({name})")


def scheme_of_group(written: object) -> Scheme | None:
    """As compressed-tensors and Quark write it. None if the weights are not quantised."""
    if written and not isinstance(written, dict):
        return QUANTISED_WEIGHTS
    group = as_object(written)
    weights = group.get("weights", group.get("weight"))
    if not weights:
        return None
    weights, inputs = (
        as_object(weights),
        as_object(group.get("input_activations", group.get("input_tensors"))),
    )
    element, group_size = _element(weights), weights.get("group_size")
    if isinstance(group_size, int) and (name := _BY_GROUP_SIZE.get((element, group_size))):
        return _BY_NAME[name]
    if element not in ("fp8", "int8") or _element(inputs) != element:
        return QUANTISED_WEIGHTS
    if not all(_granularity(each) in _WHOLE_ROWS for each in (weights, inputs)):
        return BLOCK_SCALES
    if element == "int8":
        return _INT8
    return _ROW_FP8 if _granularity(weights) == "channel" else _SCALAR_FP8


def _element(tensor: dict[str, Any]) -> str:
    """`fp8`, `int4` and so on."""
    if "dtype" in tensor:
        return str(tensor["dtype"]).lower().partition("_")[0]
    return f"{'fp' if tensor.get('type') == 'float' else 'int'}{tensor.get('num_bits')}"


def _granularity(tensor: dict[str, Any]) -> str:
    """What one scale is for."""
    return str(tensor.get("strategy") or tensor.get("qscheme") or "tensor").lower().removeprefix("per_")


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
