"""Which scheme a checkpoint's `quantization_config` gives each of its layers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from more_itertools import map_reduce

from gemmtune.formats.readers.model_config import QUANTIZATION_KEYS
from gemmtune.formats.readers.models.layer_patterns import LayerPatterns
from gemmtune.formats.readers.models.layers import Layer
from gemmtune.formats.readers.models.quantization_schemes import (
    Scheme,
    as_object,
    scheme_named,
    scheme_of_group,
    scheme_with_blocks,
)
from gemmtune.model.coverage import SPARSE

_EXCEPTION_LISTS = (
    *("modules_to_not_convert", "ignored_layers", "ignore", "exclude", "exclude_modules"),
    *("llm_int8_skip_modules", "skip_modules"),
)
_MAX_GROUPS = 16
# Sparse attention scores and compresses its keys in full precision, though checkpoints do not list that.
_KEY_CHOOSER = re.compile(r"\.(weights_proj|compressor\.(indexer\.)?(kv|gate)_proj)$")


class _Rule(NamedTuple):
    scheme: Scheme | None  # None for the model's own type
    patterns: LayerPatterns


@dataclass(frozen=True, slots=True)
class Quantization:
    """The first rule that names a layer holds, and `usual` for all others but the head."""

    rules: tuple[_Rule, ...] = ()
    usual: Scheme | None = None

    @property
    def changes_layers(self) -> bool:
        return bool(self.usual) or any(rule.scheme for rule in self.rules)

    def scheme_of(self, layer: Layer) -> Scheme | None:
        if layer.is_router or _KEY_CHOOSER.search(layer.path):
            return None
        usual = None if layer.role == "head" else self.usual
        return next((rule.scheme for rule in self.rules if rule.patterns.names(layer.path)), usual)


def quantization_of(config: dict[str, Any]) -> Quantization:
    settings = as_object(next((config[key] for key in QUANTIZATION_KEYS if key in config), None))
    settings = as_object(settings.get("quantization")) or settings  # ModelOpt can nest it
    if _is_mixed(settings):
        return _mixed(settings)
    lists = (names for key in _EXCEPTION_LISTS if isinstance(names := settings.get(key), list))
    exceptions = _Rule(None, LayerPatterns(name for names in lists for name in names))
    named: dict[Scheme | None, list[object]] = {}
    usual = None
    # DeepSeek gives the routed experts' own type beside these settings or among them.
    if "fp4" in (settings.get("expert_dtype"), config.get("expert_dtype")):
        named[scheme_named("mxfp4")] = ["experts"]
    for scheme, targets in _groups(settings):
        if "Linear" in targets:
            usual = usual or scheme
        elif scheme in named or len(named) < _MAX_GROUPS:
            named.setdefault(scheme, []).extend(targets)
    rules = (_Rule(scheme, LayerPatterns(targets)) for scheme, targets in named.items())
    return Quantization((exceptions, *rules), usual)


def _is_mixed(settings: dict[str, Any]) -> bool:
    return settings.get("quant_algo") == "MIXED_PRECISION" and bool(settings.get("quantized_layers"))


def _mixed(settings: dict[str, Any]) -> Quantization:
    """ModelOpt names each layer that it quantised. The others stay as they were, which may be block fp8."""
    named = map_reduce(
        as_object(settings["quantized_layers"]).items(),
        lambda entry: scheme_named(as_object(entry[1]).get("quant_algo")),
        lambda entry: entry[0],
    )
    rules = (_Rule(scheme, LayerPatterns(paths)) for scheme, paths in islice(named.items(), _MAX_GROUPS))
    usual = scheme_with_blocks(settings | {"quant_algo": None}) if settings.get("weight_block_size") else None
    return Quantization(tuple(rules), usual)


def _groups(settings: dict[str, Any]) -> Iterator[tuple[Scheme | None, list[Any]]]:
    """Each scheme with its layers' patterns. `Linear` stands for all layers."""
    if as_object(settings.get("sparsity_config")).get("sparsity_structure") == "2:4":
        yield SPARSE, ["Linear"]
    elif settings.get("weight_block_size"):
        yield scheme_with_blocks(settings), ["Linear"]
    elif (algorithm := settings.get("quant_algo")) and algorithm != "MIXED_PRECISION":
        yield scheme_named(algorithm), ["Linear"]
    elif "global_quant_config" in settings:  # Quark
        yield scheme_of_group(settings["global_quant_config"]), ["Linear"]
        for pattern, group in as_object(settings.get("layer_quant_config")).items():
            yield scheme_of_group(group), [pattern]
    elif groups := as_object(settings.get("config_groups")):  # compressed-tensors
        for name, group in groups.items():
            if isinstance(group, list):  # the targets of a preset
                yield scheme_named(name), group
            else:
                targets = as_object(group).get("targets")
                yield scheme_of_group(group), targets if isinstance(targets, list) else ["Linear"]
    elif settings and not _is_only_for_the_cache(settings):
        method = (
            "bitsandbytes" if settings.keys() & {"load_in_4bit", "load_in_8bit"} else "no method is named"
        )
        yield scheme_named(settings.get("quant_method") or method), ["Linear"]


def _is_only_for_the_cache(settings: dict[str, Any]) -> bool:
    """compressed-tensors and ModelOpt name no scheme for layers if only the key-value cache is quantised."""
    is_either_tool = settings.get("quant_method") == "compressed-tensors" or "quant_algo" in settings
    return is_either_tool and not (settings.get("quant_algo") or settings.get("config_groups"))
