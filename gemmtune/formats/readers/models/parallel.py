"""One GPU's part of each layer, under tensor and expert parallelism."""

import re
from dataclasses import dataclass, replace

from gemmtune.formats.readers.models.fusing import JOINED_QKV_NAMES, QKV_NAMES
from gemmtune.formats.readers.models.layers import Layer, Split
from gemmtune.formats.readers.models.names import is_in_block

_VOCABULARY_PADDING = 64  # as in vLLM and SGLang


def _ending_in(*names: str) -> re.Pattern[str]:
    return re.compile(rf"\.({'|'.join(names)})$")


# How engines split the layers of attention and MLPs, by the ends of their paths.
_COLUMNS = _ending_in(
    *(name for names in QKV_NAMES for name in names),
    *(*JOINED_QKV_NAMES, "q_b_proj", "kv_b_proj", "add_[qkv]_proj"),
    *("gate_proj", "up_proj", "gate_up_proj", "fc1", "c_fc", "fc_in", "dense_h_to_4h", "lin1", "w[13]"),
    *("wi", "wi_[01]", "Wi", "intermediate.dense", "net.0.proj", "o_a_proj", "input_linear"),
)
_ROWS = _ending_in(
    *("o_proj", "out_proj", "o", "out_lin", "c_proj", r"(\w*attention|\w*attn|output).dense", "attn.proj"),
    *("to_out.0", "to_add_out", "o_b_proj"),
    *("down_proj", "fc2", "fc_out", "dense_4h_to_h", "lin2", "w2", "wo", "Wo", "net.2", "output_linear"),
)
_WHOLE = _ending_in("q_a_proj", "kv_a_proj_with_mqa", "fc[12]_latent_proj")
# These choose or compress keys for all heads, so each GPU has all of them, whatever their layers are called.
_FOR_ALL_HEADS = re.compile(r"\.(indexer|compressor)\.")
# Engines give each GPU some of a state-space mixer's heads, but copy a few features that the heads share.
_MIXER_COLUMNS = _ending_in(r"in_proj\w*", "dt_proj")
_MIXER_ROWS = _ending_in("x_proj")


@dataclass(frozen=True, slots=True)
class Parallelism:
    """`as_engine` follows serving engines where they differ from the library's own plan."""

    tp: int
    ep: int
    as_engine: bool

    def part_of(self, layer: Layer) -> Layer:
        if layer.groups:
            return self._part_of_experts(layer)
        if layer.role == "head":
            padding = _VOCABULARY_PADDING if self.as_engine else 1
            padded = -(-layer.out_features // padding) * padding
            return replace(layer, out_features=-(-padded // self.tp))
        split = self._split(layer) if self.tp > 1 else None
        if split is None:
            return layer
        self._check_heads(layer)
        if layer.batch > 1:
            return replace(layer, batch=self._share(layer.batch, f"groups of {layer.leaf}"))
        if split == "rows":
            return self._some_rows(layer, f"input features of {layer.leaf}")
        shared, own = 0, 0
        if layer.heads and (shared := layer.heads.key_value_features):
            # With fewer key-value heads than GPUs, each GPU has a copy of one.
            own = shared // min(self.tp, layer.heads.key_value)
        own += self._share(layer.out_features - shared, f"output features of {layer.leaf}")
        return replace(layer, out_features=own)

    def is_unsure_of(self, layer: Layer) -> bool:
        """Whether an engine may well split it in another way than `part_of` does."""
        if self.tp == 1 or layer.groups or layer.role != "body" or layer.is_router:
            return False
        if _MIXER_COLUMNS.search(layer.path):
            return True
        return not (self._split(layer) or _WHOLE.search(layer.path) or _FOR_ALL_HEADS.search(layer.path))

    def rows(self, layer: Layer, tokens: int) -> int:
        """How many one GPU multiplies in a call, on average and rounded up."""
        if not layer.groups:
            return tokens
        routed = tokens * (layer.top_k or 1)
        # ep / tp data-parallel ranks each route that many rows, and all ep GPUs share them.
        return -(-routed // self.tp) if self.ep > 1 else routed

    def _split(self, layer: Layer) -> Split | None:
        usual = _usual_split(layer)
        return (usual or layer.planned_split) if self.as_engine else (layer.planned_split or usual)

    def _part_of_experts(self, layer: Layer) -> Layer:
        """As in vLLM, expert parallelism spans the tensor-parallel groups, and splits no expert."""
        if self.ep > 1:
            if self.ep % self.tp:
                raise ValueError(
                    f"--ep {self.ep} counts all GPUs, so it must be a multiple of --tp {self.tp}"
                )
            if layer.groups % self.ep:
                raise ValueError(f"--ep {self.ep} does not divide its {layer.groups} experts")
            return replace(layer, groups=layer.groups // self.ep)
        what = "intermediate features of an expert"
        if _ROWS.search(layer.path):
            return self._some_rows(layer, what)
        halves = 2 if layer.leaf == "gate_up_proj" else 1
        return replace(layer, out_features=halves * self._share(layer.out_features // halves, what))

    def _some_rows(self, layer: Layer, what: str) -> Layer:
        return replace(layer, in_features=self._share(layer.in_features, what), is_input_split=self.tp > 1)

    def _check_heads(self, layer: Layer) -> None:
        if not layer.heads:
            return
        key_value = layer.heads.key_value
        if key_value % self.tp and self.tp % key_value:
            raise ValueError(f"--tp {self.tp} must divide its {key_value} key-value heads, or be a multiple")
        self._share(layer.heads.query, "attention heads")

    def _share(self, total: int, what: str) -> int:
        if total % self.tp:
            raise ValueError(f"--tp {self.tp} does not divide its {total} {what}")
        return total // self.tp


def _usual_split(layer: Layer) -> Split | None:
    path = layer.path
    if layer.role != "body" or layer.is_router or not is_in_block(path) or _FOR_ALL_HEADS.search(path):
        return None
    if _COLUMNS.search(path) or _MIXER_COLUMNS.search(path):
        return "columns"
    return "rows" if _ROWS.search(path) or _MIXER_ROWS.search(path) else None
