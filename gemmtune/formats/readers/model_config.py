"""The sizes in a Hugging Face `config.json`, under one set of names."""

from typing import Annotated, Any, Self, TypeGuard

from pydantic import AliasChoices, BaseModel, Field, model_validator

from gemmtune.model.value import INT32_MAX

Size = Annotated[int, Field(ge=1, le=INT32_MAX)]
Number = Annotated[int, Field(ge=0, le=INT32_MAX)]

_NESTED_CONFIGS = ("thinker_config", "text_config", "llm_config", "language_config", "decoder")
_WIDTHS = ("hidden_size", "n_embd", "d_model", "n_embed", "dim", "embed_dim")
_QUANTIZATIONS = ("quantization_config", "compression_config", "quantization")
_INHERITED = ("torch_dtype", "dtype", *_QUANTIZATIONS, "expert_dtype", "vocab_size", "architectures")
_UNGATED_ACTIVATIONS = ("gelu", "relu")
_GATED_WITH_GELU = ("gemma", "modernbert", "grok")


def _aliased(*names: str, default: Any = None) -> Any:
    return Field(default=default, validation_alias=AliasChoices(*names))


class ModelConfig(BaseModel):
    """One stack of transformer blocks. Each field lists the names that model families give it."""

    model_type: str = ""
    architectures: list[str] = []
    dtype: str | None = _aliased("torch_dtype", "dtype")
    quantization: object = _aliased(*_QUANTIZATIONS)
    hidden: Size = _aliased(*_WIDTHS, default=...)
    layers: Size | None = _aliased("num_hidden_layers", "n_layer", "n_layers", "num_layers", "encoder_layers")
    decoder_layers: Size | None = _aliased("num_decoder_layers", "decoder_layers")
    is_encoder_decoder: bool = False
    layer_types: list[str] = _aliased("layer_types", "layers_block_type", default=[])
    full_attention_interval: Size = 1
    vocabulary: Size | None = _aliased("vocab_size", "padded_vocab_size")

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
    activation: str = _aliased(
        "feed_forward_proj",
        "hidden_act",
        "hidden_activation",
        "activation_function",
        "activation",
        default="",
    )
    use_swiglu_ffn: bool = False

    experts: Number = _aliased(
        "num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts", default=0
    )
    experts_per_token: Number | None = _aliased(
        *("num_experts_per_tok", "num_experts_per_token", "experts_per_token"),
        *("moe_k", "moe_topk", "moe_top_k", "top_k_experts"),
    )
    expert_dtype: str | None = None
    moe_intermediate: Size | None = _aliased("moe_intermediate_size")
    shared_experts: Number = _aliased(
        "n_shared_experts", "num_shared_experts", "moe_num_shared_experts", default=0
    )
    shared_intermediate: Number = _aliased(
        "shared_expert_intermediate_size", "shared_intermediate_size", default=0
    )
    leading_dense_layers: Number = _aliased("first_k_dense_replace", "moe_layer_start_index", default=0)
    moe_step: Size = _aliased(
        "decoder_sparse_step", "interleave_moe_layer_step", "expert_layer_period", default=1
    )
    moe_layer_freq: Size | list[int] = 1
    mlp_only_layers: frozenset[int] = frozenset()

    bias: bool | None = _aliased("use_bias", "bias", "enable_bias", "add_bias_linear")
    no_bias: bool = False
    attention_bias: bool | None = None
    qkv_bias: bool | None = _aliased("qkv_bias", "use_qkv_bias", "add_qkv_bias")
    mlp_bias: bool | None = None

    @classmethod
    def of(cls, document: dict[str, Any]) -> Self:
        return cls.model_validate(_language_model(document) or {})

    @property
    def is_gated(self) -> bool:
        """Whether the MLP has a gate beside its up projection."""
        activation = self.activation.lower()
        if self.use_swiglu_ffn or "gated" in activation or self.model_type.startswith(_GATED_WITH_GELU):
            return True
        if activation:
            return not any(word in activation for word in _UNGATED_ACTIVATIONS)
        return self.kv_heads is not None and self.model_type != "falcon"

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in data.items() if value is not None}
        if given.get("new_decoder_architecture"):  # Falcon, whose other models ignore num_kv_heads
            given |= {"num_key_value_heads": given.get("num_kv_heads"), "multi_query": False}
        return given


def is_model_config(document: object) -> TypeGuard[dict[str, Any]]:
    return isinstance(document, dict) and ("model_type" in document or _language_model(document) is not None)


def other_towers(document: dict[str, Any]) -> list[str]:
    """Parts of a multimodal model whose token counts are not the language model's."""
    return [name for name in ("vision_config", "audio_config") if isinstance(document.get(name), dict)]


def _language_model(document: dict[str, Any]) -> dict[str, Any] | None:
    """The language model's settings, including those that it inherits from the enclosing config."""
    stack = document
    for name in _NESTED_CONFIGS:
        if isinstance(inner := stack.get(name), dict):
            given = {key: value for key, value in inner.items() if value is not None}
            stack = {key: stack[key] for key in _INHERITED if key in stack} | given
    return stack if any(width in stack for width in _WIDTHS) and "m" not in stack else None
