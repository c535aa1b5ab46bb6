"""The linear layers of a transformer, as one GPU holds them under tensor and expert parallelism."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from gemmtune.formats.readers.model_config import ModelConfig

_VOCABULARY_PADDING = 64  # as in vLLM and SGLang
_MAX_LAYERS = 10_000
# Families whose checkpoints hold these as one matrix, so that Transformers runs them as one too.
_ONE_QKV = ("gpt2", "gpt_neox", "gpt_bigcode", "falcon", "bloom", "mpt", "phi3", "chatglm", "modernbert")
_ONE_GATE_UP = ("phi3", "chatglm", "modernbert", "glm", "glm4", "gpt_oss", "dinov2")
_QKV_BIAS_ONLY = ("qwen2", "glm", "chatglm")
_NO_BIAS = ("t5", "mt5", "umt5", "falcon", "mpt")
_BIASED_HEAD = ("phi", "gptj", "bert", "distilbert", "roberta", "xlm-roberta")
_GATED_ATTENTION = ("qwen3_next", "qwen3_5")


@dataclass(frozen=True, slots=True)
class Layer:
    """`name` is the module's usual path, which a quantised checkpoint's exceptions refer to.

    With `groups` it stands for that many routed experts. `blocks` are the numbers of the blocks that have it,
    where that is known. `is_input_split` says that each GPU has only a part of its input features.
    """

    name: str
    out_features: int
    in_features: int
    count: int
    bias: bool = False
    groups: int = 0
    blocks: frozenset[int] | None = None
    is_input_split: bool = False


class Transformer:
    def __init__(self, config: ModelConfig, *, tp: int, ep: int, fused: bool) -> None:
        self._config, self._tp, self._ep, self._fused = config, tp, ep, fused
        self._blocks = config.layers or 1
        decoder_blocks = (config.decoder_layers or self._blocks) if config.is_encoder_decoder else 0
        if self._blocks + decoder_blocks > _MAX_LAYERS:
            raise ValueError(f"it has more than {_MAX_LAYERS:,} layers")
        self._mlps = self._blocks + decoder_blocks
        # Each block of a decoder also attends to the encoder.
        self._attentions = self._blocks - self.blocks_without_attention + 2 * decoder_blocks

    @property
    def blocks_without_attention(self) -> int:
        """How many blocks of a hybrid model use state-space, convolution or linear attention instead."""
        if kinds := self._config.layer_types[: self._blocks]:
            return sum("attention" not in kind or "linear" in kind for kind in kinds)
        return self._blocks - self._blocks // self._config.full_attention_interval

    def layers(self) -> list[Layer]:
        attention = self._latent_attention() if self._config.kv_lora_rank else self._attention()
        return [layer for layer in (*attention, *self._feed_forward(), *self._head()) if layer.count]

    def rows(self, layer: Layer, tokens: int) -> int:
        """How many one GPU multiplies in a call, on average and rounded up."""
        if not layer.groups:
            return tokens
        routed = tokens * (self._config.experts_per_token or 1)
        # ep / tp data-parallel ranks each route that many rows, and all ep GPUs share them.
        return -(-routed // self._tp) if self._ep > 1 else routed

    def _attention(self) -> Iterator[Layer]:
        config, count = self._config, self._attentions
        head_dim = config.head_dim or config.hidden // config.heads
        kv_heads = 1 if config.multi_query else config.kv_heads or config.heads
        if kv_heads % self._tp and self._tp % kv_heads:
            raise ValueError(f"--tp {self._tp} must divide its {kv_heads} key-value heads, or be a multiple")
        width = self._per_gpu(config.heads, "attention heads") * head_dim
        gated = config.attn_output_gate or config.model_type.startswith(_GATED_ATTENTION)
        q, kv = width * (2 if gated else 1), max(1, kv_heads // self._tp) * head_dim
        bias = self._bias(config.attention_bias) and config.model_type != "gptj"
        qkv_only = config.model_type.startswith(_QKV_BIAS_ONLY)
        qkv_bias = config.qkv_bias
        if qkv_bias is None:
            qkv_bias = bias or (qkv_only and config.attention_bias is None)
        if self._fused or config.model_type in _ONE_QKV:
            yield Layer("self_attn.q_proj", q + 2 * kv, config.hidden, count, qkv_bias)
        else:
            for name, size in (("q", q), ("k", kv), ("v", kv)):
                yield Layer(f"self_attn.{name}_proj", size, config.hidden, count, qkv_bias)
        yield self._attention_output(width, bias and not qkv_only)

    def _latent_attention(self) -> Iterator[Layer]:
        config, count = self._config, self._attentions
        heads = self._per_gpu(config.heads, "attention heads")
        q_rank, kv_rank = config.q_lora_rank, config.kv_lora_rank or 0
        kv_a, v_head_dim = kv_rank + config.qk_rope_head_dim, config.v_head_dim or config.qk_nope_head_dim
        bias = bool(config.attention_bias)
        if q_rank and self._fused:
            yield Layer("self_attn.q_a_proj", q_rank + kv_a, config.hidden, count, bias)
        else:
            if q_rank:
                yield Layer("self_attn.q_a_proj", q_rank, config.hidden, count, bias)
            yield Layer("self_attn.kv_a_proj_with_mqa", kv_a, config.hidden, count, bias)
        q_b = heads * (config.qk_nope_head_dim + config.qk_rope_head_dim)
        yield Layer("self_attn.q_b_proj", q_b, q_rank or config.hidden, count)
        yield Layer("self_attn.kv_b_proj", heads * (config.qk_nope_head_dim + v_head_dim), kv_rank, count)
        yield self._attention_output(heads * v_head_dim, bias)

    def _attention_output(self, width: int, bias: bool) -> Layer:
        hidden, count = self._config.hidden, self._attentions
        return Layer("self_attn.o_proj", hidden, width, count, bias, is_input_split=self._tp > 1)

    def _feed_forward(self) -> Iterator[Layer]:
        config = self._config
        width = config.intermediate or int(config.mlp_ratio * config.hidden)
        if config.use_swiglu_ffn and not config.intermediate:
            width = (width * 2 // 3 + 7) // 8 * 8
        blocks = frozenset(range(self._mlps))
        sparse = frozenset(filter(self._is_sparse, blocks))
        yield from self._mlp("mlp", config.dense_intermediate or width, blocks - sparse)
        if not sparse:
            return
        expert_width = config.moe_intermediate or width
        yield Layer("mlp.gate", config.experts, config.hidden, len(sparse), config.model_type == "gpt_oss")
        yield from self._routed_experts(expert_width, sparse)
        shared = config.shared_experts or int(config.model_type.startswith("llama4"))
        if shared_width := config.shared_intermediate or shared * expert_width:
            yield from self._mlp("mlp.shared_experts", shared_width, sparse)

    def _is_sparse(self, block: int) -> bool:
        config, every = self._config, self._config.moe_layer_freq
        if config.experts < 2 or block < config.leading_dense_layers or block in config.mlp_only_layers:
            return False
        due = any(every[block : block + 1]) if isinstance(every, list) else block % every == 0
        return due and (block + 1) % config.moe_step == 0

    def _mlp(self, name: str, width: int, blocks: frozenset[int]) -> Iterator[Layer]:
        if not blocks:
            return
        config = self._config
        layer = partial(Layer, count=len(blocks), bias=self._bias(config.mlp_bias), blocks=blocks)
        share = self._per_gpu(width, "intermediate features")
        if config.is_gated and (self._fused or config.model_type in _ONE_GATE_UP):
            yield layer(f"{name}.up_proj", 2 * share, config.hidden)
        else:
            for part in ("gate", "up") if config.is_gated else ("up",):
                yield layer(f"{name}.{part}_proj", share, config.hidden)
        yield layer(f"{name}.down_proj", config.hidden, share, is_input_split=self._tp > 1)

    def _routed_experts(self, width: int, blocks: frozenset[int]) -> Iterator[Layer]:
        """Transformers too joins their gate and up, and it adds any bias after the grouped product.

        As in vLLM, expert parallelism spans all GPUs of the tensor-parallel groups, and splits no expert.
        """
        config = self._config
        if self._ep > 1 and self._ep % self._tp:
            raise ValueError(f"--ep {self._ep} counts all GPUs, so it must be a multiple of --tp {self._tp}")
        if config.experts % self._ep:
            raise ValueError(f"--ep {self._ep} does not divide its {config.experts} experts")
        share = width if self._ep > 1 else self._per_gpu(width, "intermediate features of an expert")
        layer = partial(Layer, count=len(blocks), groups=config.experts // self._ep, blocks=blocks)
        yield layer("mlp.experts.up_proj", 2 * share if config.is_gated else share, config.hidden)
        yield layer("mlp.experts.down_proj", config.hidden, share, is_input_split=share < width)

    def _head(self) -> Iterator[Layer]:
        config = self._config
        predicts_tokens = any("LM" in name or "Generation" in name for name in config.architectures or ["LM"])
        if config.vocabulary and predicts_tokens:
            padding = _VOCABULARY_PADDING if self._fused else 1
            padded = -(-config.vocabulary // padding) * padding
            yield Layer(
                "lm_head", -(-padded // self._tp), config.hidden, 1, config.model_type in _BIASED_HEAD
            )

    def _bias(self, stated: bool | None) -> bool:
        """If the config does not say, assume biases in the older, ungated designs and none in the newer."""
        config = self._config
        if stated is not None or config.bias is not None:
            return bool(config.bias if stated is None else stated)
        unbiased = config.is_gated or config.no_bias or config.model_type in _NO_BIAS
        return config.model_type in ("gpt_oss", "dinov2") or not unbiased

    def _per_gpu(self, total: int, what: str) -> int:
        if total % self._tp:
            raise ValueError(f"--tp {self._tp} does not divide its {total} {what}")
        return total // self._tp
