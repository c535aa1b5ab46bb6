"""The built-in reader's transformer: each block's layers, from a config's sizes and its family's design."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from gemmtune.formats.readers.model_config import Config
from gemmtune.formats.readers.models.families import Bias, Family
from gemmtune.formats.readers.models.layers import Heads, Layer
from gemmtune.formats.readers.models.sizes import BlockSizes, ModelSizes


class Transformer:
    """Its layers have Llama's names, unless a checkpoint's exceptions would then miss them."""

    def __init__(self, config: Config, sizes: ModelSizes, family: Family) -> None:
        self._config, self._sizes, self._family = config, sizes, family
        by_kinds = family.has_one_mixer_a_block and len(sizes.layer_types)
        self._blocks = by_kinds or sizes.layers or 1

    @property
    def other_mixers(self) -> int:
        """How many blocks have something in place of attention that `layers` leaves out."""
        sizes = self._sizes
        others = (block for block in range(self._blocks) if not sizes.has_attention(block))
        return sum(sizes.kind_of(block) not in ("mlp", "moe") for block in others)

    def layers(self) -> Iterator[Layer]:
        sizes = self._sizes
        if sizes.is_encoder_decoder:
            yield from self._stack("encoder.layers", self._blocks, has_cross_attention=False)
            decoder_blocks = sizes.decoder_layers or self._blocks
            yield from self._stack("decoder.layers", decoder_blocks, has_cross_attention=True)
        else:
            yield from self._stack("layers", self._blocks, has_cross_attention=sizes.add_cross_attention)
        if width := sizes.hidden_size_per_layer_input:
            yield Layer("per_layer_model_projection", self._blocks * width, sizes.hidden)

    def _stack(self, name: str, blocks: int, *, has_cross_attention: bool) -> Iterator[Layer]:
        sizes = self._sizes
        for block in range(blocks):
            path = f"{name}.{block}"
            if self._family.has_one_mixer_a_block:
                yield from self._only_mixer(f"{path}.mixer", block)
                continue
            if sizes.has_attention(block):
                yield from self._self_attention(f"{path}.self_attn", block)
            if has_cross_attention:
                source = sizes.cross_attention_hidden_size or sizes.hidden
                yield from self._attention(f"{path}.cross_attn", block, source)
            yield from self._feed_forward(path, block)
            if width := sizes.hidden_size_per_layer_input:
                yield Layer(f"{path}.per_layer_input_gate", width, sizes.hidden)
                yield Layer(f"{path}.per_layer_projection", sizes.hidden, width)

    def _only_mixer(self, path: str, block: int) -> Iterator[Layer]:
        if self._sizes.has_attention(block):
            yield from self._self_attention(path, block)
        elif self._sizes.kind_of(block) == "mlp":
            yield from self._mlp(path, self._sizes.mlp_width)
        elif self._sizes.kind_of(block) == "moe":
            yield from self._mixture(path)

    def _self_attention(self, path: str, block: int) -> Iterator[Layer]:
        if self._sizes.kv_lora_rank:
            return self._latent_attention(path, self._sizes.kv_lora_rank)
        return self._attention(path, block, self._sizes.hidden)

    def _attention(self, path: str, block: int, source_features: int) -> Iterator[Layer]:
        sizes, family, own = self._sizes, self._family, self._own_sizes(block)
        head_dim = own.head_dim or sizes.head_dim or sizes.hidden // sizes.heads
        kv_heads = 1 if sizes.multi_query else own.num_key_value_heads or sizes.kv_heads or sizes.heads
        width, kv = sizes.heads * head_dim, kv_heads * head_dim
        q = 2 * width if sizes.attn_output_gate else width
        heads, layer = partial(Heads, sizes.heads, kv_heads), partial(Layer, bias=self._has(family.qkv_bias))
        if family.has_one_qkv and source_features == sizes.hidden:
            yield layer(f"{path}.qkv_proj", q + 2 * kv, sizes.hidden, heads=heads(2 * kv))
        else:
            yield layer(f"{path}.q_proj", q, sizes.hidden, heads=heads())
            are_keys_values = sizes.attention_k_eq_v and sizes.kind_of(block) == "full_attention"
            for name in "" if self._reuses_keys(block) else "k" if are_keys_values else "kv":
                yield layer(f"{path}.{name}_proj", kv, source_features, heads=heads(kv))
        yield Layer(f"{path}.o_proj", sizes.hidden, width, self._has(family.out_bias))

    def _own_sizes(self, block: int) -> BlockSizes:
        sizes = self._sizes
        if sizes.per_layer_config is not None:
            return sizes.per_layer_config.get(block, BlockSizes())
        if sizes.kind_of(block) != "full_attention":
            return BlockSizes()
        kv_heads = sizes.num_global_key_value_heads if sizes.attention_k_eq_v else None
        return BlockSizes(head_dim=sizes.global_head_dim, num_key_value_heads=kv_heads)

    def _reuses_keys(self, block: int) -> bool:
        shared = self._sizes.num_kv_shared_layers
        return shared > 0 and block >= self._blocks - shared

    def _latent_attention(self, path: str, kv_rank: int) -> Iterator[Layer]:
        sizes, bias = self._sizes, self._has("attention_bias")
        q_rank, v_head_dim = sizes.q_lora_rank, sizes.v_head_dim or sizes.qk_nope_head_dim
        by_head = partial(Layer, heads=Heads(sizes.heads, sizes.heads))
        if q_rank:
            yield Layer(f"{path}.q_a_proj", q_rank, sizes.hidden, bias)
        yield Layer(f"{path}.kv_a_proj_with_mqa", kv_rank + sizes.qk_rope_head_dim, sizes.hidden, bias)
        q = sizes.heads * (sizes.qk_nope_head_dim + sizes.qk_rope_head_dim)
        yield by_head(f"{path}.{'q_b_proj' if q_rank else 'q_proj'}", q, q_rank or sizes.hidden)
        yield by_head(f"{path}.kv_b_proj", sizes.heads * (sizes.qk_nope_head_dim + v_head_dim), kv_rank)
        yield Layer(f"{path}.o_proj", sizes.hidden, sizes.heads * v_head_dim, bias)

    def _feed_forward(self, path: str, block: int) -> Iterator[Layer]:
        sizes = self._sizes
        has_experts = sizes.has_experts(block)
        if sizes.enable_moe_block or not has_experts:
            times = 2 if sizes.use_double_wide_mlp and self._reuses_keys(block) else 1
            yield from self._mlp(f"{path}.mlp", times * (sizes.dense_intermediate or sizes.mlp_width))
        if has_experts:
            yield from self._mixture(path if sizes.enable_moe_block else f"{path}.mlp")

    def _mlp(self, path: str, width: int) -> Iterator[Layer]:
        family, hidden = self._family, self._sizes.hidden
        bias = self._has(family.mlp_bias)
        if family.is_gated and family.has_one_gate_up:
            yield Layer(f"{path}.gate_up_proj", 2 * width, hidden, bias)
        else:
            for part in ("gate", "up") if family.is_gated else ("up",):
                yield Layer(f"{path}.{part}_proj", width, hidden, bias)
        yield Layer(f"{path}.down_proj", hidden, width, bias)

    def _mixture(self, path: str) -> Iterator[Layer]:
        sizes, family = self._sizes, self._family
        width = sizes.moe_intermediate or sizes.mlp_width
        yield Layer(f"{path}.gate", sizes.experts, sizes.hidden, family.router_bias)
        if latent := sizes.moe_latent_size:
            yield Layer(f"{path}.fc1_latent_proj", latent, sizes.hidden, self._has(family.mlp_bias))
            yield Layer(f"{path}.fc2_latent_proj", sizes.hidden, latent, self._has(family.mlp_bias))
        yield from self._routed_experts(f"{path}.experts", width, latent or sizes.hidden)
        if shared_width := sizes.shared_intermediate or sizes.shared_experts * width:
            yield from self._mlp(f"{path}.shared_experts", shared_width)
        if family.has_shared_expert_gate:
            yield Layer(f"{path}.shared_expert_gate", 1, sizes.hidden)

    def _routed_experts(self, path: str, width: int, features: int) -> Iterator[Layer]:
        """Transformers too joins their gate and up, and it adds any bias after the grouped product."""
        sizes, family = self._sizes, self._family
        up = Layer(
            f"{path}.up_proj",
            width,
            features,
            groups=sizes.experts,
            top_k=sizes.experts_per_token,
            is_transposed=family.are_experts_transposed,
        )
        yield replace(up, path=f"{path}.gate_up_proj", out_features=2 * width) if family.is_gated else up
        yield replace(up, path=f"{path}.down_proj", out_features=features, in_features=width)

    def _has(self, bias: Bias) -> bool:
        return bias if isinstance(bias, bool) else bool(self._config.get(bias))
