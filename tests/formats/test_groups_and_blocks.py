"""Grouped and block-scaled problems in lists, logs and AITER's tables."""

import json

import pytest

from gemmtune.formats.readers import ReadOptions, Unreadable, parse_shape, read_workload
from gemmtune.model import Problem
from gemmtune.model.coverage import BLOCK_SCALES, GROUPED, GROUPED_INT8, QUANTISED_WEIGHTS
from tests.factories import MI300X
from tests.formats.samples import LAYER, LOGGED, counts, problems, read, refusal, traced
from tests.formats.test_untunable import left_out

BLOCK_LAYER = "f8e4m3 TN 96x8x64 scales=block2d,block"
MOE_HEADER = "token,model_dim,inter_dim,expert,topk,act_type,dtype,q_dtype_a,q_dtype_w,q_type,use_g1u1"


def moe_row(inputs="bfloat16", weights=None, scheme="No", gated=1):
    types = f"torch.bfloat16,torch.{inputs},torch.{weights or inputs}"
    return f"20,512,128,24,3,ActivationType.Silu,{types},QuantType.{scheme},{gated}"


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (["96x100x64"], {"groups": 8}),
        (["96x65..128x64"], {"groups": 8}),
        (["96x65..128x64 groups=8"], {"groups": 2}),
        (["m,n,k,groups", "96,100,64,8.0"], {"groups": 2}),
        (["m,n,k,Num Experts", "96,100,64,8"], {}),
        (["m,n,k,groups", "96,100,64,"], {"groups": 8}),
        (['{"m": 96, "n": 100, "k": 64, "groups": 8}'], {}),
    ],
)
def test_lists_give_groups(lines, options):
    assert problems(*lines, **options) == ["bf16 NN 96x65..128x64 groups=8"]


def test_the_option_does_not_make_a_logged_call_grouped():
    workload = read(LOGGED, groups=8)
    assert (counts(workload), "--groups is not used" in workload.notes[0]) == ({LAYER: 1}, True)


@pytest.mark.parametrize(
    ("text", "why"), [("8x65..128x8", "add --groups"), ("8x1..16x8 groups=2", "--tokens")]
)
def test_a_range_is_only_that_of_a_grouped_key(text, why):
    with pytest.raises(ValueError, match=why):
        parse_shape(text, ReadOptions())


@pytest.mark.parametrize(
    ("columns", "cells", "scales"),
    [
        ("scales", "Block", "block2d,block"),
        ("scales", '"block, block"', "block,block"),
        ("scale_a,scale_b", "block,block2d", "block,block2d"),
        ("scales", "row", "row,row"),
    ],
)
def test_lists_give_scales(columns, cells, scales):
    found = problems(f"m,n,k,dtype,{columns}", f"96,8,64,e4m3,{cells}")
    assert found == [f"f8e4m3 NN 96x8x64 scales={scales}"]


def test_a_recordings_rows_share_a_key_at_their_mean():
    layer = Problem.linear(70, 256, 128, "f8e4m3", groups=4, scale_a="block2d", scale_b="block")
    lines = [{**layer.with_n(n).model_dump(), "calls": calls} for n, calls in ((70, 3), (110, 1))]
    (demand,) = read(*map(json.dumps, lines)).demands
    assert (demand.problem, demand.calls) == (layer.with_n(80), 4)


def test_a_row_with_no_calls_weighs_as_one_call_in_that_mean():
    (demand,) = read("m,n,k,groups,calls", "96,70,64,8,3", "96,110,64,8,0").demands
    assert (demand.problem.n, demand.calls) == (80, 3)


def test_token_counts_are_a_listed_grouped_problems_rows():
    workload = read("96x100x64 groups=8", tokens="2,16")
    assert [demand.problem.n for demand in workload.demands] == [2, 16]
    assert any("top-k" in note for note in workload.notes)


def test_cublaslts_block_modes_are_read():
    scales = "aScalePointer=0x7f00 bScalePointer=0x7f80 aScaleMode=BLK128x128_32F bScaleMode=VEC128_32F"
    line = traced(compute=f"transa=OP_T {scales}", types=("R_8F_E4M3", "R_16BF"))
    assert problems(line) == [BLOCK_LAYER]
    plain = "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_96_8_64_ld_64_64_96"
    assert problems(line, plain) == [BLOCK_LAYER, "f8e4m3 TN 96x8x64"]


def test_cublaslts_own_groups_are_not_read_as_a_batch():
    line = traced(d="rows=96 cols=8 ld=96 batchCount=4 batchMode=BATCH_MODE_GROUPED")
    assert left_out(read("1x1x1", line)) == {GROUPED: (1, None)}


