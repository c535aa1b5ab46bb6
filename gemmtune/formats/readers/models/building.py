"""Building a config's model on the meta device, where weights take no memory.

The class is always one of the library's own models. A name in the config only chooses among those.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module, metadata
from typing import Any

import torch

from gemmtune.formats.readers.model_config import (
    QUANTIZATION_KEYS,
    WIDTH_KEYS,
    Config,
    is_of_diffusers,
    language_model,
    package_for,
)
from gemmtune.formats.readers.models.layers import GUESSED

# These name code to load, or say how to run a model and not what it is.
_DROPPED_KEYS = frozenset(
    (
        *("auto_map", "custom_pipelines", "trust_remote_code", "_name_or_path", "name_or_path"),
        *("attn_implementation", "_attn_implementation", "_attn_implementation_internal"),
        *("experts_implementation", "_experts_implementation", "torch_dtype", "dtype", *QUANTIZATION_KEYS),
    )
)
# For a config that names no class of its family, the first of these that the family has.
_TASKS = (
    *("_FOR_IMAGE_TEXT_TO_TEXT", "_FOR_SEQ_TO_SEQ_CAUSAL_LM", "_FOR_SPEECH_SEQ_2_SEQ"),
    *("_FOR_MASKED_LM", "_FOR_CAUSAL_LM", ""),
)
_CLASS_NAME = re.compile(r"[a-z]?[A-Z]\w*", re.ASCII)


class NoFittingClass(Exception):
    """The library has no class for the config, or none that reads its sizes."""


@dataclass(frozen=True, slots=True)
class Built:
    module: Any
    is_of_diffusers: bool = False
    notes: tuple[str, ...] = ()


def library_of(document: Config) -> str:
    name = package_for(document)
    return f"{name.title()} {metadata.version(name)}"


def build(document: Config) -> Built:
    built = _of_diffusers(_cleaned(document)) if is_of_diffusers(document) else _whole_or_inner(document)
    # A library takes its default for a size that the config spells otherwise, and does not complain.
    config = language_model(document)
    widths = {config[key]: key for key in WIDTH_KEYS if type(config.get(key)) is int}
    if widths and all(widths.keys().isdisjoint(weight.shape) for weight in built.module.parameters()):
        raise NoFittingClass(f"{library_of(document)} ignores its {min(widths.values())}")
    return built


def _whole_or_inner(document: Config) -> Built:
    try:
        return _of_transformers(document)
    except Exception:
        # A tower may be of a family that the library lacks, or need a further package.
        for inner in (document.get("thinker_config"), language_model(document)):
            if isinstance(inner, dict) and inner.get("model_type") != document.get("model_type"):
                with suppress(Exception):
                    return _language_model_alone(inner, document)
        raise


def _language_model_alone(inner: Config, document: Config) -> Built:
    if inner.get("architectures") == document.get("architectures"):  # inherited from the whole model
        inner = {key: value for key, value in inner.items() if key != "architectures"}
    built = _of_transformers(inner)
    name = type(built.module).__name__
    note = f"{library_of(document)} cannot build all of it, so only its language model is listed, as a {name}"
    return Built(built.module, notes=(note, *built.notes))


def _of_diffusers(config: Config) -> Built:
    import diffusers

    name = str(config["_class_name"])
    found = getattr(diffusers.models, name, None) if _CLASS_NAME.fullmatch(name) else None
    if not _is_subclass(found, diffusers.ModelMixin):
        raise NoFittingClass(f"{library_of(config)} has no model {name[:60]!r}")
    with torch.device("meta"):
        return Built(getattr(diffusers.models, name).from_config(config), is_of_diffusers=True)


def _of_transformers(document: Config) -> Built:
    import transformers

    named = document.get("architectures")
    names = [str(name) for name in named] if isinstance(named, list) else []
    family = _family(document, names)
    settings = _cleaned(document) | {"model_type": family}
    config = transformers.CONFIG_MAPPING[family].from_dict(settings)
    found = _model_class(type(config), names, list(_usual_classes(family)))
    if found is None:
        raise NoFittingClass(f"{library_of(document)} has no model for the family {family!r}")
    if found.config_class is type(config.get_text_config()):
        config = config.get_text_config()
    with torch.device("meta"):
        module = found._from_config(config, attn_implementation="eager")
    return Built(module, notes=tuple(_notes_on_class(document, names, found.__name__)))


def _model_class(config_class: type, named: list[str], usual: list[str]) -> Any:
    """The first that is named and belongs to the family, or else its usual one."""
    import transformers

    package = import_module(config_class.__module__.rpartition(".")[0])
    for name in filter(_CLASS_NAME.fullmatch, (*named, *usual)):
        found = getattr(transformers if name in usual else package, name, None)
        if _is_subclass(found, transformers.PreTrainedModel):
            return found
    return None


def _notes_on_class(document: Config, names: list[str], built: str) -> Iterator[str]:
    if names and _letters(built) not in map(_letters, names):
        yield f"{GUESSED}, as {library_of(document)} has no {names[0][:60]}; they are those of {built}"
    elif "auto_map" in document:
        yield f"its own code is not run; the layers are those of {built} in {library_of(document)}"


def _letters(class_name: str) -> str:
    """A library often respells a class that it adopts: `MPTModel` becomes `MptModel`."""
    return class_name.replace("_", "").lower()


def _family(document: Config, class_names: list[str]) -> str:
    """Some checkpoints give a model of the library a `model_type` of their own."""
    import transformers

    stated = str(document.get("model_type", ""))
    if stated in transformers.CONFIG_MAPPING:
        return stated
    for task in _TASKS:
        for name in _classes_for(task).values():
            if isinstance(name, str) and name in class_names:
                return str(getattr(transformers, name).config_class.model_type)
    raise NoFittingClass(
        f"{library_of(document)} lacks the family {stated[:40]!r}" if stated else "it has no model_type"
    )


def _usual_classes(family: str) -> Iterator[str]:
    for task in _TASKS:
        names = _classes_for(task).get(family, ())
        yield from [names] if isinstance(names, str) else names


def _classes_for(task: str) -> dict[str, str | tuple[str, ...]]:
    return dict(
        getattr(import_module("transformers.models.auto.modeling_auto"), f"MODEL{task}_MAPPING_NAMES")
    )


def _is_subclass(found: object, base: type) -> bool:
    return isinstance(found, type) and issubclass(found, base) and found is not base


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"__float__"}:  # how Transformers saves infinity
        return float(value["__float__"])
    if isinstance(value, dict):
        return {key: _cleaned(item) for key, item in value.items() if key not in _DROPPED_KEYS}
    return [_cleaned(item) for item in value] if isinstance(value, list) else value
