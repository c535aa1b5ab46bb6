"""Options that give problems other types or scales than their source has, and what is said about that."""

import json
from fractions import Fraction

import pytest

from gemmtune.formats.readers import Unreadable
from tests.client.cpu import CPU
from tests.formats.samples import LOGGED, counts, read
from tests.formats.test_experts import BLOCK_FP8, WIDE_MOE, experts
from tests.formats.test_groups_and_blocks import MOE_HEADER, moe_row
from tests.formats.test_model_configs import DENSE, model
from tests.formats.test_untunable import ATTENTION_FLOPS, MLP_FLOPS, quantised

HEAD_FLOPS = 2 * 256 * 1024
ALL_FLOPS = ATTENTION_FLOPS + MLP_FLOPS + HEAD_FLOPS
MXFP4_MLP = {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}
CAVEAT = "of the FLOPs were read with other types or scales than the checkpoint has, so a gain holds only"


def is_warned(workload):
    return any("a gain holds only if it runs" in note for note in workload.notes)


@pytest.mark.parametrize(
    ("settings", "options", "flops"),
    [
        (BLOCK_FP8, {}, 0),
        (BLOCK_FP8, {"scales": "block"}, 0),
        (BLOCK_FP8, {"scales": "row"}, ATTENTION_FLOPS + MLP_FLOPS),
        (BLOCK_FP8, {"dtype": "fp8", "scales": "block"}, HEAD_FLOPS),
        ({"quant_method": "fp8"}, {"scales": "row"}, ATTENTION_FLOPS + MLP_FLOPS),
        (MXFP4_MLP, {}, 0),
        (MXFP4_MLP, {"dtype": "f16"}, MLP_FLOPS),
        (MXFP4_MLP, {"target": CPU}, ALL_FLOPS),
    ],
)
def test_a_checkpoints_layers_count_as_substitutes_only_where_they_change(settings, options, flops):
    workload = quantised(settings, **options)
    assert workload.substituted_share == Fraction(flops, ALL_FLOPS)
    assert is_warned(workload) == any(CAVEAT in line for line in workload.report()) == bool(flops)


@pytest.mark.parametrize(
    ("stated", "asked", "share"),
    [("float16", "f16", 0), ("float16", "bf16", 1), ("odd", "f16", 1), (None, "f16", 0), (None, "fp8", 1)],
)
def test_a_plain_checkpoint_in_another_type_is_a_substitute_too(stated, asked, share):
    assert model({**DENSE, "torch_dtype": stated}, dtype=asked).substituted_share == share


@pytest.mark.parametrize(
    ("lines", "options", "share"),
    [
        (["m,n,k,dtype,scales", "8,8,8,e4m3,block", "8,8,24,e4m3,"], {}, Fraction(1, 4)),
        (["M,N,K", "8,96,64"], {"file_name": "a8w8_blockscale_untuned_gemm.csv"}, 1),
        ([MOE_HEADER, moe_row("float8_e4m3fn", scheme="per_Tensor")], {}, 1),
        ([MOE_HEADER, moe_row("float8_e4m3fn", scheme="per_Token")], {}, 0),
        (["8x8x8"], {"dtype": "e4m3"}, 0),
    ],
)
def test_scales_that_a_table_names_are_not_replaced_in_silence(lines, options, share):
    workload = read(*lines, scales="row", **options)
    assert all(text.endswith("scales=row,row") for text in counts(workload))
    assert (workload.substituted_share, is_warned(workload)) == (share, bool(share))


def test_aiters_other_kinds_are_substitutes_in_a_plain_type():
    assert read("M,N,K", "8,96,64", file_name="a4w4_untuned_gemm.csv", dtype="bf16").substituted_share == 1


def test_a_fused_moe_table_says_that_it_keeps_its_types():
    workload = read(MOE_HEADER, moe_row(), dtype="f16")
    assert {demand.problem.a_type for demand in workload.demands} == {"bf16"}
    assert any("--dtype is not used" in note for note in workload.notes)


def test_whole_blocks_are_asked_of_the_final_scales():
    with pytest.raises(Unreadable, match="192 input features"):
        model(WIDE_MOE, tp=2, dtype="fp8", scales="block")
    assert "f8e4m3 TN 256x2x192 groups=16 scales=row,row" in experts(
        quantised(BLOCK_FP8, WIDE_MOE, tp=2, scales="row")
    )


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        ([LOGGED], "--scales is for fp8 problems"),
        (["m,n,k,dtype,batch", "8,8,8,e4m3,2"], "--scales does not fit .* must be 1 with block scales"),
    ],
)
def test_scales_that_do_not_fit_are_refused(lines, why):
    with pytest.raises(Unreadable, match=why):
        read(*lines, scales="block")


def test_a_pair_of_scales_that_does_not_fit_is_refused_in_the_options_words():
    with pytest.raises(Unreadable, match="A's scales must be block or block2d too"):
        read("8x8x8", dtype="e4m3", scales="row,block")


@pytest.mark.parametrize("command", ["tune --device cpu --db", "jobs submit --wait --server"])
def test_a_gains_summary_names_the_share_of_substitutes(cli, tuning_server, tmp_path, command):
    config = {**DENSE, "torch_dtype": "float32", "quantization_config": MXFP4_MLP}
    (path := tmp_path / "config.json").write_text(json.dumps(config))
    store = tuning_server.url if "--server" in command else tmp_path / "results.db"
    said = " ".join(cli(*command.split(), store, path, "--budget", "0.05").stdout.split())
    assert f"That covers 100% of the FLOPs that were read. {MLP_FLOPS / ALL_FLOPS:.1%} {CAVEAT}" in said
