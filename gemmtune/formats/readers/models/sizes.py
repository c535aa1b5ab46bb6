"""The sizes in a Transformers config, under one set of names, for the built-in reader."""

from typing import Annotated, Any

from more_itertools import all_equal
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from gemmtune.formats.readers.model_config import MAX_EXPERTS, MAX_LAYERS, TOP_K_KEYS, WIDTH_KEYS
from gemmtune.model.value import INT32_MAX

Size = Annotated[int, Field(ge=1, le=INT32_MAX)]
Number = Annotated[int, Field(ge=0, le=INT32_MAX)]
Blocks = Annotated[int, Field(ge=1, le=MAX_LAYERS)]

# Some families repeat these in a list, once for each block.
_GIVEN_PER_BLOCK = (
    "intermediate_size",
    "moe_intermediate_size",
    "num_experts",
    "num_shared_expert",
    *TOP_K_KEYS,
)
_KINDS_BY_LETTER = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}


def _aliased(*names: str, default: Any = None) -> Any:
    return Field(default=default, validation_alias=AliasChoices(*names))


class BlockSizes(BaseModel):
    """What one block has in place of the model's."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    head_dim: Size | None = None
    num_key_value_heads: Size | None = None
    sliding_window: object = None  # it changes no size, and is listed so that it is not refused


class ModelSizes(BaseModel):
    """One stack of transformer blocks. Each field lists the names that model families give it."""

    model_config = ConfigDict(frozen=True)

    architectures: list[str] = []
    hidden: Size = _aliased(*WIDTH_KEYS, default=...)
    layers: Blocks | None = _aliased(
        "num_hidden_layers", "n_layer", "n_layers", "num_layers", "encoder_layers", "decoder_layers"
    )
    decoder_layers: Blocks | None = _aliased("num_decoder_layers", "decoder_layers")
    is_encoder_decoder: bool = False
    add_cross_attention: bool = False
    cross_attention_hidden_size: Size | None = None
    vocabulary: Size | None = _aliased("vocab_size", "padded_vocab_size")

    layer_types: list[str] = Field(
        default=[], max_length=MAX_LAYERS, validation_alias=AliasChoices("layer_types", "layers_block_type")
    )
    full_attention_interval: Size = 1
    attn_layer_period: Size = 1
    attn_layer_offset: Number = 0
    attention_blocks: frozenset[int] | None = _aliased("attn_layer_indices", "full_attn_idxs")

    heads: Size = _aliased(
        *("num_attention_heads", "n_head", "n_heads", "num_heads"),
        *("encoder_attention_heads", "decoder_attention_heads"),
        default=...,
    )
    kv_heads: Size | None = _aliased(
        "num_key_value_heads", "n_kv_heads", "n_head_kv", "multi_query_group_num"
    )
    multi_query: bool = False
    head_dim: Size | None = _aliased("head_dim", "d_kv", "kv_channels")
    attn_output_gate: bool = False

    # Gemma 4's blocks with full attention differ from those with a sliding window.
    per_layer_config: dict[int, BlockSizes] | None = None
    global_head_dim: Size | None = None
    num_global_key_value_heads: Size | None = None
    attention_k_eq_v: bool = False
    num_kv_shared_layers: Number = 0
    use_double_wide_mlp: bool = False
    hidden_size_per_layer_input: Number = 0

    q_lora_rank: Number | None = None
    kv_lora_rank: Size | None = None
    qk_nope_head_dim: Number = 0
    qk_rope_head_dim: Number = 0
    v_head_dim: Size | None = None

    intermediate: Number | None = _aliased(
        *("intermediate_size", "n_inner", "ffn_dim", "d_ff", "ffn_hidden_size"),
        *("hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"),
    )
    dense_intermediate: Size | None = _aliased("intermediate_size_mlp", "dense_intermediate_size")
    mlp_ratio: float = Field(
        default=4, gt=0, le=1024, validation_alias=AliasChoices("mlp_ratio", "expansion_ratio")
    )
    use_swiglu_ffn: bool = False

    experts: Annotated[int, Field(ge=0, le=MAX_EXPERTS)] = _aliased(
        "num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts", default=0
    )
    experts_per_token: Number = _aliased(*TOP_K_KEYS, default=0)
    moe_intermediate: Size | None = _aliased("moe_intermediate_size", "expert_intermediate_size")
    moe_latent_size: Size | None = None
    enable_moe_block: bool | None = None  # Gemma 4's experts, which run beside the dense MLP
    shared_experts: Number = _aliased(
        "n_shared_experts", "num_shared_experts", "num_shared_expert", "moe_num_shared_experts", default=0
    )
    shared_intermediate: Number = _aliased(
        "shared_expert_intermediate_size",
        "moe_shared_expert_intermediate_size",
        "shared_intermediate_size",
        default=0,
    )
    leading_dense_layers: Number = _aliased(
        "first_k_dense_replace", "moe_layer_start_index", "num_dense_layers", default=0
    )
    moe_step: Size = _aliased(
        "decoder_sparse_step", "interleave_moe_layer_step", "expert_layer_period", default=1
    )
    expert_layer_offset: Number | None = None
    moe_layer_freq: Size | list[int] = 1
    moe_layers: frozenset[int] | None = None
    mlp_layer_types: list[str] = []
    mlp_only_layers: frozenset[int] = frozenset()

    @property
    def mlp_width(self) -> int:
        if self.intermediate:
            return self.intermediate
        width = int(self.mlp_ratio * self.hidden)
        return (width * 2 // 3 + 7) // 8 * 8 if self.use_swiglu_ffn else width

    def kind_of(self, block: int) -> str:
        """As in `layer_types`, or empty."""
        return self.layer_types[block] if block < len(self.layer_types) else ""

    def has_attention(self, block: int) -> bool:
        """A hybrid model's other blocks have state-space, convolution or linear attention."""
        if kind := self.kind_of(block):
            return "attention" in kind and "linear" not in kind
        if self.attention_blocks is not None:
            return block in self.attention_blocks
        is_due = block % self.attn_layer_period == self.attn_layer_offset
        return is_due and (block + 1) % self.full_attention_interval == 0

    def has_experts(self, block: int) -> bool:
        if self.experts < 2 or self.enable_moe_block is False:
            return False
        if self.moe_layers is not None:
            return block in self.moe_layers
        if block < len(self.mlp_layer_types):
            return self.mlp_layer_types[block] != "dense"
        if block < self.leading_dense_layers or block in self.mlp_only_layers:
            return False
        every = self.moe_layer_freq
        is_due = any(every[block : block + 1]) if isinstance(every, list) else block % every == 0
        offset = self.moe_step - 1 if self.expert_layer_offset is None else self.expert_layer_offset
        return is_due and block % self.moe_step == offset

    @model_validator(mode="before")
    @classmethod
    def _spell_alike(cls, given: dict[str, Any]) -> dict[str, Any]:
        for key in _GIVEN_PER_BLOCK:
            if isinstance(values := given.get(key), list) and values and all_equal(values):
                given = given | {key: values[0]}
        if given.get("new_decoder_architecture"):  # Falcon, whose other models ignore num_kv_heads
            given = given | {"num_key_value_heads": given.get("num_kv_heads"), "multi_query": False}
        if isinstance(pattern := given.get("hybrid_override_pattern"), str):
            if unknown := set(pattern) - _KINDS_BY_LETTER.keys():
                raise ValueError(f"hybrid_override_pattern has the unknown letter {min(unknown)!r}")
            given = {"layer_types": [_KINDS_BY_LETTER[letter] for letter in pattern]} | given
        return given
