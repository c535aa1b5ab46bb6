"""Describing a built model: which of its layers run for each token, and what is left out."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gemmtune.formats.readers.models.building import Built
from gemmtune.formats.readers.models.fusing import CROSS_ATTENTION
from gemmtune.formats.readers.models.layers import Layer, Model, Role, Split
from gemmtune.formats.readers.models.names import is_in_block, listed, short_names
from gemmtune.formats.readers.models.weights import Modules, find_layers, is_convolution, nearest_config

# Parts that do not see the language model's tokens. Blocks for multi-token prediction run only to speculate.
_TOWER = re.compile(r".*?(vision|visual|image|video|audio|speech_|projector|connector|\bmtp)[^.]*")
# Diffusion models turn a sample's time step and class into factors for each block.
_CONDITIONING = re.compile(
    r"norm|time|pooled|\bt_(embed|block)|_mod\b|modulation|ada_?ln|guidance|(class|add)_embed|scale_shift",
    re.I,
)
# Some keep the projection of the prompt's tokens among those layers.
_PROMPT = re.compile(r"\bcaption_")
_POOLED = re.compile(r"\b(pooler|pre_classifier|visual_projection|text_projection|seq_relationship)\b")
_LOOP_KEY = re.compile(r"_cycles$|(^|_)(loops|loop_steps|ut_steps|recurrences?)$")
_NOTABLE_CONVOLUTIONS = 0.02  # of the weights


def describe(built: Built) -> Model:
    root = built.module
    # A module that several blocks share runs in each of them.
    modules: Modules = dict(root.named_modules(remove_duplicate=False))
    layers, unknown = find_layers(modules)
    plan = getattr(root, "_tp_plan", None) or {}
    layers = [
        replace(
            layer,
            role=_role(layer, built, modules),
            calls=_calls(layer, modules),
            planned_split=_planned_split(layer, plan),
        )
        for layer in layers
    ]
    generates = not built.is_of_diffusers and _generates(root, layers)
    towers = _Towers(root, modules) if generates else None
    notes = list(built.notes)
    if towers:
        left_out = [name for layer in layers if layer.role != "head" and (name := towers.of(layer.path))]
        layers = [layer for layer in layers if layer.role == "head" or not towers.of(layer.path)]
        unknown = [path for path in unknown if not towers.of(path)]
        modules = {path: module for path, module in modules.items() if not towers.of(path)}
        if left_out:
            notes.append(f"only the language model is listed, not its {listed(left_out)}")
    if unknown:
        names = listed(short_names(unknown).values())
        notes.append(f"these weights are in no linear layer, so their products are not listed: {names}")
    notes += _notes_on_other_work(layers, modules)
    notes += _notes_on_rows(built, layers, generates)
    return Model(tuple(layers), tuple(notes), generates)


class _Towers:
    """The parts of a model that generates text, other than its language model."""

    def __init__(self, root: Any, modules: Modules) -> None:
        text = type(root.config.get_text_config(decoder=True))
        is_wrapped = text is not type(root.config) and not root.config.is_encoder_decoder
        self._language_models = tuple(
            f"{path}."
            for path, module in modules.items()
            if is_wrapped and hasattr(module, "base_model_prefix") and type(module.config) is text
        )

    def of(self, path: str) -> str | None:
        if named := _TOWER.match(path):
            return named[0].rpartition(".")[2]
        if self._language_models and not path.startswith(self._language_models):
            return path.removeprefix("model.").partition(".")[0]
        return None


def _generates(root: Any, layers: list[Layer]) -> bool:
    """A multimodal model's bare language model has no head, but its towers are as far apart from it."""
    return bool(root.can_generate()) or (
        getattr(root.config, "text_config", None) is not None
        and any(".language_model." in f".{layer.path}" for layer in layers)
    )


def _role(layer: Layer, built: Built, modules: Modules) -> Role:
    if built.is_of_diffusers:
        return "per_sample" if _CONDITIONING.search(layer.path) and not _PROMPT.search(layer.path) else "body"
    if is_in_block(layer.path):
        return "body"
    vocabulary = getattr(nearest_config(layer.parent, modules), "vocab_size", None)
    if layer.leaf in ("lm_head", "embed_out") or layer.out_features == vocabulary != layer.in_features:
        return "head"
    of_sample = re.search("(Sequence|Image|Audio|Video)Classification", type(built.module).__name__)
    is_pooled = _POOLED.search(layer.path) or (of_sample and "classif" in layer.path)
    return "per_sample" if is_pooled else "body"


def _calls(layer: Layer, modules: Modules) -> int:
    """ALBERT holds a few blocks, and runs each of them several times."""
    if "_layer_groups." not in layer.path:
        return 1
    config = nearest_config(layer.parent, modules)
    return max(1, int(config.num_hidden_layers // config.num_hidden_groups))


def _planned_split(layer: Layer, plan: dict[str, object]) -> Split | None:
    style = str(plan.get(re.sub(r"\.\d+\.", ".*.", layer.path, count=1), "")).lower()
    return "columns" if "colwise" in style else "rows" if "rowwise" in style else None


def _notes_on_other_work(layers: list[Layer], modules: Modules) -> Iterator[str]:
    if mixers := sum(hasattr(module, "A_log") for module in modules.values()):
        yield (
            f"{mixers} of its layers have a state-space or linear-attention mixer, of which only the "
            "projections are listed"
        )
    linear = sum(layer.in_features * layer.out_features for layer in layers)
    convolved = sum(module.weight.numel() for module in modules.values() if is_convolution(module))
    if convolved > _NOTABLE_CONVOLUTIONS * linear:
        yield "its convolutions are not listed, and are in no share of the FLOPs"
    configs = {id(each): each for module in modules.values() if (each := getattr(module, "config", None))}
    settings = (item for config in configs.values() for item in getattr(config, "__dict__", {}).items())
    if loops := [key for key, value in settings if _LOOP_KEY.search(key) and value not in (None, 0, 1)]:
        yield f"it runs some blocks several times ({listed(loops)}), but each is counted once"


def _notes_on_rows(built: Built, layers: list[Layer], generates: bool) -> Iterator[str]:
    config = built.module.config
    if built.is_of_diffusers:
        yield (
            "all layers are listed at --tokens, though those for the prompt, or for another resolution, "
            "have other counts; `gemmtune run --record` shows them"
        )
    elif config.is_encoder_decoder:
        yield (
            "the encoder and the decoder are both listed at --tokens, though the encoder, and the keys and "
            "values of cross-attention, run at the input's length"
        )
    elif any(CROSS_ATTENTION.search(layer.path) for layer in layers):
        yield (
            "its cross-attention is listed at --tokens, though it runs only with another input, and its keys "
            "and values at the length of that"
        )
    elif not generates and len(config.sub_configs) > 1:
        yield "all of its towers are listed at --tokens, though each has a count of its own"
    if any(layer.groups and not _is_grouped_here(layer, built) for layer in layers):
        yield "its experts are listed as grouped products, which the library itself does not run for them"


def _is_grouped_here(layer: Layer, built: Built) -> bool:
    """Transformers marks the experts for which it has `grouped_mm`."""
    return hasattr(built.module.get_submodule(layer.parent), "has_gate")
