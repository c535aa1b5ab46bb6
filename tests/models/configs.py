"""Small configs of the kinds that a reader can get wrong. No two sizes in one are alike by chance."""

from collections import Counter

from tests.formats.test_model_configs import model

BASE = {
    "torch_dtype": "bfloat16",
    "hidden_size": 192,
    "intermediate_size": 448,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
    "pad_token_id": 0,
}
LLAMA = {**BASE, "model_type": "llama", "architectures": ["LlamaForCausalLM"]}
TOWER = {"hidden_size": 40, "intermediate_size": 88, "num_hidden_layers": 1, "num_attention_heads": 2}
FLUX = {
    "_class_name": "FluxTransformer2DModel",
    "_diffusers_version": "0.33.0",
    "attention_head_dim": 64,
    "num_attention_heads": 2,
    "axes_dims_rope": [8, 28, 28],
    "num_layers": 2,
    "num_single_layers": 3,
}


def layers(config, **options):
    """Calls by name and problem, without the usual type and transposes."""
    calls = Counter()
    for each in model(config, **options).layers:
        work = str(each.work.problem) if hasattr(each.work, "problem") else each.work.kind
        calls[f"{each.name} {work.removeprefix('bf16 TN ')}"] += each.work.calls
    return dict(calls)


def notes(config, **options):
    return " ".join(model(config, **options).notes)
