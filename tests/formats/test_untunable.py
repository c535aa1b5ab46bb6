"""What no problem describes is counted with its share, and never read as another problem."""

import json

import pytest

from gemmtune.formats.readers import ReadOptions, Unreadable, read_workload
from gemmtune.model.coverage import BLOCK_SCALES, GROUPED, GROUPED_INT8, QUANTISED_WEIGHTS, SPARSE
from gemmtune.units import share
from tests.formats.samples import LAYER, LOGGED, PROFILED, TUNED, counts, read, traced
from tests.formats.test_model_configs import DENSE, MOE, model

LAYER_FLOPS = 2 * 96 * 8 * 64
HEAD = {"f16 TN 1024x1x256": 1}
# Of one token, in DENSE's four blocks.
ATTENTION_FLOPS, MLP_FLOPS = 4 * 2 * 256 * (384 + 256), 4 * 2 * 256 * 3 * 704
BLOCK_LOGGED = LOGGED.replace("--scaleA 0", "--scaleA 3")
BLOCK_PROFILED = PROFILED.replace("scaleA: 0", "scaleA: 3")


def left_out(workload):
    return {each.kind: (each.calls, each.flops) for each in workload.untunable}


def quantised(settings, config=DENSE, **options):
    return model({**config, "quantization_config": settings}, **options)


def compressed(*groups):
    named = {f"group_{i}": {"weights": w, "input_activations": x} for i, (w, x) in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "config_groups": named}


def quark(weight, inputs):
    return {"quant_method": "quark", "global_quant_config": {"weight": weight, "input_tensors": inputs}}


def floats(bits, strategy, group_size=None):
    return {"num_bits": bits, "type": "float", "strategy": strategy, "group_size": group_size}


INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128}
BLOCKS = {**floats(8, "block"), "block_structure": [128, 128]}
QUARK_FP8 = {"dtype": "fp8_e4m3", "qscheme": "per_tensor"}
QUARK_MXFP4 = {"dtype": "fp4", "qscheme": "per_group", "group_size": 32}


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"quant_method": "fp8", "weight_block_size": [64, 64]}, BLOCK_SCALES),
        (
            {"quant_method": "fp8", "weight_block_size": [128, 128], "activation_scheme": "static"},
            BLOCK_SCALES,
        ),
        ({"quant_method": "w8a8_int8", "weight_block_size": [128, 128]}, BLOCK_SCALES),
        ({"quant_method": "mxfp8", "weight_block_size": [1, 32]}, "MXFP8 products"),
        ({"quant_method": "w4afp8", "weight_block_size": [128, 128]}, f"{QUANTISED_WEIGHTS} (w4afp8)"),
        (compressed((BLOCKS, floats(8, "token"))), BLOCK_SCALES),
        (compressed((BLOCKS, floats(8, "group", 64))), BLOCK_SCALES),
        (compressed((BLOCKS, None)), QUANTISED_WEIGHTS),
        (compressed((floats(8, "block"), floats(8, "group", 128))), BLOCK_SCALES),
        ({"quant_method": "mxfp4"}, "MXFP4 products"),
        (quark(QUARK_MXFP4, QUARK_FP8), "MXFP4 products"),
        (compressed((floats(8, "group", 32), floats(8, "group", 32))), "MXFP8 products"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4 products"),
        (compressed((floats(4, "tensor_group", 16), floats(4, "tensor_group", 16))), "NVFP4 products"),
        (compressed((floats(8, "channel"), None)), QUANTISED_WEIGHTS),
        (compressed((INT4, floats(8, "token"))), QUANTISED_WEIGHTS),
        (quark([QUARK_FP8, {"dtype": "int4"}], QUARK_FP8), QUANTISED_WEIGHTS),
        (
            {"quant_method": "compressed-tensors", "config_groups": {"W4A16": ["Linear"]}},
            f"{QUANTISED_WEIGHTS} (w4a16)",
        ),
        ({"quant_method": "compressed-tensors", "config_groups": {"group_0": 4}}, QUANTISED_WEIGHTS),
        ({"quant_method": "compressed-tensors", "sparsity_config": {"sparsity_structure": "2:4"}}, SPARSE),
        ({"quantization": {"quant_algo": "NVFP4"}}, "NVFP4 products"),
        ({"quant_method": "awq", "bits": 4}, f"{QUANTISED_WEIGHTS} (awq)"),
        ({"quant_method": "w4afp8"}, f"{QUANTISED_WEIGHTS} (w4afp8)"),
        ({"load_in_4bit": True}, f"{QUANTISED_WEIGHTS} (bitsandbytes)"),
    ],
)
def test_a_quantised_model_keeps_only_its_head(settings, kind):
    workload = quantised(settings)
    assert counts(workload) == HEAD
    assert left_out(workload) == {kind: (16, ATTENTION_FLOPS + MLP_FLOPS)}
    assert workload.flops == model(DENSE).flops
    assert "--dtype" in workload.notes[0]