@pytest.mark.parametrize(
    ("name", "text", "options", "expected"),
    [
        ("a8w8_blockscale_untuned_gemm.csv", "M,N,K\n8, 96, 64", {}, BLOCK_LAYER),
        ("a8w8_blockscale_untuned_gemm.csv", "M,N,K\n8,96,64", {"dtype": "fp8"}, BLOCK_LAYER),
        ("a8w8_blockscale_untuned_gemm.csv", "M,N,K\n8,96,64", {"dtype": "bf16"}, LAYER),
        ("a8w8_blockscale.csv", "gfx,M,N,K\ngfx942,8,96,64", {}, BLOCK_LAYER.replace("m3", "m3fnuz")),
        ("renamed.csv", "M,N,K,kernelName\n8,96,64,a8w8_blockscale_1x128x128", {}, BLOCK_LAYER),
    ],
)
def test_aiters_block_tables_are_read_from_a_file_or_a_named_stream(tmp_path, name, text, options, expected):
    (path := tmp_path / name).write_text(text)
    assert counts(read_workload(path, options=ReadOptions(**options))) == {expected: 1}
    assert counts(read(text, file_name=name, **options)) == {expected: 1}


@pytest.mark.parametrize(
    ("row", "kind", "scales"),
    [
        (moe_row(), "bf16", ""),
        (moe_row(gated="1.0"), "bf16", ""),
        (moe_row("float8_e4m3fn", scheme="per_Tensor"), "f8e4m3", ""),
        (moe_row("float8_e4m3fnuz", scheme="per_Token"), "f8e4m3fnuz", " scales=row,row"),
        (moe_row("float8_e4m3fn", scheme="per_1x128"), "f8e4m3", " scales=block2d,block"),
    ],
)
def test_a_fused_moe_row_is_two_grouped_products(row, kind, scales):
    expected = [f"{kind} TN {sizes} groups=24{scales}" for sizes in ("256x33..64x512", "512x33..64x128")]
    assert problems(MOE_HEADER, row, target=MI300X) == expected


def test_experts_without_a_gate_take_top_k_rows_at_other_token_counts():
    demands = read(MOE_HEADER, moe_row(gated=0), tokens=5).demands
    assert [(d.problem.m, d.problem.n, d.problem.k) for d in demands] == [(128, 15, 512), (512, 15, 128)]


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        (moe_row("bfloat16", "float4_e2m1fn_x2", "per_1x32"), "MXFP4 products"),
        (moe_row("float8_e4m3fn", "int4", "per_Token"), QUANTISED_WEIGHTS),
        (moe_row("float8_e4m3fn", scheme="per_256x128"), BLOCK_SCALES),
        (moe_row("int8", scheme="per_Tensor"), GROUPED_INT8),
    ],
)
@pytest.mark.parametrize(("options", "tokens"), [({}, 20), ({"tokens": 7}, 7)])
def test_other_fused_moe_rows_are_counted(row, kind, options, tokens):
    workload = read("1x1x1", MOE_HEADER, row, **options)
    assert left_out(workload) == {kind: (2, 2 * tokens * 3 * (3 * 128 * 512))}


@pytest.mark.parametrize(
    ("row", "why"),
    [
        (moe_row().replace(",24,", ",0,"), "expert: must be from 1"),
        (moe_row(scheme="Maybe"), "q_type"),
        (moe_row(scheme="per_Token"), "does not go with bf16"),
        (moe_row(gated=""), "has no use_g1u1"),
    ],
)
def test_a_damaged_fused_moe_row_is_reported(row, why):
    assert why in refusal(MOE_HEADER, row)


def test_a_fused_moe_table_that_lacks_its_types_is_not_guessed():
    with pytest.raises(Unreadable, match="has no dtype"):
        read("token,model_dim,inter_dim,expert,topk", "20,512,128,24,3")


def test_the_command_prints_what_tune_would_take(cli):
    shape = ["96x100x64", "--dtype", "e4m3", "--groups", "8", "--scales"]
    assert cli("shapes", *shape, "block").stdout.startswith(
        "f8e4m3 NN 96x65..128x64 groups=8 scales=block2d,block"
    )
    printed = cli("shapes", *shape, "block,block", "--json").stdout
    assert problems(printed) == ["f8e4m3 NN 96x65..128x64 groups=8 scales=block,block"]
    assert "block2d,block" in cli("shapes", *shape, "mx", status=2).stderr
