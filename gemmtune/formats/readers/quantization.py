"""Which types a checkpoint's `quantization_config` gives its layers."""

import re
from dataclasses import dataclass
from typing import Any

from gemmtune.formats.readers.layers import Layer
from gemmtune.formats.readers.schemes import Scheme, scheme_of

_EXCEPTION_LISTS = (
    *("modules_to_not_convert", "ignored_layers", "ignore", "exclude", "exclude_modules"),
    *("llm_int8_skip_modules", "skip_modules"),
)
_NEVER_QUANTISED = ("lm_head", "mlp.gate")
_OTHER_TOWER = re.compile("vis(ual|ion)|audio|projector|mtp")
_BLOCK_NUMBER = re.compile(r"layers\W{1,2}(\d{1,5})\b")
_MAX_EXCEPTIONS = 20_000


@dataclass(frozen=True, slots=True)
class Quantization:
    """One scheme, for all layers but the exceptions."""

    scheme: Scheme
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


def quantization_of(settings: dict[str, Any]) -> Quantization | None:
    if not settings or (scheme := scheme_of(settings)) is None:
        return None
    lists = (names for key in _EXCEPTION_LISTS if isinstance(names := settings.get(key), list))
    exceptions = [name[:200] for names in lists for name in names if isinstance(name, str)]
    kept = tuple(name for name in exceptions[:_MAX_EXCEPTIONS] if not _OTHER_TOWER.search(name))
    return Quantization(scheme, kept)


def _pattern_covers(pattern: str, layer_name: str) -> bool:
    words = set(re.findall(r"[a-z][a-z_]+", pattern.lower())) - {"re", "model", "language_model", "layers"}
    if not words:
        return _BLOCK_NUMBER.search(pattern) is not None
    parts = set(layer_name.split("."))
    # A path that goes down to a projection means that one; a shorter path means everything under it.
    if any(word.endswith("_proj") for word in words) and "mlp" in words:
        return words == parts
    return words <= parts
