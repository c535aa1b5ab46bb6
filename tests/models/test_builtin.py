"""Without the extra: what the built-in reader warns of or refuses, and the options for all models."""

import json
import subprocess
import sys

import pytest

from gemmtune.cli.options.workload import InputOptions, ProblemOptions, WorkloadOptions
from gemmtune.formats.readers import ReadOptions, TooLarge, Unreadable
from gemmtune.formats.readers.models import library
from gemmtune.formats.readers.models.choice import READER_VARIABLE
from tests.formats.samples import read
from tests.formats.test_model_configs import model
from tests.models.configs import BASE, FLUX, LLAMA, layers, notes

UNKNOWN = {**BASE, "model_type": "unheard_of", "hidden_act": "silu"}


@pytest.fixture(autouse=True)
def _without_the_extra(monkeypatch):
    monkeypatch.delenv(READER_VARIABLE)
    monkeypatch.setattr(library, "is_installed", lambda package: False)


@pytest.mark.parametrize(
    ("config", "why"),
    [
        (UNKNOWN, "does not know the family 'unheard_of'"),
        (BASE, "it has no model_type"),
        ({**BASE, "model_type": "qwen3", "num_key_value_heads": None}, "defaults (kv heads)"),
        ({**LLAMA, "num_experts": 4}, "experts or latent attention"),
        ({**LLAMA, "architectures": ["LlamaForCausalLMEagle3"]}, "class 'LlamaForCausalLMEagle3'"),
    ],
)
def test_a_guess_is_announced_with_its_cause(config, why):
    warning = model(config).notes[0]
    assert all(words in warning for words in ("layers are guessed", why, "`models` extra"))


@pytest.mark.parametrize(
    ("config", "why"),
    [
        (FLUX, "no model of Diffusers; install gemmtune with its `models` extra"),
        ({"_class_name": "FluxPipeline", "_diffusers_version": "1"}, "give its folder"),
        ({"model_type": "resnet"}, "it states no hidden size"),
        ({**UNKNOWN, "block_configs": [{}]}, "`block_configs`"),
        ({**UNKNOWN, "q_lora_rank": 16}, "`q_lora_rank`"),
        ({**UNKNOWN, "hybrid_override_pattern": "M*?"}, "unknown letter '\\?'"),
        ({**UNKNOWN, "intermediate_size": [64, 96]}, "intermediate_size"),
    ],
)
def test_a_design_that_cannot_be_guessed_is_refused(config, why):
    with pytest.raises(Unreadable, match=why):
        model(config)


@pytest.mark.parametrize("key", ["num_hidden_layers", "n_routed_experts"])
def test_a_million_layers_or_experts_are_refused_before_any_reader_starts(key):
    with pytest.raises(TooLarge, match="it has more than"):
        model({"model_type": "llava", "text_config": {**LLAMA, key: 1_000_000}})


def test_a_null_rank_is_not_replaced_by_the_familys_default():
    config = {**BASE, "model_type": "deepseek_v3", "kv_lora_rank": 56, "qk_nope_head_dim": 16}
    assert "self_attn.q_proj 128x1x192" in layers({**config, "q_lora_rank": None})
    assert "self_attn.q_b_proj 128x1x1536" in layers(config)


def test_layers_are_joined_only_if_they_are_quantised_alike():
    found = layers({**LLAMA, "quantization_config": {"quant_method": "nvfp4", "ignore": ["re:.*[kv]_proj"]}})
    assert found["self_attn.kv_proj 96x1x192"] == found["self_attn.q_proj NVFP4 products"] == 4


@pytest.mark.parametrize(
    ("options", "tokens", "note"),
    [
        ({}, [64, 512], "no more than 512 tokens"),
        ({"fused": False}, [64, 8192], "at all tokens"),
        ({"head_tokens": "all"}, [64, 8192], None),
        ({"head_tokens": "8", "fused": False}, [8, 8], None),
    ],
)
def test_the_head_sees_one_token_a_sequence_unless_all_are_asked_for(options, tokens, note):
    workload = model(LLAMA, tokens="64,8192", **options)
    assert [each.work.problem.n for each in workload.layers if each.name == "lm_head"] == tokens
    assert [note in each for each in workload.notes] == [True] * bool(note)


