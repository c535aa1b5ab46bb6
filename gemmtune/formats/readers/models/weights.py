"""The matrices of a built model that are multiplied, as layers."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import nn

from gemmtune.formats.readers.model_config import TOP_K_KEYS
from gemmtune.formats.readers.models.fusing import JOINED_QKV_NAMES, QKV_NAMES
from gemmtune.formats.readers.models.layers import Heads, Layer

Modules = dict[str, Any]  # by path

_KEYS = (*(names[1] for names in QKV_NAMES), "kv_proj")
_VALUES = tuple(names[2] for names in QKV_NAMES)
_HEAD_SIZES = ("head_dim", "head_size", "attention_head_size", "key_value_proj_dim")
_HEAD_COUNTS = ("num_heads", "num_attention_heads", "n_heads", "heads")
_ROUTER_CLASS = re.compile("Router|Gate$|Gating")
# Experts that are modules of their own, as in `experts.3.w1` and `experts.expert_3.wi`.
_ONE_EXPERT = re.compile(r"(.*\.experts)\.(?:expert_)?(\d+)(\..+)")
# Parameters with two or more dimensions that are looked up or added, and not multiplied.
_NOT_MULTIPLIED = re.compile(
    r"bias|emb|pos|token|quer|latents|table|scale|norm|conv|A_log|\bD$|_ape$|codebook|gamma|sinks|original"
    r"|modulation",
    re.I,
)


def find_layers(modules: Modules) -> tuple[list[Layer], list[str]]:
    """The layers, and the paths of the matrices of whose use we know nothing."""
    layers, unknown = [], []
    for path, module in modules.items():
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) or is_convolution(module):
            continue
        leaf = path.rpartition(".")[2]
        for name, weight in module.named_parameters(recurse=False):
            if weight.dim() < 2 or not weight.numel():
                continue
            if layer := _layer(path, name, modules):
                layers.append(layer)
            elif sorted(weight.shape)[-2] > 1 and not _NOT_MULTIPLIED.search(f"{leaf}.{name}"):
                unknown.append(f"{path}.{name}".lstrip("."))
    return list(_with_experts_joined(layers, modules)), unknown


def is_convolution(module: object) -> bool:
    return isinstance(module, nn.modules.conv._ConvNd)


def _layer(path: str, name: str, modules: Modules) -> Layer | None:
    module = modules[path]
    kind, shape = type(module).__name__, getattr(module, name).shape
    if len(shape) == 3 and "Experts" in kind and "shared" not in path:
        return _experts(path, name, modules)
    if len(shape) != 2:
        return None
    if kind == "DbrxExpertGLU":
        return _stacked_experts(path, name, modules)
    bias = getattr(module, "bias", None) is not None
    if isinstance(module, nn.MultiheadAttention):
        leaf = "qkv_proj" if name == "in_proj_weight" else name.removesuffix("_weight")
        return Layer(f"{path}.{leaf}", shape[0], shape[1], module.in_proj_bias is not None)
    if name != "weight":
        return None
    if kind == "Conv1D":  # GPT-2's linear layer
        return _with_heads(Layer(path, shape[1], shape[0], bias, is_transposed=True), modules)
    if isinstance(module, nn.Linear):
        batch = _number(module, "n_groups") or 1
        # Some families wrap each linear layer, to clip or scale its output.
        plain = Layer(
            re.sub(r"(?<=_proj)\.linear$", "", path), shape[0] // batch, shape[1], bias, batch=batch
        )
        return _with_heads(plain, modules)
    return Layer(path, shape[0], shape[1], bias) if _ROUTER_CLASS.search(kind) else None


def _experts(path: str, name: str, modules: Modules) -> Layer:
    """They have no bias here, since Transformers adds it after the grouped product."""
    module = modules[path]
    groups, out_features, in_features = getattr(module, name).shape
    is_transposed = getattr(module, "is_transposed", False)
    if hasattr(module, "gate_up_proj") and hasattr(module, "down_proj"):
        # The two share the model's width, and its place in them shows which way they lie.
        is_transposed = module.gate_up_proj.shape[2] != module.down_proj.shape[1] or is_transposed
        groups = module.down_proj.shape[0]  # experts that compute nothing have a place in the other only
    if is_transposed:
        out_features, in_features = in_features, out_features
    return Layer(
        path if name == "weight" else f"{path}.{name}",
        out_features,
        in_features,
        groups=groups,
        top_k=_top_k(path, modules),
        is_transposed=is_transposed,
    )


def _stacked_experts(path: str, name: str, modules: Modules) -> Layer:
    """DBRX keeps all experts' gate (w1), up (v1) and down (w2) weights in one matrix each."""
    module, experts = modules[path], path.rpartition(".")[0]
    layer = Layer(
        f"{experts}.{'w3' if name == 'v1' else name}",
        module.ffn_hidden_size,
        module.hidden_size,
        groups=module.moe_num_experts,
        top_k=_top_k(experts, modules),
    )
    if name != "w2":
        return layer
    return replace(layer, out_features=layer.in_features, in_features=layer.out_features, is_transposed=True)


def _with_experts_joined(layers: list[Layer], modules: Modules) -> Iterator[Layer]:
    for layer in layers:
        expert = _ONE_EXPERT.fullmatch(layer.path)
        if not expert:
            yield layer
        elif expert[2] == "0":
            groups, top_k = len(modules[expert[1]]), _top_k(expert[1], modules)
            yield replace(layer, path=expert[1] + expert[3], bias=False, groups=groups, top_k=top_k)


def _top_k(path: str, modules: Modules) -> int:
    """The block or its router has it, or else the nearest config. A config's `top_k` is for sampling."""
    block = modules[path.rpartition(".")[0]]
    for holder in (block, *block.children()):
        if top_k := _number(holder, "top_k", *TOP_K_KEYS):
            return top_k
    return _number(nearest_config(path, modules), *TOP_K_KEYS)


def nearest_config(path: str, modules: Modules) -> Any:
    while path and not hasattr(modules[path], "config"):
        path = path.rpartition(".")[0]
    return getattr(modules[path], "config", None)


def _with_heads(layer: Layer, modules: Modules) -> Layer:
    """Tensor parallelism splits attention between whole heads."""
    attention = modules[layer.parent]
    head_size = _number(attention, *_HEAD_SIZES)
    query = _number(attention, *_HEAD_COUNTS)
    if head_size and not query:
        query = _number(nearest_config(layer.parent, modules), "num_attention_heads")
    if not query:
        return layer
    if layer.leaf in JOINED_QKV_NAMES:
        features = layer.out_features - query * head_size
        heads = Heads(query, features // (2 * head_size), features) if head_size else Heads(query, query)
    else:
        keys = next((getattr(attention, name) for name in _KEYS if getattr(attention, name, None)), None)
        key_value = _number(getattr(keys, "linear", keys), "out_features") // head_size if head_size else 0
        is_shared = key_value and layer.leaf in (*_KEYS, *_VALUES)
        heads = Heads(query, key_value or query, layer.out_features if is_shared else 0)
    is_sound = heads.key_value > 0 and heads.key_value_features % heads.key_value == 0
    return replace(layer, heads=heads) if is_sound else layer


def _number(holder: object, *names: str) -> int:
    """The first of these attributes that is a positive integer, or 0."""
    for name in names:
        try:
            value = getattr(holder, name, None)
        except RuntimeError:  # a config refuses to give one value for what differs between blocks
            continue
        if type(value) is int and value > 0:
            return value
    return 0
