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
# By `quant_algo`, as NVIDIA's ModelOpt writes it, or else by `quant_method`.
_BY_NAME: dict[str, Scheme] = {
    **dict.fromkeys(("fp8", "modelopt_fp8"), _SCALAR_FP8),
    **dict.fromkeys(("fbgemm_fp8", "w8a8_fp8", "fp8_per_channel_per_token"), _ROW_FP8),
    **dict.fromkeys(("int8", "w8a8_int8"), _INT8),
    "fp8_pb_wo": BLOCK_SCALES,
    **{name: f"{name.upper()} products" for name in ("mxfp4", "mxfp8", "nvfp4")},
}
_BY_GROUP_SIZE = {("fp4", 16): "nvfp4", ("fp4", 32): "mxfp4", ("fp8", 32): "mxfp8"}
_WHOLE_ROWS = ("tensor", "channel", "token")


def scheme_of(settings: dict[str, Any]) -> Scheme | None:
    """None if it quantises no linear layer, as when it is only for the key-value cache."""
    if settings.get("weight_block_size"):
        return BLOCK_SCALES
    algorithm = settings.get("quant_algo")
    groups = [*_object(settings.get("config_groups")).values(), settings.get("global_quant_config")]
    name = str(algorithm or settings.get("quant_method") or "bitsandbytes").lower()[:40]
    if algorithm or not (name in ("compressed-tensors", "quark") or any(groups)):
        return _BY_NAME.get(name, f"{QUANTISED_WEIGHTS} ({name})")
    schemes = {scheme for group in groups if (scheme := _scheme_of_group(_object(group)))}
    return f"{QUANTISED_WEIGHTS} (several schemes)" if len(schemes) > 1 else next(iter(schemes), None)


def _scheme_of_group(group: dict[str, Any]) -> Scheme | None:
    """As compressed-tensors and Quark write it."""
    weights = group.get("weights", group.get("weight"))
    if not weights:
        return None
    weights, inputs = _object(weights), _object(group.get("input_activations", group.get("input_tensors")))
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


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