def test_options_that_change_nothing_are_mentioned():
    assert "--trans is not used" in notes(LLAMA, trans="NN")
    assert "--head-tokens is not used" in notes({**LLAMA, "architectures": ["LlamaModel"]}, head_tokens=4)
    assert "--head-tokens is not used" in read("8x8x8", head_tokens=4).notes[0]


def test_several_tensor_parallel_sizes_give_the_problems_of_each():
    assert model(LLAMA, tp="4,1").demands == model(LLAMA).demands + model(LLAMA, tp=4).demands
    assert layers(LLAMA, tp="4,1")["mlp.down_proj (tp 4) 192x1x112"] == 4
    assert [ReadOptions(tp=given).tp for given in (2, "2", "8,2", [8, 2])] == [2, 2, (2, 8), (2, 8)]


@pytest.mark.parametrize(("option", "value"), [("--tp", "1,0"), ("--tp", "two"), ("--head-tokens", "most")])
def test_a_bad_count_is_refused_under_its_options_name(cli, option, value):
    assert f"{option}: " in cli("shapes", "8x8x8", option, value, status=2).stderr


def test_layers_follow_the_problem_options(tmp_path):
    settings = {"quant_method": "nvfp4", "ignore": ["self_attn"]}
    (path := tmp_path / "config.json").write_text(json.dumps({**LLAMA, "quantization_config": settings}))
    options = WorkloadOptions(InputOptions([str(path)]), ProblemOptions(batch=3, epilogue="relu"))
    workload = options.read_in_order(None)
    works = [each.work for each in workload.layers]
    assert tuple(work for work in works if hasattr(work, "problem")) == workload.demands
    assert sum(work.flops for work in works if hasattr(work, "kind")) == workload.untunable[0].flops


def test_reading_imports_none_of_the_extra():
    program = (
        "import sys; from gemmtune.formats.readers import read_workload; read_workload('8x8x8'); "
        "assert sys.modules.keys().isdisjoint(['torch', 'transformers', 'diffusers', 'huggingface_hub'])"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_sizes_that_are_repeated_for_each_block_are_taken_once():
    once = {"num_experts": 6, "moe_topk": 3, "moe_intermediate_size": 80, "num_shared_expert": 1}
    found = layers(UNKNOWN | {key: [value] * 4 for key, value in once.items()})
    assert found == layers(UNKNOWN | once)
    assert found["mlp.shared_experts.down_proj 192x1x80"] == 4


def test_mixers_that_are_left_out_are_said_to_be_in_no_share():
    config = {**BASE, "model_type": "nemotron_h", "hybrid_override_pattern": "M*M-"}
    assert "is in no share of the FLOPs; install gemmtune with its `models` extra" in notes(config)


@pytest.mark.parametrize(
    ("base", "others"),
    [
        ({}, "mlp.down_proj 192x1x448"),
        (
            {"quant_method": "fp8", "weight_block_size": [128, 128]},
            "mlp.down_proj f8e4m3 TN 192x1x448 scales=block2d,block",
        ),
    ],
)
def test_a_checkpoint_of_mixed_precision_gives_each_named_layer_its_own_type(base, others):
    named = {"model.layers.0.self_attn.o_proj": "FP8", "model.layers.1.mlp.down_proj": "NVFP4"}
    quantised = {path: {"quant_algo": name} for path, name in (named | {"lm_head": "NVFP4"}).items()}
    settings = {**base, "quant_algo": "MIXED_PRECISION", "quantized_layers": quantised}
    found = layers({**LLAMA, "quantization_config": settings})
    assert found["self_attn.o_proj f8e4m3 TN 192x1x192"] == found["mlp.down_proj NVFP4 products"] == 1
    assert (found[others], found["lm_head NVFP4 products"]) == (3, 1)
