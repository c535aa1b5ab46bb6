"""Models as Transformers and Diffusers build them, and the built-in reader beside those."""

import json
import re
import socket
from collections import Counter

import pytest
from fastapi.testclient import TestClient

from gemmtune.cache import Database
from gemmtune.formats.readers import TooLarge, Unreadable, read_workload
from gemmtune.formats.readers.models import library
from gemmtune.formats.readers.models.choice import READER_VARIABLE
from gemmtune.formats.readers.models.families import FAMILIES
from gemmtune.model import Demand
from gemmtune.service import heavy_child
from gemmtune.service.app import create_app
from gemmtune.service.settings import ServiceSettings
from tests.formats.test_model_configs import model
from tests.models.configs import BASE, FLUX, LLAMA, TOWER, layers, notes

pytestmark = pytest.mark.usefixtures("with_library")

MHA = {"num_key_value_heads": None}
GPT = {**MHA, "intermediate_size": None}
EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 3}
QWEN_MOE = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 80}
SHARED = {**QWEN_MOE, "shared_expert_intermediate_size": 112}
ROUTED = {"n_routed_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 80}
LATENT = {"kv_lora_rank": 56, "qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 12}
GEMMA4 = {"layer_types": ["sliding_attention", "full_attention"] * 2}
# What a family's config must have beside BASE, or must not have.
NEEDED = {
    **dict.fromkeys(("bloom", "falcon", "gpt2", "gptj"), GPT),
    **dict.fromkeys(("gpt_oss", "mixtral"), EXPERTS),
    **dict.fromkeys(("qwen3_moe", "qwen3_vl_moe_text"), QWEN_MOE),
    **dict.fromkeys(("qwen2_moe", "qwen3_next", "qwen3_5_moe_text"), SHARED),
    "deepseek_v3": {**ROUTED, **LATENT, "num_key_value_heads": 8},
    "gemma4_text": GEMMA4,
    "glm4_moe": ROUTED,
    "gpt_neox": MHA,
    "jamba": {"num_experts": 6, "num_experts_per_tok": 3, "num_hidden_layers": 6},
    "llama4_text": {**EXPERTS, "intermediate_size_mlp": 576},
    "nemotron_h": {"hybrid_override_pattern": "ME*-"},
}
BIASED = {"attention_bias": True, "mlp_bias": True}
VARIANTS = [
    ("llama", {**BIASED, "head_dim": 40}),
    ("llama", {"intermediate_size": None, "vocab_size": None, **MHA}),
    ("mistral", {**BIASED, "intermediate_size": None, **MHA}),
    ("gemma3_text", {"attention_bias": True, "vocab_size": None, "num_attention_heads": None, **MHA}),
    ("glm4_moe", {**BIASED, "first_k_dense_replace": 2, "n_shared_experts": 2, "head_dim": 40}),
    ("deepseek_v3", {**BIASED, "q_lora_rank": 72, "first_k_dense_replace": 1}),
    ("falcon", {"new_decoder_architecture": True, "num_kv_heads": 4, "bias": True}),
    ("qwen3_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [3]}),
    ("llama4_text", {"interleave_moe_layer_step": 2}),
    ("starcoder2", {"use_bias": False}),
    ("jamba", {"attn_layer_period": 3, "attn_layer_offset": 1, "expert_layer_offset": 0}),
    ("nemotron_h", {**ROUTED, "moe_latent_size": 48, "moe_shared_expert_intermediate_size": 112}),
    ("gemma4_text", {"global_head_dim": 96, "num_global_key_value_heads": 1, "attention_k_eq_v": True}),
    ("gemma4_text", {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}),
    ("gemma4_text", {"per_layer_config": {"1": {"head_dim": 96}, "3": {"head_dim": 96}}}),
    ("gemma4_text", {**QWEN_MOE, "enable_moe_block": True, "top_k_experts": 3}),
]
# The families that exist only within a multimodal model.
WRAPPED = {
    "qwen2_vl_text": "qwen2_vl",
    "qwen2_5_vl_text": "qwen2_5_vl",
    "qwen3_vl_text": "qwen3_vl",
    "qwen3_vl_moe_text": "qwen3_vl_moe",
}
MIXER = re.compile(r"mamba\.|linear_attn\.|mixer\.(in|out)_proj")


def config_of(family, changes=()):
    config = {**BASE, "model_type": family, **NEEDED.get(family, {}), **dict(changes)}
    config = {key: value for key, value in config.items() if value is not None}
    if family in WRAPPED:
        return {"model_type": WRAPPED[family], "text_config": config, "vision_config": {"depth": 1}}
    return config


def both_ways(config):
    """The calls by problem as an engine runs them on two GPUs, and as Transformers does on one."""
    found = []
    for options in ({"tp": 2}, {"fused": False}):
        workload = model(config, tokens=5, **options)
        assert not re.search("guessed|built-in reader", " ".join(workload.notes))
        calls = Counter()
        for each in workload.layers:
            if not MIXER.match(each.name):
                calls[str(each.work.problem), each.work.problem.n] += each.work.calls
        found.append(dict(calls))
    return found


@pytest.mark.parametrize(("family", "changes"), [*((family, {}) for family in FAMILIES), *VARIANTS])
def test_the_builtin_reader_agrees_with_transformers_on_each_family_that_it_claims(
    family, changes, monkeypatch
):
    config = config_of(family, changes)
    real = both_ways(config)
    monkeypatch.setenv(READER_VARIABLE, "builtin")
    assert both_ways(config) == real


def test_like_layers_of_all_blocks_share_a_short_name():
    assert layers(LLAMA) == {
        "self_attn.qkv_proj 288x1x192": 4,
        "self_attn.o_proj 192x1x192": 4,
        "mlp.gate_up_proj 896x1x192": 4,
        "mlp.down_proj 192x1x448": 4,
        "lm_head 1024x1x192": 1,
    }


def test_a_mixers_projections_are_listed_and_their_split_is_doubted():
    config = config_of("jamba", {"mamba_expand": 3})
    assert layers(config, tp=2)["mamba.in_proj 576x1x192"] == 5
    assert "5 of its layers have a state-space" in notes(config)
    assert "may split these otherwise: mamba.in_proj" in notes(config, tp=2)


def test_cross_attention_keeps_its_queries_apart():
    config = {"model_type": "t5", "d_model": 64, "d_kv": 24, "num_heads": 4, "num_layers": 2}
    found = layers({**config, "num_decoder_layers": 3}, tp=2)
    assert found["encoder.SelfAttention.qkv_proj 144x1x64"] == 2
    assert found["decoder.EncDecAttention.q 48x1x64"] == found["decoder.EncDecAttention.kv_proj 96x1x64"] == 3
    assert "run at the input's length" in notes(config)


def test_experts_that_are_modules_of_their_own_are_grouped():
    config = {"model_type": "switch_transformers", "d_model": 64, "d_ff": 96, "num_experts": 5}
    config |= {"num_layers": 2, "num_sparse_encoder_layers": 1, "num_decoder_layers": 3}
    assert layers(config)["encoder.mlp.experts.wi 96x1x64 groups=5"] == 1


def test_a_shared_block_counts_each_time_that_it_runs():
    config = {**BASE, "model_type": "albert", "num_hidden_layers": 6, "num_hidden_groups": 2}
    assert layers(config)["ffn 448x1x192 bias"] == 6


def test_a_masked_models_head_sees_all_tokens_and_a_pooler_one():
    config = {**BASE, "model_type": "bert", "architectures": ["BertForPreTraining"]}
    found = layers(config, tokens=2000)
    assert {"cls.predictions.decoder 1024x2000x192 bias", "pooler.dense 192x1x192 bias"} <= found.keys()


def test_a_multimodal_model_is_its_language_model():
    tower = {**TOWER, "model_type": "clip_vision_model"}
    config = {"model_type": "llava", "text_config": LLAMA, "vision_config": tower}
    assert layers(config) == layers(LLAMA)
    assert "not its vision_tower, multi_modal_projector" in notes(config)


def test_a_known_language_model_is_found_within_an_unknown_family():
    config = {"model_type": "unheard_of", "llm_config": LLAMA}
    assert layers(config) == layers(LLAMA)
    assert "only its language model is listed" in notes(config)


def test_a_family_that_the_library_lacks_is_guessed():
    assert re.search("lacks the family .* layers are guessed", notes({**BASE, "model_type": "unheard_of"}))


def test_a_model_with_no_blocks_is_refused():
    with pytest.raises(Unreadable, match="no blocks"):
        model({**LLAMA, "num_hidden_layers": 0})


def test_a_class_of_the_library_is_enough():
    assert model({**LLAMA, "model_type": "rebranded"}) == model(LLAMA)


def test_a_size_that_the_library_ignores_is_not_replaced_by_its_default():
    config = {"model_type": "phi", "n_embd": 192, "n_head": 8, "n_layer": 3, "vocab_size": 1000}
    assert layers(config)["self_attn.qkv_proj 576x1x192 bias"] == 3
    assert re.search("ignores its n_embd.* layers are guessed", notes(config))


def test_a_class_that_the_library_respelled_is_no_guess():
    assert not notes({**LLAMA, "architectures": ["LLaMAForCausalLM"]})


def test_experts_that_are_stacked_in_one_matrix_are_grouped():
    experts = {"ffn_hidden_size": 96, "moe_num_experts": 5, "moe_top_k": 2}
    config = {"model_type": "dbrx", "d_model": 64, "n_heads": 4, "n_layers": 3, "ffn_config": experts}
    found = layers(config | {"attn_config": {"rope_theta": 10_000.0}})
    assert found["ffn.experts.gate_up_proj 192x2x64 groups=5"] == 3
    assert found["ffn.experts.w2 64x2x96 groups=5"] == 3


def test_the_cross_attention_of_a_lone_decoder_is_mentioned():
    assert "runs only with another input" in notes({"model_type": "trocr", "decoder_layers": 1})


def test_the_weights_that_score_keys_are_not_quantised():
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    config = config_of("deepseek_v3", {"model_type": "deepseek_v32", "quantization_config": settings})
    assert layers(config)["self_attn.indexer.weights_proj 64x1x192"] == 4


def test_granites_shared_mlp_is_split():
    config = {**BASE, **EXPERTS, "model_type": "granitemoeshared", "shared_intermediate_size": 112}
    found = layers(config, tp=2)
    assert found["shared_mlp.input_linear 112x1x192"] == found["shared_mlp.output_linear 192x1x56"] == 4


def test_a_prompts_projection_among_the_time_steps_layers_sees_all_tokens():
    config = {"_class_name": "MochiTransformer3DModel", "num_layers": 1}
    assert "time_embed.caption_proj 1536x9x4096 bias" in layers(config, tokens=9)


def test_the_thinker_stands_for_a_model_that_also_speaks():
    thinker = {"model_type": "qwen2_5_omni_thinker", "text_config": BASE}
    thinker |= {"vision_config": {"depth": 1}, "audio_config": {"encoder_layers": 1}}
    config = {"model_type": "qwen2_5_omni", "architectures": ["Qwen2_5OmniModel"], "thinker_config": thinker}
    assert layers(config)["self_attn.qkv_proj 288x1x192 bias"] == 4


def test_exceptions_are_matched_against_the_real_names():
    settings = {
        "quant_method": "nvfp4",
        "ignore": ["model.layers.1.mlp.fc2", r"re:.*layers\.[0-9]+\.mlp.fc1"],
    }
    found = layers(config_of("phi", {"quantization_config": settings}))
    assert (found["mlp.fc1 448x1x192 bias"], found["mlp.fc2 192x1x448 bias"]) == (4, 1)
    assert found["mlp.fc2 NVFP4 products"] == 3


def test_a_diffusion_model_runs_its_modulation_once_a_sample():
    found = layers(FLUX, tokens=4096)
    assert found["transformer_blocks.attn.qkv_proj 384x4096x128 bias"] == 2
    assert found["single_transformer_blocks.proj_out 128x4096x640 bias"] == 3
    assert found["transformer_blocks.norm1.linear 768x1x128 bias"] == 2


def test_a_pipelines_folder_stands_for_its_denoiser(tmp_path):
    index = {"_class_name": "FluxPipeline", "vae": ["diffusers", "AutoencoderKL"], "transformer": ["a", "b"]}
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    (tmp_path / "transformer").mkdir()
    (tmp_path / "transformer" / "config.json").write_text(json.dumps(FLUX))
    workload = read_workload(tmp_path)
    assert workload.demands == model(FLUX).demands
    assert "not vae" in workload.notes[0]


@pytest.mark.parametrize("name", ["DDIMScheduler", "AutoModel", "ModelMixin", "__class__"])
def test_only_a_model_of_diffusers_is_built(name):
    with pytest.raises(Unreadable, match=f"Diffusers .* has no model '{name}'"):
        model({**FLUX, "_class_name": name})


def test_a_models_own_code_is_not_run(tmp_path, capfd):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"architectures": ["OwnModel"], "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    own |= {"_name_or_path": str(tmp_path), "trust_remote_code": True, "attn_implementation": "own/kernel"}
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | own))
    assert "has no OwnModel; they are those of LlamaForCausalLM" in read_workload(tmp_path).notes[0]
    assert not (tmp_path / "ran").exists()
    assert capfd.readouterr() == ("", "")


def test_a_backbone_is_loaded_neither_from_the_hub_nor_by_timm(monkeypatch, tmp_path):
    (tmp_path / "timm.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w'); __version__ = '1.0.30'")
    (tmp_path / "torchvision.py").write_text("__version__ = '0.28.0'")  # or else timm counts as absent
    monkeypatch.syspath_prepend(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as hub:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.getsockname()[1]}")
        library._builder.close()
        with pytest.raises(Unreadable, match=r"Transformers .* cannot build it .*Offline"):
            model({"model_type": "upernet", "backbone": "some/backbone", "use_timm_backbone": False})
        hub.setblocking(False)
        with pytest.raises(BlockingIOError):
            hub.accept()
    with pytest.raises(Unreadable, match="needs timm, which gemmtune does not load"):
        model({"model_type": "timm_wrapper", "architecture": f"local-dir:{tmp_path}"})
    library._builder.close()
    assert not (tmp_path / "ran").exists()


def upload(tmp_path, config, query="", **settings):
    heavy_child._close_idle()  # those of other tests have the built-in reader in their environment
    with Database(tmp_path / "results.db") as database:
        app = create_app(database, ServiceSettings(**settings))
        with TestClient(app, base_url="http://localhost") as http:
            return http.post(f"/v1/shapes?{query}", content=json.dumps(config))


def test_the_service_reads_an_upload_as_the_command_line_does(tmp_path):
    shapes = upload(tmp_path, FLUX, "tp=1,2&tokens=64").json()
    assert tuple(map(Demand.model_validate, shapes["demands"])) == model(FLUX, tp="1,2", tokens=64).demands


def test_the_services_limit_on_memory_counts_the_build(tmp_path):
    answer = upload(tmp_path, LLAMA, max_work_bytes=200 << 20)
    assert (answer.status_code, "200 MiB of memory" in answer.text) == (413, True)


@pytest.mark.parametrize(("limit", "why"), [("MAX_BUILD_BYTES", "needs more"), ("MAX_BUILD_S", "longer")])
def test_a_build_is_stopped_at_its_limits(monkeypatch, limit, why):
    monkeypatch.setattr(library, limit, 0)
    with pytest.raises(TooLarge, match=why):
        model({**LLAMA, "num_hidden_layers": 10_000})
