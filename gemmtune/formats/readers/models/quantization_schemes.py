"""What a quantised layer multiplies, by the `quantization_config` of each tool that writes one.

Only schemes that are known to be 8-bit products with our scale modes become problems. A name that merely
holds `fp8` is not enough: `w4afp8` has 4-bit weights, and `mxfp8` has blocks of 32.
"""

from typing import Any, NamedTuple

from gemmtune.model.coverage import BLOCK_SCALES, QUANTISED_WEIGHTS
from gemmtune.model.scales import SCALE_BLOCK


class EightBits(NamedTuple):
    """`scales` is spelled as the option is. `f8_r` and `bf8_r` are in the GPU's own encoding."""

    scales: str
    weights: str = "f8_r"
    inputs: str = "f8_r"


# A text names a kind that cannot be tuned.
Scheme = EightBits | str

INT8 = EightBits("none", "i8", "i8")
BLOCK_FP8 = EightBits("block")
_SCALAR_FP8, _ROW_FP8 = EightBits("scalar"), EightBits("row")
# A `quant_method`, ModelOpt's `quant_algo`, or a preset of compressed-tensors.
_BY_NAME: dict[str, Scheme] = {
    **dict.fromkeys(("fp8", "modelopt_fp8"), _SCALAR_FP8),
    **dict.fromkeys(
        ("fbgemm_fp8", "w8a8_fp8", "ptpc_fp8", "fp8_dynamic", "fp8_per_channel_per_token"), _ROW_FP8
    ),
    **dict.fromkeys(("int8", "w8a8_int8", "w8a8", "int8_sq"), INT8),
    # WO stands for weight-only, but vLLM and TensorRT-LLM quantise the activations for it too.
    **dict.fromkeys(("fp8_pb_wo", "fp8_block", "fp8_block_scales"), BLOCK_FP8),
    **{name: f"{name.upper()} products" for name in ("mxfp4", "mxfp8", "nvfp4")},
}
_BY_GROUP_SIZE = {("fp4", "16"): "nvfp4", ("fp4", "32"): "mxfp4", ("fp8", "32"): "mxfp8"}
_WHOLE_ROWS = ("tensor", "channel", "token")


def scheme_named(spelling: object) -> Scheme:
    name = str(spelling).lower()[:40]
    return _BY_NAME.get(name, f"{QUANTISED_WEIGHTS} ({name})")


def scheme_with_blocks(settings: dict[str, Any]) -> Scheme:
    """For a config with a `weight_block_size`, as DeepSeek's and Qwen's have."""
    scheme = scheme_named(settings.get("quant_algo") or settings.get("quant_method") or "fp8")
    if isinstance(scheme, str):
        return scheme
    is_usual = _is_usual_block(settings["weight_block_size"]) and scheme in (_SCALAR_FP8, BLOCK_FP8)
    if not is_usual or settings.get("activation_scheme") not in ("dynamic", None):
        return BLOCK_SCALES
    return BLOCK_FP8._replace(weights=_fp8_type(settings.get("fmt")))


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
    element = _element(weights)
    if name := _BY_GROUP_SIZE.get((element, str(weights.get("group_size")))):
        return _BY_NAME[name]
    if element not in ("fp8", "int8") or _element(inputs) != element:
        return QUANTISED_WEIGHTS
    whole_rows = all(_granularity(each) in _WHOLE_ROWS for each in (weights, inputs))
    if element == "int8":
        return INT8 if whole_rows else BLOCK_SCALES
    if whole_rows:
        scales = "row" if _granularity(weights) == "channel" else "scalar"
    elif (weight_mode := _block_mode(weights)) and _block_mode(inputs) == "block":
        scales = f"{weight_mode},block"
    else:
        return BLOCK_SCALES
    return EightBits(scales, _fp8_type(weights.get("dtype")), _fp8_type(inputs.get("dtype")))


def _block_mode(tensor: dict[str, Any]) -> str | None:
    match _granularity(tensor):
        case "group" if str(tensor.get("group_size")) == str(SCALE_BLOCK):
            return "block"
        case "block" if _is_usual_block(tensor.get("block_structure") or tensor.get("block_size")):
            return "block2d"
    return None


def _is_usual_block(size: object) -> bool:
    """It comes as a list, or as text such as `128x128`."""
    text = "x".join(map(str, size)) if isinstance(size, list) else size
    return text == f"{SCALE_BLOCK}x{SCALE_BLOCK}"


def _fp8_type(spelling: object) -> str:
    return "bf8_r" if "e5m2" in str(spelling).lower() else "f8_r"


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
