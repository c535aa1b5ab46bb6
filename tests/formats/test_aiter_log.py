"""AITER's lines for the shapes that it looks up, in the wordings of its versions."""

import pytest

from gemmtune.model.coverage import BLOCK_SCALES, QUANTISED_WEIGHTS
from tests.formats.samples import LAYER, counts, problems, read, refusal

SHAPE = "shape is M:8, N:96, K:64"
TYPES = "dtype='torch.float16' otype='torch.float16' bias=True, scaleAB=False"
BIASED = "f16 TN 96x8x64 bias"


def miss(table, values=SHAPE):
    return f"(Worker pid=7) [aiter] {values}, not found tuned config in {table}, will use default config!"


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (
            miss("/c/bf16_tuned_gemm.csv", f"{SHAPE} {TYPES}, bpreshuffle=False") + " using torch solution:0",
            BIASED,
        ),
        (f"{SHAPE} {TYPES}, found padded_M: 16, N:96, K:64 is tuned on cu_num = 304 in /c/t.csv", BIASED),
        ("using torch solution:0 for M=8 N=96 K=64 dtype=torch.float16 bias=True, scaleAB=False", BIASED),
        ("using soltype=0, solidx=0 for m=8 n=96 k=64 dtype=torch.float16 bias=True", BIASED),
        (miss("/c/bf16_tuned_gemm.csv"), LAYER),
        (miss("/c/bf16_tuned_gemm.csv").replace(" ", "\xa0"), LAYER),
        (miss("/c/a8w8_blockscale_tuned_gemm.csv"), "f8e4m3 TN 96x8x64 scales=block2d,block"),
        (
            miss("/c/a8w8_tuned_gemm.csv", f"{SHAPE}, q_dtype_w:torch.float8_e4m3fnuz"),
            "f8e4m3fnuz TN 96x8x64 scales=row,row",
        ),
        ("shape M:8, N:96, K:64 q_dtype_w:torch.int8 is tuned, in /c/a8w8_tuned_gemm.csv!", "i8 TN 96x8x64"),
        (miss("CKGEMM", "shape is B:2, M:8, N:96, K:64 dtype is bf16"), f"{LAYER} batch=2"),
        (miss("CKGEMM", "shape is B:2, M:8, N:96, K:64"), "i8 TN 96x8x64 batch=2"),
    ],
)
def test_each_wording_gives_the_layer(line, problem):
    assert problems(line) == [problem]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (miss("/c/a4w4_blockscale_tuned_gemm.csv"), QUANTISED_WEIGHTS),
        (miss("CKGEMM or asmGEMM"), QUANTISED_WEIGHTS),
        (miss("/c/a8w8_mxfp8_bpreshuffle_tuned_gemm.csv"), BLOCK_SCALES),
        (miss("/c/t.csv", f"{SHAPE} {TYPES}, bpreshuffle=True"), "a pre-shuffled weight"),
    ],
)
def test_other_kinds_are_counted_but_not_tuned(line, kind):
    (left_out,) = read("1x1x1", line).untunable
    assert (left_out.kind.startswith(kind), left_out.flops) == (True, 2 * 8 * 96 * 64)


def test_the_logs_own_name_says_nothing_of_its_kind():
    assert problems(miss("/c/bf16_tuned_gemm.csv"), file_name="a4w4_server.log") == [LAYER]


def test_a_miss_and_the_line_that_follows_it_count_once():
    second = "using torch solution:0 for M=8 N=96 K=64 dtype=torch.float16 bias=True, scaleAB=False"
    assert counts(read(miss("/c/t.csv", f"{SHAPE} {TYPES}"), second)) == {BIASED: 1}


@pytest.mark.parametrize("line", [SHAPE[:-1], f"{SHAPE[:-1]}{miss('t.csv')}"])
def test_a_broken_line_gives_no_shape(line):
    assert "cut short" in refusal(line)


@pytest.mark.parametrize(
    ("gpu", "activation"),
    [("", "'ActivationType.Silu'"), ("304, ", "'ActivationType.Silu'"), ("'gfx942', 304, ", "<Act.Silu: 0>")],
)
def test_a_fused_moe_line_gives_both_grouped_products(gpu, activation):
    types = "'torch.bfloat16', " * 3
    line = f"[aiter] [fused_moe] using 2stage default for ({gpu}16, 512, 128, 8, 2, {activation}, {types}"
    assert problems(f"{line}'QuantType.No', True, False) ") == [
        "bf16 TN 256x17..32x512 groups=8",
        "bf16 TN 512x17..32x128 groups=8",
    ]


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("renamed.csv", "M,N,K,kernelName\n8,96,64,_ZN5aiter41f4gemm_bf16_per1x32Fp4_BpreShuffle_64x128E"),
        ("renamed.csv", "M,N,K,w_scale_block\n8,96,64,1x32"),
        ("afp4wfp4_untuned_gemm.csv", "M,N,K\n8,96,64"),
        ("mxfp8_untuned_gemm.csv", "M,N,K\n8,96,64"),
    ],
)
def test_an_mx_table_is_known_by_any_of_its_signs(name, table):
    workload = read(table, "1x1x1", file_name=name)
    assert (len(workload.demands), workload.untunable[0].flops) == (1, 2 * 8 * 96 * 64)


def test_a_table_that_lost_its_name_says_which_scales_it_assumes():
    assert "row scales are assumed" in read("M,N,K,q_dtype_w", "8,96,64,torch.float8_e4m3fn").notes[0]


def test_an_fp8_table_for_a_model_that_has_mxfp4_in_its_name_is_read():
    table = "M,N,K,q_dtype_w\n8,96,64,torch.float8_e4m3fn"
    assert problems(table, file_name="a8w8_tuned_gemm_toy_mxfp4.csv") == ["f8e4m3 TN 96x8x64 scales=row,row"]
