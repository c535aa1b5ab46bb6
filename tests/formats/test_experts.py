"""Routed experts and block scales in model configs."""

import pytest

from gemmtune.formats.readers import Unreadable
from gemmtune.model import Problem
from tests.factories import MI300X
from tests.formats.samples import counts, read
from tests.formats.test_model_configs import DENSE, MOE, model
from tests.formats.test_untunable import BLOCKS, QUARK_FP8, compressed, floats, quantised, quark

BLOCK_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
WIDE_MOE = {**MOE, "moe_intermediate_size": 384, "torch_dtype": "bfloat16"}


def experts(workload):
    return {text: calls for text, calls in counts(workload).items() if "groups" in text}


@pytest.mark.parametrize("fused", [True, False])
def test_experts_have_a_row_for_each_choice_of_each_token_and_one_gate_and_up(fused):
    assert experts(model(MOE, tokens=50, fused=fused)) == {
        "f16 TN 96x65..128x256 groups=16": 4,
        "f16 TN 256x65..128x48 groups=16": 4,
    }


@pytest.mark.parametrize(("fused", "trans"), [(True, "TN"), (False, "NN")])
def test_gpt_oss_adds_its_bias_later_and_transformers_stores_it_transposed(fused, trans):
    assert f"f16 {trans} 96x2x256 groups=16" in counts(model({**MOE, "model_type": "gpt_oss"}, fused=fused))


@pytest.mark.parametrize(
    ("tp", "ep", "groups", "width", "rows"),
    [(2, 1, 16, 24, 2), (1, 4, 4, 48, 2), (2, 2, 8, 48, 1), (2, 16, 1, 48, 1), (4, 4, 4, 48, 1)],
)
def test_expert_parallelism_keeps_experts_whole_and_leaves_other_layers_to_tp(tp, ep, groups, width, rows):
    config = {**MOE, "n_shared_experts": 1}
    workload = model(config, tp=tp, ep=ep)
    expected = {f"f16 TN {m}x{rows}x{k} groups={groups}": 4 for m, k in ((2 * width, 256), (256, width))}
    assert experts(workload) == expected
    without = model(config, tp=tp)
    assert counts(workload).keys() - expected.keys() == counts(without).keys() - experts(without).keys()
    assert any("longer buffer has another key" in note for note in workload.notes) == (ep > 1)


@pytest.mark.parametrize("settings", [None, {"quant_method": "mxfp4"}])
@pytest.mark.parametrize("ep", [4, 16])
def test_a_gpu_has_the_same_work_however_the_experts_are_divided(settings, ep):
    assert (
        quantised(settings, MOE, tokens=64, tp=4, ep=ep).flops
        == quantised(settings, MOE, tokens=64, tp=4).flops
    )


@pytest.mark.parametrize(
    ("options", "why"),
    [({"ep": 3}, "--ep 3 does not divide its 16 experts"), ({"tp": 4, "ep": 2}, "multiple of --tp 4")],
)
def test_expert_parallelism_that_does_not_divide_is_refused(options, why):
    with pytest.raises(Unreadable, match=why):
        model(MOE, **options)


def test_expert_parallelism_with_no_experts_is_mentioned():
    assert "--ep is not used" in model(DENSE, ep=2).notes[0]
    assert "--ep is not used" in read("8x8x8", ep=2).notes[0]


def test_an_unknown_top_k_is_mentioned():
    assert "1 is assumed" in model({**MOE, "num_experts_per_tok": None}).notes[-1]


def test_token_counts_that_share_a_key_keep_their_flops():
    apart = [model(MOE, tokens=tokens).flops for tokens in (40, 50, 60)]
    together = model(MOE, tokens="40,50,60")
    assert (together.flops, list(experts(together).values())) == (sum(apart), [12, 12])


@pytest.mark.parametrize(
    ("settings", "scales"),
    [
        (BLOCK_FP8, ("block2d", "block")),
        ({**BLOCK_FP8, "weight_block_size": ["128", "128"]}, ("block2d", "block")),
        ({"quant_method": "modelopt", "quant_algo": "FP8_PB_WO"}, ("block2d", "block")),
        ({"config_groups": {"FP8_BLOCK": ["Linear"]}}, ("block2d", "block")),
        (compressed((BLOCKS, floats(8, "group", 128))), ("block2d", "block")),
        (compressed((floats(8, "group", 128), floats(8, "group", 128))), ("block", "block")),
        (
            quark(
                {**QUARK_FP8, "qscheme": "per_block", "block_size": [128, 128]},
                {**QUARK_FP8, "qscheme": "per_group", "group_size": 128},
            ),
            ("block2d", "block"),
        ),
        ({"quant_method": "fbgemm_fp8"}, ("row", "row")),
        ({"quant_method": "fp8"}, ("scalar", "scalar")),
    ],
)
def test_all_of_an_fp8_model_with_experts_is_tunable(settings, scales):
    workload = quantised(settings, WIDE_MOE, tokens=4, target=MI300X)
    fp8 = {"dtype": "f8e4m3fnuz", "scale_a": scales[0], "scale_b": scales[1]}
    assert [demand.problem for demand in workload.demands] == [
        Problem.linear(4, 256, 384, **fp8),
        Problem.linear(4, 256, 256, **fp8),
        Problem.linear(4, 256, 16, "bf16"),
        Problem.linear(8, 256, 768, groups=16, **fp8),
        Problem.linear(8, 384, 256, groups=16, **fp8),
        Problem.linear(4, 256, 1024, "bf16"),
    ]
    assert (workload.untunable, workload.notes) == ((), ())


def test_a_split_within_a_block_of_scales_is_refused():
    with pytest.raises(Unreadable, match=r"192 input features .* --ep keeps the experts whole"):
        quantised(BLOCK_FP8, WIDE_MOE, tp=2)
    assert len(experts(quantised(BLOCK_FP8, WIDE_MOE, tp=2, ep=2))) == 2


def test_an_exception_for_experts_holds_for_its_block():
    settings = {**BLOCK_FP8, "ignored_layers": ["model.layers.2.mlp.experts.gate_up_proj"]}
    found = experts(quantised(settings, WIDE_MOE))
    assert found["bf16 TN 768x2x256 groups=16"] == 1
    assert found["f8e4m3 TN 768x2x256 groups=16 scales=block2d,block"] == 3


def test_quark_gives_each_operands_own_fp8_type():
    problem = quantised(quark({**QUARK_FP8, "dtype": "fp8_e5m2"}, QUARK_FP8)).demands[0].problem
    assert (problem.a_type, problem.b_type) == ("f8e5m2", "f8e4m3")
