"""Transformers models with the sizes of real ones and random weights, each with one step to run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

CONTEXT_TOKENS = 512
# Under a name of its own, attention gets no mask. While a graph is being captured Transformers would build
# one although nothing is padded, and PyTorch would leave its fastest attention kernels.
_ATTENTION = "unmasked_sdpa"
transformers.AttentionInterface.register(_ATTENTION, sdpa_attention_forward)

_LLAMA = {"head_dim": 128, "max_position_embeddings": 8192, "rms_norm_eps": 1e-5}
_BASE = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
_TINY = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 8}
_TINY_IF_GIVEN = {"vocab_size": 100, "num_key_value_heads": 2}
_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama-8b": (
        "LlamaForCausalLM",
        {**_LLAMA, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
        | {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256},
    ),
    "llama-1b": (
        "LlamaForCausalLM",
        {**_LLAMA, "head_dim": 64, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
        | {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256},
    ),
    # One of eight tensor-parallel ranks, without its all-reduce.
    "llama-70b-tp8": (
        "LlamaForCausalLM",
        {**_LLAMA, "hidden_size": 8192, "intermediate_size": 28672 // 8, "num_hidden_layers": 80}
        | {"num_attention_heads": 64 // 8, "num_key_value_heads": 8 // 8, "vocab_size": 128256 // 8},
    ),
    "smollm2-135m": (
        "LlamaForCausalLM",
        {**_LLAMA, "head_dim": 64, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
        | {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152},
    ),
    # A sixth of the layers and of the vocabulary, so that three processes fit one GPU.
    "qwen3-30b-a3b": (
        "Qwen3MoeForCausalLM",
        {"hidden_size": 2048, "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8}
        | {"num_hidden_layers": 8, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128}
        | {"vocab_size": 25600, "experts_implementation": "grouped_mm"},
    ),
    "gpt2": ("GPT2LMHeadModel", {"vocab_size": 50257}),
    "vit-base": (
        "ViTForImageClassification",
        {**_BASE, "image_size": 224, "patch_size": 16, "num_labels": 1000},
    ),
    "bert-base": ("BertForMaskedLM", {**_BASE, "vocab_size": 30522}),
}
_DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


@dataclass(frozen=True)
class Case:
    model: str
    dtype: str
    batch: int
    tokens: int = 1  # for a decoder, 1 is a decoding step and more is a prompt; ViT's follow from the image

    def __str__(self) -> str:
        return f"{self.model} {self.dtype} batch={self.batch}" + f" tokens={self.tokens}" * (self.tokens > 1)


CASES = (
    Case("vit-base", "bf16", 1),
    Case("vit-base", "bf16", 8),
    Case("vit-base", "f32", 1),
    Case("bert-base", "f16", 1, 128),
    Case("bert-base", "f16", 8, 384),
    Case("bert-base", "f32", 1, 128),
    Case("gpt2", "f16", 8),
    Case("gpt2", "f16", 64),
    Case("smollm2-135m", "bf16", 1),
    Case("smollm2-135m", "bf16", 32),
    Case("llama-70b-tp8", "bf16", 24),
    Case("llama-70b-tp8", "bf16", 64),
    Case("llama-8b", "bf16", 1),
    Case("llama-8b", "bf16", 7),
    Case("llama-8b", "bf16", 32),
    Case("llama-8b", "bf16", 75),
    Case("llama-8b", "bf16", 1, 333),
)


class _FullCache:
    """Keys and values of a fixed length, so that every replay of a decoding step does the same work."""

    def __init__(self, model: Any, batch: int) -> None:
        config = model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        head_size = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
        shape = (config.num_hidden_layers, 2, batch, heads, CONTEXT_TOKENS, head_size)
        self._layers = torch.randn(shape, dtype=model.dtype, device=model.device)

    def update(
        self, key: torch.Tensor, value: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, ...]:
        keys, values = self._layers[layer]
        keys[:, :, -1:], values[:, :, -1:] = key, value
        return keys, values


def build_model(name: str, dtype: str, device: str, *, tiny: bool) -> Any:
    kind, sizes = _MODELS[name]
    model_class = getattr(transformers, kind)
    if tiny:
        sizes = sizes | _TINY | {name: size for name, size in _TINY_IF_GIVEN.items() if name in sizes}
    config = model_class.config_class(**sizes, attn_implementation=_ATTENTION)
    torch.manual_seed(0)
    with torch.device(device):
        return model_class._from_config(config, dtype=torch.float32 if tiny else _DTYPES[dtype]).eval()


def build_step(case: Case, model: Any) -> Callable[[], torch.Tensor]:
    device = model.device
    if case.model.startswith("vit"):
        side = model.config.image_size
        inputs = {"pixel_values": torch.randn(case.batch, 3, side, side, dtype=model.dtype, device=device)}
    else:
        inputs = {
            "input_ids": torch.randint(model.config.vocab_size, (case.batch, case.tokens), device=device)
        }
    if model.can_generate():
        inputs |= {"use_cache": False, "logits_to_keep": 1}
        if case.tokens == 1:
            inputs["past_key_values"] = _FullCache(model, case.batch)
            inputs["position_ids"] = torch.full((case.batch, 1), CONTEXT_TOKENS - 1, device=device)
    return lambda: model(**inputs).logits


def trace_linear_layers(model: Any, step: Callable[[], torch.Tensor]) -> tuple[list[Any], torch.Tensor]:
    """Each linear layer's call with its input, and the step's output with those in a wider type."""
    calls = []
    wider = torch.float64 if model.dtype is torch.float32 else torch.float32

    def recompute(layer: torch.nn.Linear, inputs: tuple[torch.Tensor], out: torch.Tensor) -> torch.Tensor:
        calls.append((layer, *inputs))
        operands = (x.to(wider) for x in (*inputs, layer.weight, layer.bias) if x is not None)
        return torch.nn.functional.linear(*operands).to(out.dtype)

    hooks = [
        each.register_forward_hook(recompute) for each in model.modules() if isinstance(each, torch.nn.Linear)
    ]
    exact = step()
    for hook in hooks:
        hook.remove()
    return calls, exact


def distance(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.double() - expected.double()).norm() / expected.double().norm())
