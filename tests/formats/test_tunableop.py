import pytest

from gemmtune.formats.readers import Origin
from gemmtune.model import Config, Solution
from tests.formats.samples import LAYER, TUNED, counts, problems, read, refusal

FP8 = "Float8_e4m3fnuz_Float8_e5m2fnuz"


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("GemmTunableOp_Half_TN,tn_96_8_64,Gemm_Hipblaslt_TN_12,inf", "f16 TN 96x8x64"),
        ("GemmTunableOp_double_NT,nt_96_8_64_ld_128_8_96", "f64 NT 96x8x64 lda=128"),
        ("GemmTunableOp_tf32_NN,nn_96_8_64_ld_96_64_96,Default,0", "f32 NN 96x8x64 compute=tf32"),
        ("GemmAndBiasTunableOp_float_TN,tn_96_8_64_ld_64_64_96", "f32 TN 96x8x64 bias"),
        ("GemmStridedBatchedTunableOp_Half_NN,nn_96_8_64_B_3", "f16 NN 96x8x64 batch=3"),
        ("GemmStridedBatchedTunableOp_Half_TT,tt_96_1_64_B_3_ld_64_1_1", "f16 TT 96x1x64 batch=3"),
        ("ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_96_8_64", "f8e4m3 TN 96x8x64"),
        (
            f"ScaledGemmTunableOp_{FP8}_float_TN,tn_96_8_64_ld_64_64_96_rw_1_bias_Half",
            "f8e4m3fnuz,f8e5m2fnuz,f32,f32 TN 96x8x64 bias bias_type=f16 scales=row,row",
        ),
    ],
)
def test_every_generation_and_op_is_read(row, problem):
    assert problems(row) == [problem]


def test_a_leading_dimension_that_spans_the_batch_means_interleaved_entries():
    (demand,) = read("GemmStridedBatchedTunableOp_Half_NN,nn_128_4_8_B_4096_ld_524288_8_128").demands
    assert demand.problem.stride_a == 128
    assert demand.problem.a.span == 128 * 8 * 4096


def test_blas_params_add_what_the_key_leaves_out():
    logged = "BLAS_PARAMS: - { function: matmul, M: 96, N: 8, K: 64, alpha: 0.5, activation: GELU }"
    row = f"GemmAndBiasTunableOp_Half_TN,tn_96_8_64_ld_64_64_96,Default,0.1,{logged}"
    assert problems(row) == ["f16 TN 96x8x64 alpha gelu_bias"]


def test_repeats_across_runs_are_counted():
    assert counts(read(*["GemmTunableOp_BFloat16_TN,tn_96_8_64"] * 3, TUNED)) == {LAYER: 4}


def test_a_winner_belongs_to_the_validators_above_it():
    builds = [f"Validator,HIPBLASLT_VERSION,{build}" for build in ("100-abc", "200-def")]
    first, second = read("Validator,GCN_ARCH_NAME,gfx90a:xnack-", builds[0], TUNED, builds[1], TUNED).winners
    assert first.solution == Solution(index=41)
    assert first.origin == Origin("hipblaslt", "gfx90a:xnack-", version="100", revision="abc")
    assert second.origin.revision == "def"


def test_a_cublaslt_winner_keeps_its_nine_numbers():
    name = "Gemm_Cublaslt_id_66_tile_1_stages_2_splitk_-1_red_4_swizzle_5_custom_6_inner_7_cluster_8"
    (winner,) = read("Validator,CUDA_DEVICE,9.0:H100", TUNED.replace("Gemm_Hipblaslt_41", name)).winners
    assert winner.solution.config == Config(
        id=66, tile=1, stages=2, split_k=-1, reduction=4, swizzle=5, custom=6, inner_shape=7, cluster=8
    )
    assert winner.origin == Origin("cublaslt", "sm_90", device_name="H100")


@pytest.mark.parametrize("solution", ["Default", "Gemm_Rocblas_9999999999"])
def test_the_default_and_an_impossible_index_have_no_winner(solution):
    assert read(TUNED.replace("Gemm_Hipblaslt_41", solution)).winners == ()


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ("GemmTunableOp_c10::complex<float>_NN,nn_2_2_2", "not supported: complex"),
        ("GemmTunableOp_float_NN,taT_m8_n512_k512", "not understood: 'taT_m8_n512_k512' are not the sizes"),
        ("GemmTunableOp_float_NN,nn_2_2_2_ld_2", "not understood"),
        ("GemmTunableOp_float_TN,nn_2_2_2", "different transposes"),
        ("GemmTunableOp_float_NN,nn_9_9_9_ld_2_9_9", "lda: is 2"),
    ],
)
def test_a_bad_row_is_reported_with_its_reason(row, why):
    assert why in refusal(row)
