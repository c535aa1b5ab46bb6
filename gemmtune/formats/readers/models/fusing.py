"""Joining the layers that read one input, as serving engines do."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from more_itertools import map_reduce

from gemmtune.formats.readers.models.layers import Layer

# What the families call their queries, keys and values.
QKV_NAMES = (
    *(("q_proj", "k_proj", "v_proj"), ("query", "key", "value"), ("q", "k", "v"), ("Wq", "Wk", "Wv")),
    *(("q_lin", "k_lin", "v_lin"), ("query_proj", "key_proj", "value_proj"), ("to_q", "to_k", "to_v")),
)
JOINED_QKV_NAMES = ("qkv_proj", "qkv", "query_key_value", "c_attn", "Wqkv")
_QUERIES = frozenset(names[0] for names in QKV_NAMES)
_LETTERS = {name: letter for names in QKV_NAMES for name, letter in zip(names, "qkv", strict=True)}
_PARTS = {
    "qkv_proj": tuple(_LETTERS),
    "add_qkv_proj": ("add_q_proj", "add_k_proj", "add_v_proj"),
    "qkv_a_proj": ("q_a_proj", "kv_a_proj_with_mqa"),
    "gate_up_proj": ("gate_proj", "up_proj", "w1", "w3", "wi_0", "wi_1"),
    "in_proj_qkvz": ("in_proj_qkv", "in_proj_z"),
    "in_proj_ba": ("in_proj_b", "in_proj_a"),
}
_JOINED_NAME = {part: whole for whole, parts in _PARTS.items() for part in parts}
CROSS_ATTENTION = re.compile(r"cross|encoder_attn|encoder_decoder|EncDec|attn2")


def fuse(layers: Iterable[Layer]) -> Iterator[Layer]:
    for parts in map_reduce(layers, _joined_by).values():
        first = parts[0]
        if len(parts) == 1:
            yield first
            continue
        name = _JOINED_NAME[first.leaf]
        if name == "qkv_proj":  # not every attention has all three
            name = "".join(sorted((_LETTERS[part.leaf] for part in parts), key="qkv".index)) + "_proj"
        yield replace(
            first,
            path=f"{first.parent}.{name}",
            out_features=sum(part.out_features for part in parts),
            bias=any(part.bias for part in parts),
        )


def _joined_by(layer: Layer) -> object:
    """Equal for the layers that become one."""
    has_own_input = layer.leaf in _QUERIES and CROSS_ATTENTION.search(layer.parent)
    if has_own_input or layer.leaf not in _JOINED_NAME:
        return layer.path
    return layer.parent, _JOINED_NAME[layer.leaf], layer.in_features, layer.groups, layer.scheme
