"""Which types a checkpoint's `quantization_config` gives its layers."""

import re
from dataclasses import dataclass
from typing import Any

from gemmtune.formats.readers.layers import Layer
from gemmtune.formats.readers.parsed import Reading

_EXCEPTION_LISTS = ("modules_to_not_convert", "ignored_layers", "ignore", "exclude", "exclude_modules")
_NEVER_QUANTISED = ("lm_head", "mlp.gate")
_OTHER_TOWER = re.compile("vis(ual|ion)|audio|projector|mtp")
_BLOCK_NUMBER = re.compile(r"layers\W{1,2}(\d{1,5})\b")
_MAX_EXCEPTIONS = 20_000


@dataclass(frozen=True, slots=True)
class Quantization:
    """Eight-bit inputs, for all layers but the exceptions."""

    dtype: str
    scale: str
    exceptions: tuple[str, ...]

    def unquantised(self, layer: Layer) -> int:
        """How many of the layer's copies stay in the model's own type."""
        if layer.name in _NEVER_QUANTISED:
            return layer.count
        # The patterns come as paths, globs and regular expressions; comparing their words is enough.
        matching = [pattern for pattern in self.exceptions if _pattern_covers(pattern, layer.name)]
        numbers = [_BLOCK_NUMBER.search(pattern) for pattern in matching]
        if None in numbers:
            return layer.count
        return min(layer.count, len({number[1] for number in numbers if number}))


def quantization_of(settings: dict[str, Any], reading: Reading) -> Quantization | None:
    """None if the model is not quantised, or only in a way that the Lt libraries cannot run."""
    if not settings:
        return None
    method = str(settings.get("quant_method") or settings.get("quant_algo") or "bitsandbytes").lower()
    weights, inputs = _schemes(settings)
    described = f"{method} {settings.get('quant_algo')} {inputs.get('dtype')} {inputs.get('type')}".lower()
    eight_bit_inputs = inputs.get("num_bits") == 8 and weights.get("num_bits") == 8
    if ("fp8" in described and "mx" not in described) or (eight_bit_inputs and "float" in described):
        dtype = "f8_r"
    elif eight_bit_inputs or "int8" in described:
        dtype = "i8"
    else:
        reading.note(
            f"the Lt libraries have no kernels for its {method[:40]} weights; "
            "those layers are listed as they run once the weights are converted back"
        )
        return None
    if settings.get("weight_block_size") or weights.get("strategy") == "block":
        reading.note(
            "its fp8 weights have block scales, which are not tuned; they are listed with scalar ones"
        )
    granularity = f"{weights.get('strategy')} {weights.get('qscheme')} {settings.get('quant_algo')}".lower()
    scale = "row" if method == "fbgemm_fp8" or "channel" in granularity else "scalar"
    lists = (names for key in _EXCEPTION_LISTS if isinstance(names := settings.get(key), list))
    exceptions = [name[:200] for names in lists for name in names if isinstance(name, str)]
    kept = tuple(name for name in exceptions[:_MAX_EXCEPTIONS] if not _OTHER_TOWER.search(name))
    return Quantization(dtype, scale if dtype == "f8_r" else "none", kept)


def _schemes(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The schemes of the weights and of the activations, as compressed-tensors and Quark write them."""
    groups = _object(settings.get("config_groups"))
    group = _object(next(iter(groups.values()), settings.get("global_quant_config")))
    weights = group.get("weights", group.get("weight"))
    return _object(weights), _object(group.get("input_activations", group.get("input_tensors")))


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _pattern_covers(pattern: str, layer_name: str) -> bool:
    words = set(re.findall(r"[a-z][a-z_]+", pattern.lower())) - {"re", "model", "language_model", "layers"}
    if not words:
        return _BLOCK_NUMBER.search(pattern) is not None
    parts = set(layer_name.split("."))
    # A path that goes down to a projection means that one; a shorter path means everything under it.
    if any(word.endswith("_proj") for word in words) and "mlp" in words:
        return words == parts
    return words <= parts