@pytest.mark.parametrize(
    ("settings", "scales"),
    [
        ({"quant_method": "fp8", "weight_block_size": None}, "scalar"),
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, "scalar"),
        ({"quant_method": "modelopt", "quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, "row"),
        ({"quant_method": "fbgemm_fp8"}, "row"),
        (quark(QUARK_FP8, QUARK_FP8), "scalar"),
        (quark({**QUARK_FP8, "qscheme": "per_channel"}, QUARK_FP8), "row"),
    ],
)
def test_plain_fp8_is_tuned(settings, scales):
    workload = quantised(settings)
    assert (workload.demands[0].problem.scale_a, workload.untunable) == (scales, ())


def test_quantising_only_the_cache_changes_no_layer():
    assert quantised({**compressed(), "kv_cache_scheme": floats(8, "tensor")}) == model(DENSE)


def test_modelopt_can_quantise_only_the_cache():
    assert quantised({"quant_method": "modelopt", "quant_algo": None, "kv_cache_quant_algo": "FP8"}) == model(
        DENSE
    )


@pytest.mark.parametrize("key", ["compression_config", "quantization"])
def test_other_tools_keys_are_read(key):
    assert counts(model({**DENSE, key: {"bits": 4}})) == HEAD


def test_each_group_holds_for_its_own_layers():
    settings = compressed((floats(8, "tensor"), floats(8, "tensor")), (INT4, None))
    settings["config_groups"]["group_0"]["targets"] = [r"re:.*self_attn\.(q|k|v)_proj$"]
    settings["config_groups"]["group_1"]["targets"] = ["re:.*mlp.*"]
    workload = quantised(settings)
    assert counts(workload) == {"f8e4m3,f8e4m3,f16,f16 TN 384x1x256": 4, "f16 TN 256x1x256": 4, **HEAD}
    assert left_out(workload) == {QUANTISED_WEIGHTS: (8, MLP_FLOPS)}


def test_quarks_layers_overrule_its_global_scheme():
    layers = {"*mlp*": {"weight": QUARK_MXFP4, "input_tensors": QUARK_MXFP4}}
    workload = quantised({**quark(QUARK_FP8, QUARK_FP8), "layer_quant_config": layers})
    assert left_out(workload) == {"MXFP4 products": (8, MLP_FLOPS)}
    assert workload.demands[0].problem.a_type == "f8e4m3"


@pytest.mark.parametrize(
    ("pattern", "blocks"),
    [
        ("model.layers.4*", 0),
        (r"re:model\.layers\.(0|1)\.mlp.*", 2),
        (r"re:model\.layers\.[1-5]\.mlp.*", 3),
        (r"re:.*mlp\.(gate|up|gate_up|down)_proj.*", 4),
        ("(a|b)" * 40, 0),
    ],
)
def test_an_exception_holds_for_the_blocks_that_it_names(pattern, blocks):
    workload = quantised({"quant_method": "nvfp4", "ignore": [pattern]})
    assert counts(workload).get("f16 TN 256x1x704", 0) == blocks


def test_a_checkpoints_exceptions_are_tuned():
    workload = quantised({"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]})
    assert counts(workload) == {"f16 TN 384x1x256": 4, "f16 TN 256x1x256": 4, **HEAD}
    assert left_out(workload) == {"MXFP4 products": (8, MLP_FLOPS)}


def test_a_type_that_is_asked_for_replaces_the_quantisation_with_a_warning():
    workload = quantised({"quant_method": "awq"}, dtype="f16")
    assert (workload.demands, workload.untunable) == (model(DENSE).demands, ())
    assert "only if it runs in f16" in workload.notes[0]


@pytest.mark.parametrize(
    ("settings", "more", "kind"),
    [
        ({"quant_method": "mxfp4", "modules_to_not_convert": ["self_attn"]}, {}, "MXFP4 products"),
        ({"quant_method": "fp8", "expert_dtype": "fp4"}, {}, "MXFP4 products"),
        ({"quant_method": "fp8"}, {"expert_dtype": "fp4"}, "MXFP4 products"),
        ({"config_groups": {"NVFP4": ["re:.*block_sparse_moe.experts.*"]}}, {}, "NVFP4 products"),
        ({"quant_method": "w8a8_int8"}, {}, GROUPED_INT8),
    ],
)
def test_quantised_experts_count_every_token_once_for_each_of_its_experts(settings, more, kind):
    workload = quantised(settings, MOE | more, tokens="1,64", tp=2)
    assert left_out(workload) == {kind: (2 * 4 * 2, 4 * 2 * (3 * 24 * 256) * 65 * 2)}
    assert not any(demand.problem.groups for demand in workload.demands)


def test_an_exception_for_a_dense_block_frees_no_experts():
    settings = {"quant_method": "nvfp4", "ignore": ["model.layers.0*"]}
    workload = quantised(settings, {**MOE, "first_k_dense_replace": 1})
    assert counts(workload)["f16 TN 256x1x704"] == 1
    assert not any(demand.problem.groups for demand in workload.demands)


def test_a_model_with_nothing_to_tune_says_why():
    with pytest.raises(Unreadable, match=r"--dtype .*\(gptq\): 16 calls, 100% of the FLOPs\.$"):
        quantised({"quant_method": "gptq"}, {**DENSE, "architectures": ["LlamaModel"]})


@pytest.mark.parametrize(
    ("lines", "calls"),
    [
        ([BLOCK_LOGGED] * 3, 3),
        ([f"     40 {BLOCK_LOGGED}"], 40),
        ([BLOCK_PROFILED], 5),
        ([traced(compute="transa=OP_T epilogue=EPILOGUE_GELU_AUX"), f"{LOGGED} --use_e"], 1),
        (["rocblas-bench -f gemm_ex3 -m 96 -n 8 -k 64"], 1),
        ([BLOCK_PROFILED, *[BLOCK_LOGGED] * 5], 5),
        ([traced(compute="transa=OP_T aScalePointer=0x7f00 aScaleMode=VEC32_UE8M0")] * 2, 2),
        ([BLOCK_PROFILED.replace("scaleA: 3", "scaleA: Block")], 5),
        ([traced(compute="transa=OP_T pointerMode=ALPHA_DEVICE_VECTOR_BETA_HOST")], 1),
        ([TUNED.replace("BFloat16", "c10::complex<float>")], 1),
        (["m,n,k,batch,scale_a,calls", "96,4,64,2,block,7"], 7),
        (["M,N,K,bpreshuffle", "8,96,64,True"], 1),
        ([json.dumps({"m": 96, "n": 8, "k": 64, "use_e": True, "calls": 2})], 2),
        ([json.dumps({"untunable": "sparse products", "flops": LAYER_FLOPS, "calls": 3})], 3),
    ],
)
def test_a_refused_line_counts_with_its_calls_and_sizes(lines, calls):
    assert list(left_out(read("1x1x1", *lines)).values()) == [(calls, calls * LAYER_FLOPS)]


def test_a_trace_that_hides_the_scales_of_a_logged_call_is_not_tuned_in_its_place():
    assert list(counts(read("1x1x1", traced(), BLOCK_LOGGED))) == ["bf16 NN 1x1x1"]
    assert counts(read(*[traced(), BLOCK_LOGGED] * 9, traced(), LOGGED)) == {LAYER: 1}


def test_other_routines_are_no_part_of_the_workload():
    assert read(LOGGED, "rocblas-bench -f gemv -m 8 -n 8").untunable == ()


def test_calls_of_unknown_size_are_named_beside_the_share():
    workload = read(LOGGED, *[BLOCK_LOGGED] * 3, *["hipblaslt-bench --grouped_gemm -m 1 -m 2"] * 2)
    assert workload.coverage(workload.demands) == (
        "25.0% of the FLOPs that were read, not counting 2 calls of unknown size"
    )
    assert workload.report()[-2:] == [
        f"  {BLOCK_SCALES}: 3 calls, 75.0% of the FLOPs",
        f"  {GROUPED}: 2 calls, of unknown size",
    ]


def test_other_token_counts_apply_to_what_is_left_out_too():
    recorded = json.dumps({"untunable": "sparse products", "flops": 100})
    workload = read(LOGGED, BLOCK_LOGGED, recorded, tokens="1,16")
    assert list(left_out(workload).values()) == [(2, LAYER_FLOPS // 8 * 17), (2, None)]


def test_kinds_from_the_input_are_bounded_and_safe_to_print():
    lines = (json.dumps({"untunable": f"\x1b[2J{number}", "flops": 10}) for number in range(500))
    workload = read(LOGGED, *lines)
    assert len(workload.untunable) < 60
    assert workload.flops == LAYER_FLOPS + 5000
    assert all(line.isprintable() for line in workload.report())


@pytest.mark.parametrize("fields", [{"flops": -1}, {"flops": "many"}, {"calls": -1}, {"untunable": [1]}])
def test_a_damaged_line_of_a_recording_is_reported(fields):
    workload = read(LOGGED, json.dumps({"untunable": "sparse products", **fields}))
    assert (workload.untunable, workload.skipped_lines("not understood")) == ((), 1)


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("a8w8_blockscale_group32_tuned_gemm.csv", "cu_num,M,N,K\n80,8,96,64", BLOCK_SCALES),
        ("a8w8_blockscale.csv", "M,N,K,q_dtype_w\n8,96,64,torch.int8", BLOCK_SCALES),
        ("A8W8_MXFP8.csv", "M,N,K,q_dtype_w\n8,96,64,torch.float8_e4m3fn", BLOCK_SCALES),
        ("renamed.csv", "cu_num,M,N,K,w_scale_block\n80,8,96,64,1x32", BLOCK_SCALES),
        ("a4w4_blockscale.csv", "cu_num,M,N,K\n80,8,96,64", QUANTISED_WEIGHTS),
        ("model_a16w8_gemm.csv", "cu_num,M,N,K\n80,8,96,64", QUANTISED_WEIGHTS),
        ("renamed.csv", "M,N,K,kernelName\n8,96,64,a8w8_blockscale_mxscale_128", BLOCK_SCALES),
    ],
)
def test_aiters_other_kinds_are_read_only_in_a_type_that_is_asked_for(tmp_path, name, text, kind):
    (path := tmp_path / name).write_text(text)
    (each,) = read_workload(path, "1x1x1").untunable
    assert kind in each.kind
    assert each.flops == LAYER_FLOPS
    asked = read_workload(path, options=ReadOptions(dtype="bf16"))
    assert (counts(asked), asked.untunable) == ({LAYER: 1}, ())
    assert kind in asked.notes[0]


@pytest.mark.parametrize(
    ("part", "text"),
    [(0, "0%"), (1, "under 0.1%"), (2750, "2.8%"), (99_999, "over 99.9%"), (100_000, "100%")],
)
def test_a_share_is_never_rounded_to_all_or_nothing(part, text):
    assert share(part, 100_000) == text


@pytest.mark.parametrize("batch", ["1", "9"])
def test_tune_says_how_much_its_gain_covers(cli, tmp_path, batch):
    (path := tmp_path / "list.csv").write_text(
        "m,n,k,calls,scale_a\n8,8,8,1,\n8,8,16,1,\n8,8,8,9,VEC32_UE8M0\n"
    )
    assert (
        "That covers 25.0% of the FLOPs that were read."
        in cli("tune", path, "--budget", "0.05", "--batch", batch).stdout
    )
