"""What the built-in reader knows about each family, beyond what its config says."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gemmtune.formats.readers.model_config import Config

# Whether a layer has a bias, or the key that says so.
Bias = bool | str

_MHA = ("layers", "vocabulary", "intermediate")
_GQA = (*_MHA, "kv_heads")
_MOE = (*_GQA, "experts", "experts_per_token")
_NARROW_MOE = (*_MOE, "moe_intermediate")


@dataclass(frozen=True, slots=True)
class Family:
    """`defaults` are what Transformers takes for keys that a config leaves out.

    `needs` are fields of `ModelSizes`. If a config leaves one of them unset, its layers count as guessed.
    """

    needs: tuple[str, ...] = _GQA
    defaults: Mapping[str, object] = field(default_factory=dict)
    qkv_bias: Bias = "attention_bias"
    out_bias: Bias = "attention_bias"
    mlp_bias: Bias = False
    head_bias: bool = False
    router_bias: bool = False
    is_gated: bool = True
    has_one_qkv: bool = False
    has_one_gate_up: bool = False
    has_shared_expert_gate: bool = False
    has_one_mixer_a_block: bool = False  # attention, an MLP, experts or Mamba, by `layer_types`
    are_weights_transposed: bool = False
    are_experts_transposed: bool = False

    def having(self, **defaults: object) -> "Family":
        return replace(self, defaults={**self.defaults, **defaults})

    def with_biases(self, bias: Bias) -> "Family":
        return replace(self, qkv_bias=bias, out_bias=bias, mlp_bias=bias)


def _sized(hidden: int, intermediate: int, layers: int, heads: int, vocabulary: int) -> dict[str, object]:
    """For the families whose multimodal checkpoints leave even these out."""
    return {
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "vocab_size": vocabulary,
    }


_NO_BIAS = Family().with_biases(False)
_QWEN2 = replace(_NO_BIAS, qkv_bias=True)
_QWEN3 = Family().having(head_dim=128)
_QWEN3_5 = Family().having(head_dim=256, full_attention_interval=4, attn_output_gate=True)
_QWEN3_NEXT = replace(_QWEN3_5, needs=(*_NARROW_MOE, "shared_intermediate"), has_shared_expert_gate=True)
_GEMMA2 = Family(defaults=_sized(2304, 9216, 26, 8, 256_000)).having(head_dim=256, num_key_value_heads=4)
_GPT = Family(("layers", "vocabulary"), is_gated=False, has_one_qkv=True).with_biases(True)
_LATENT = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")

# The tests compare each of these with the model that Transformers builds.
FAMILIES: dict[str, Family] = {
    "apertus": Family(_MHA, is_gated=False),
    "bloom": _GPT,
    "cohere": Family(_MHA),
    "deepseek_v3": Family((*_NARROW_MOE, *_LATENT)).having(
        q_lora_rank=1536, first_k_dense_replace=3, n_shared_experts=1
    ),
    "falcon": _GPT.with_biases("bias").having(multi_query=True),
    "gemma": Family(defaults=_sized(3072, 24576, 28, 16, 256_000)).having(
        head_dim=256, num_key_value_heads=16
    ),
    "gemma2": _GEMMA2,
    "gemma3_text": _GEMMA2.having(vocab_size=262_208),
    "gemma4_text": Family((*_GQA, "layer_types")).having(
        head_dim=256, global_head_dim=512, hidden_size_per_layer_input=256, enable_moe_block=False
    ),
    "glm4": Family(out_bias=False, has_one_gate_up=True).having(head_dim=128, attention_bias=True),
    "glm4_moe": Family(_NARROW_MOE, out_bias=False).having(first_k_dense_replace=1, n_shared_experts=1),
    "gpt2": replace(_GPT, are_weights_transposed=True),
    "gpt_neox": Family(_MHA, mlp_bias=True, is_gated=False, has_one_qkv=True).having(attention_bias=True),
    "gpt_oss": Family(_MOE, router_bias=True, are_experts_transposed=True).having(
        head_dim=64, attention_bias=True
    ),
    "gptj": replace(_GPT, qkv_bias=False, out_bias=False, head_bias=True, has_one_qkv=False),
    "granite": Family(_MHA, mlp_bias="mlp_bias"),
    "jamba": replace(_NO_BIAS, needs=_MOE).having(
        attn_layer_period=8, attn_layer_offset=4, expert_layer_period=2, expert_layer_offset=1
    ),
    "llama": Family(_MHA, _sized(4096, 11008, 32, 32, 32_000), mlp_bias="mlp_bias"),
    "llama4_text": Family((*_MOE, "dense_intermediate"), are_experts_transposed=True).having(
        head_dim=128, n_shared_experts=1
    ),
    "mistral": _NO_BIAS.having(**_sized(4096, 14336, 32, 32, 32_000), num_key_value_heads=8),
    "mixtral": replace(_NO_BIAS, needs=_MOE),
    "nemotron_h": replace(
        _NO_BIAS,
        needs=("layer_types", "vocabulary", "intermediate", "kv_heads"),
        mlp_bias="mlp_bias",
        is_gated=False,
        has_one_mixer_a_block=True,
    ).having(
        head_dim=128,
        n_routed_experts=8,
        num_experts_per_tok=2,
        moe_intermediate_size=7688,
        moe_shared_expert_intermediate_size=7688,
    ),
    "olmo2": Family(_MHA),
    "phi": Family(_MHA, head_bias=True, is_gated=False).with_biases(True),
    "phi3": replace(_NO_BIAS, needs=_MHA, has_one_qkv=True, has_one_gate_up=True),
    "qwen2": _QWEN2,
    "qwen2_5_vl_text": _QWEN2,
    "qwen2_moe": replace(
        _NO_BIAS, needs=_QWEN3_NEXT.needs, qkv_bias="qkv_bias", has_shared_expert_gate=True
    ).having(qkv_bias=True),
    "qwen2_vl_text": _QWEN2,
    "qwen3": _QWEN3,
    "qwen3_5_moe_text": replace(
        _QWEN3_NEXT, needs=tuple(size for size in _QWEN3_NEXT.needs if size != "intermediate")
    ),
    "qwen3_5_text": _QWEN3_5,
    "qwen3_moe": Family(_NARROW_MOE),
    "qwen3_next": _QWEN3_NEXT,
    "qwen3_vl_moe_text": Family(_NARROW_MOE),
    "qwen3_vl_text": _QWEN3,
    "starcoder2": Family(is_gated=False).with_biases("use_bias").having(use_bias=True),
}

_ACTIVATION_KEYS = (
    *("feed_forward_proj", "mlp_hidden_act", "hidden_act"),
    *("hidden_activation", "activation_function", "activation"),
)
_BIAS_KEYS = ("use_bias", "bias", "enable_bias", "add_bias_linear")
_UNGATED_ACTIVATIONS = ("gelu", "relu", "xielu")
_GATED_WITH_GELU = ("gemma", "modernbert", "grok")


def guessed_family(config: Config) -> Family:
    """Where the config does not say, the older, ungated designs have biases and the newer have none."""
    name = str(config.get("model_type"))
    activation = str(next((config[key] for key in _ACTIVATION_KEYS if key in config), "")).lower()
    if config.get("use_swiglu_ffn") or "gated" in activation or name.startswith(_GATED_WITH_GELU):
        is_gated = True
    elif activation:
        is_gated = not any(word in activation for word in _UNGATED_ACTIVATIONS)
    else:
        is_gated = "num_key_value_heads" in config or "multi_query_group_num" in config
    usual = not (is_gated or config.get("no_bias") or name in ("t5", "mt5", "umt5", "mpt"))

    def bias(*keys: str) -> Bias:
        return next((key for key in (*keys, *_BIAS_KEYS) if key in config), usual)

    return Family(
        needs=(),
        qkv_bias=bias("qkv_bias", "use_qkv_bias", "add_qkv_bias", "attention_bias"),
        out_bias=bias("attention_bias"),
        mlp_bias=bias("mlp_bias"),
        head_bias=name in ("bert", "distilbert", "roberta", "xlm-roberta"),
        is_gated=is_gated,
        has_one_qkv=name in ("gpt_bigcode", "mpt", "chatglm", "modernbert"),
        has_one_gate_up=name in ("chatglm", "modernbert", "glm", "dinov2"),
        has_one_mixer_a_block="hybrid_override_pattern" in config,
    )
