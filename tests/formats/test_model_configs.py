import json

import pytest

from gemmtune.formats.readers import Unreadable, read_workload
from tests.factories import MI300X
from tests.formats.samples import counts, read

DENSE = {
    "model_type": "llama",
    "hidden_act": "silu",
    "hidden_size": 256,
    "intermediate_size": 704,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "num_hidden_layers": 4,
    "vocab_size": 1000,
    "torch_dtype": "float16",
}
MOE = {
    **DENSE,
    "model_type": "glm4_moe",
    "n_routed_experts": 16,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 48,
    "first_k_dense_replace": 0,
    "n_shared_experts": 0,
}
MLA = {**DENSE, "kv_lora_rank": 40, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 12}


def model(config, **options):
    return read(json.dumps(config, indent=2), **options)


def sizes(config, **options):
    return {(d.problem.m, d.problem.k): d.calls for d in model(config, **options).demands}


def types(config, **options):
    return {(d.problem.m, d.problem.a_type): d.calls for d in model(config, **options).demands}


def test_a_dense_model_is_fused_as_serving_engines_do():
    assert counts(model(DENSE)) == {
        "f16 TN 384x1x256": 4,
        "f16 TN 256x1x256": 4,
        "f16 TN 1408x1x256": 4,
        "f16 TN 256x1x704": 4,
        "f16 TN 1024x1x256": 1,
    }


def test_unfused_layers_are_those_of_transformers():
    expected = {(256, 256): 8, (64, 256): 8, (704, 256): 8, (256, 704): 4, (1000, 256): 1}
    assert sizes(DENSE, fused=False) == expected


def test_tensor_parallelism_splits_layers_and_replicates_scarce_kv_heads():
    expected = {(4 * 48, 256): 4, (256, 96): 4, (352, 256): 4, (256, 176): 4, (256, 256): 1}
    assert sizes({**DENSE, "head_dim": 48}, tp=4) == expected


@pytest.mark.parametrize(("tp", "why"), [(16, "8 attention heads"), (3, "2 key-value heads")])
def test_a_split_that_does_not_divide_is_refused(tp, why):
    with pytest.raises(Unreadable, match=f"--tp {tp} .*{why}"):
        model(DENSE, tp=tp)


def test_the_router_and_shared_experts_see_all_tokens():
    found = counts(model({**MOE, "first_k_dense_replace": 1, "n_shared_experts": 3}, tokens="1,64"))
    assert found["f16 TN 1408x64x256"] == 1
    assert found["f16 TN 16x64x256"] == found["f16 TN 288x64x256"] == 3


def test_a_model_with_only_experts_has_no_dense_mlp():
    assert (1408, 256) not in sizes(MOE)


@pytest.mark.parametrize(
    ("q_rank", "fused", "first"),
    [
        (72, True, [(120, 256), (96, 72)]),
        (72, False, [(72, 256), (48, 256), (96, 72)]),
        (None, True, [(48, 256), (96, 256)]),
    ],
)
def test_latent_attention_splits_only_its_per_head_layers(q_rank, fused, first):
    expected = [*first, (112, 40), (256, 48)]
    assert list(sizes({**MLA, "q_lora_rank": q_rank}, tp=2, fused=fused))[: len(expected)] == expected


def test_a_nested_language_model_takes_its_type_from_outside_and_the_tower_is_mentioned():
    inner = {**DENSE, "torch_dtype": None}
    workload = model({"model_type": "vl", "dtype": "float16", "text_config": inner, "vision_config": {}})
    assert workload.demands == model(DENSE).demands
    assert "vision_config" in workload.notes[0]


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "gpt2", "n_embd": 64, "n_head": 4, "n_layer": 2, "n_inner": None},
        {"model_type": "distilbert", "dim": 64, "n_heads": 4, "n_layers": 2, "hidden_dim": 256},
        {"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2, "hidden_act": "gelu"},
    ],
)
def test_older_designs_have_biases_and_no_gate(config):
    expected = {f"bf16 TN {m}x1x{k} bias": 2 for m, k in ((192, 64), (64, 64), (256, 64), (64, 256))}
    assert counts(model(config)) == expected


def test_qwen2_has_a_bias_on_qkv_alone():
    biased = [d.problem.m for d in model({**DENSE, "model_type": "qwen2"}).demands if d.problem.has_bias]
    assert biased == [384]


def test_gptj_has_biases_everywhere_but_in_attention():
    config = {"model_type": "gptj", "n_embd": 64, "n_head": 4, "vocab_size": 128}
    assert [d.problem.has_bias for d in model(config).demands] == [False, False, True, True, True]


def test_gemma_is_gated_although_it_uses_gelu():
    assert (1408, 256) in sizes({**DENSE, "model_type": "gemma2", "hidden_act": "gelu_pytorch_tanh"})


def test_layers_without_attention_are_not_counted_as_attention():
    assert sizes({**DENSE, "layer_types": ["linear_attention"] * 3 + ["full_attention"]})[384, 256] == 1


def test_fp8_leaves_out_the_head_and_the_checkpoints_exceptions():
    ignored = ["model.layers.*.self_attn", "model.layers.0.mlp.gate_proj", "model.layers.0.mlp.up_proj"]
    found = types(
        {**DENSE, "quantization_config": {"quant_method": "fp8", "ignored_layers": ignored}}, target=MI300X
    )
    assert found[384, "f16"] == 4
    assert (found[1408, "f8e4m3fnuz"], found[1408, "f16"]) == (3, 1)
    assert found[1024, "f16"] == 1


@pytest.mark.parametrize(
    ("kind", "problem"),
    [("float", "f8e4m3,f8e4m3,f16,f16 TN 384x1x256 scales=row,row"), ("int", "i8 TN 384x1x256")],
)
def test_compressed_tensors_give_their_type_and_scales(kind, problem):
    scheme = {"num_bits": 8, "type": kind, "strategy": "channel"}
    groups = {"group_0": {"weights": scheme, "input_activations": scheme}}
    quantization = {"quant_method": "compressed-tensors", "config_groups": groups}
    assert problem in counts(model({**DENSE, "quantization_config": quantization}))


@pytest.mark.parametrize(
    "options", [{"dtype": "f32"}, {"target": {**dict(MI300X), "id": "", "backend": "cpu"}}]
)
def test_the_option_and_the_cpu_overrule_a_configs_type(options):
    assert {dtype for _, dtype in types(DENSE, **options)} == {"f32"}


def test_a_missing_size_is_named():
    with pytest.raises(Unreadable, match="num_attention_heads: Field required"):
        model({"model_type": "unheard_of", "hidden_size": 64})


def test_a_models_folder_stands_for_its_config(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(DENSE))
    assert read_workload(tmp_path).demands == model(DENSE).demands
