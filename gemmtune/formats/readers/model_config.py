"""Recognising a model's config, and finding the language model in it."""

import re
from typing import Any, TypeGuard

from gemmtune.formats.readers.errors import TooLarge

Config = dict[str, Any]

QUANTIZATION_KEYS = ("quantization_config", "compression_config", "quantization")
WIDTH_KEYS = ("hidden_size", "n_embd", "d_model", "n_embed", "dim", "embed_dim", "emb_dim")
TOP_K_KEYS = (
    *("num_experts_per_tok", "num_experts_per_token", "experts_per_token"),
    *("moe_k", "moe_topk", "moe_top_k", "top_k_experts", "num_selected_experts"),
)
MAX_LAYERS, MAX_EXPERTS = 10_000, 65_536

_NESTED_CONFIGS = ("thinker_config", "text_config", "llm_config", "language_config", "decoder")
_INHERITED = ("torch_dtype", "dtype", *QUANTIZATION_KEYS, "expert_dtype", "vocab_size", "architectures")
_COUNT_LIMITS = (
    (re.compile(r"(^|_)layers$|^n_layer$|^depth$"), MAX_LAYERS, "layers"),
    (re.compile(r"(^|_)experts$"), MAX_EXPERTS, "experts"),
)
_MAX_DEPTH = 20


def is_model_config(document: object) -> TypeGuard[Config]:
    if not isinstance(document, dict):
        return False
    stack = language_model(document)
    return "model_type" in document or is_of_diffusers(document) or (states_width(stack) and "m" not in stack)


def is_of_diffusers(config: Config) -> bool:
    return "_class_name" in config and ("_diffusers_version" in config or "model_type" not in config)


def package_for(config: Config) -> str:
    return "diffusers" if is_of_diffusers(config) else "transformers"


def states_width(config: Config) -> bool:
    return any(key in config for key in WIDTH_KEYS)


def language_model(config: Config) -> Config:
    """Its settings that are not null, including those that it inherits from the enclosing configs."""
    stack = _without_nulls(config)
    for name in _NESTED_CONFIGS:
        if isinstance(inner := stack.get(name), dict):
            stack = {key: stack[key] for key in _INHERITED if key in stack} | _without_nulls(inner)
    return stack


def check_counts(value: object, depth: int = 0) -> None:
    """Refuse at once what a reader would spend minutes and gigabytes on."""
    if depth > _MAX_DEPTH:
        raise TooLarge(f"this config is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, dict):
        for key, item in value.items():
            for pattern, most, what in _COUNT_LIMITS:
                if isinstance(item, int | float) and item > most and pattern.search(key):
                    raise TooLarge(f"it has more than {most:,} {what}")
            check_counts(item, depth + 1)
    elif isinstance(value, list):
        for item in value:
            check_counts(item, depth + 1)


def _without_nulls(config: Config) -> Config:
    return {key: value for key, value in config.items() if value is not None}
