"""What both readers find in a config: the model's linear layers, whole and as its library holds them."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gemmtune.formats.readers.models.quantization_schemes import Scheme

# Columns are a layer's output features, and rows its input features.
Split = Literal["columns", "rows"]
# The head predicts tokens. A layer `per_sample` has one row for a whole image or text.
Role = Literal["body", "head", "per_sample"]

GUESSED = "its layers are guessed, and may be wrong"
_ROUTER = re.compile(r"\b(router|gate|shared_expert_gate)\b")


class Heads(NamedTuple):
    """Those of a layer's attention. `key_value_features` of the layer's outputs are keys or values."""

    query: int
    key_value: int
    key_value_features: int = 0


@dataclass(frozen=True, slots=True)
class Layer:
    """`path` is the module's, such as `model.layers.3.mlp.up_proj`.

    With `groups` it stands for that many routed experts, of which a token takes `top_k`; 0 if that is
    unknown. With `batch` it is that many products, each with its own weight.
    """

    path: str
    out_features: int
    in_features: int
    bias: bool = False
    calls: int = 1
    role: Role = "body"
    groups: int = 0
    top_k: int = 0
    batch: int = 1
    is_transposed: bool = False  # the library keeps its weight as input by output features
    heads: Heads | None = None
    planned_split: Split | None = None  # in the library's tensor-parallel plan
    scheme: Scheme | None = None  # None for the model's own type
    is_input_split: bool = False

    @property
    def parent(self) -> str:
        return self.path.rpartition(".")[0]

    @property
    def leaf(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def is_router(self) -> bool:
        return _ROUTER.search(self.path) is not None


@dataclass(frozen=True, slots=True)
class Model:
    """`notes` say what is left out or assumed. One that `generates` needs its head for last tokens only."""

    layers: tuple[Layer, ...]
    notes: tuple[str, ...] = ()
    generates: bool = False
