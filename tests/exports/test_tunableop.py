import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from gemmtune.formats.exports import NotExportable, UsersFile
from gemmtune.formats.readers.tunableop import TYPE_NAMES
from gemmtune.model import Config, Problem, Solution
from tests.exports.samples import MIB, amd_target, exported, fallback, reasons, rocm_validators, solution, won
from tests.factories import H100, LAYER, MI300X
from tests.support import lacking

ROCM = rocm_validators()
CUDA = (
    "Validator,PT_VERSION,2.14.1\n"
    "Validator,CUBLASLT_VERSION,130100\n"
    "Validator,CUDA_DEVICE,9.0:NVIDIA H100 80GB HBM3\n"
)
KEY = "GemmTunableOp_BFloat16_TN,tn_6144_128_4096_ld_4096_4096_6144"
FP8 = Problem.linear(16, 64, 32, "f8e4m3fnuz")
BMM = Problem(m=64, n=8, k=32, batch=12, dtype="f16")


def export(*results, like=(ROCM,), **options):
    return exported("tunableop", *results, like=like, **options)


def rows(made):
    return [line for line in made.text.splitlines() if not line.startswith("Validator,")]


def configured(tile, workspace_bytes=0):
    numbers = {"split_k": 4, "reduction": 2, "swizzle": 1, "custom": 3, "stages": 35, "cluster": 5}
    return Solution(config=Config(id=66, tile=tile, **numbers), workspace_bytes=workspace_bytes)


def test_the_file_echoes_the_validators_and_gives_times_in_milliseconds():
    assert export(won()).text == f"{ROCM}{KEY},Gemm_Hipblaslt_7,0.04\n"


@pytest.mark.parametrize(
    ("problem", "key"),
    [
        (LAYER.replace(lda=4160), "GemmTunableOp_BFloat16_TN,tn_6144_128_4096_ld_4160_4096_6144"),
        (BMM, "GemmStridedBatchedTunableOp_Half_NN,nn_64_8_32_B_12_ld_64_32_64"),
        (Problem.linear(8, 32, 64, "f32", bias=True), "GemmAndBiasTunableOp_float_TN,tn_64_8_32_ld_32_32_64"),
        (Problem(m=4, n=2, k=8, dtype="f32", compute_type="tf32"), "GemmTunableOp_tf32_NN,nn_4_2_8_ld_4_8_4"),
        (
            FP8,
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_BFloat16_TN,"
            "tn_32_16_64_ld_64_64_32_rw_0_bias_None",
        ),
        (
            FP8.replace(b_type="f8e5m2fnuz", scale_a="row", scale_b="row", epilogue="bias"),
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e5m2fnuz_BFloat16_TN,"
            "tn_32_16_64_ld_64_64_32_rw_1_bias_BFloat16",
        ),
    ],
)
def test_each_op_is_keyed_as_pytorch_keys_it(problem, key):
    assert rows(export(won(problem))) == [f"{key},Gemm_Hipblaslt_7,0.04"]


def test_the_names_are_those_in_pytorchs_headers():
    torch = find_spec("torch") or lacking("torch", "PyTorch is not installed")
    headers = Path(torch.origin).parent / "include/ATen/cuda/tunable"
    source = "".join(path.read_text() for path in headers.glob("*.h"))
    formats = re.findall(r'sprintf\(\s*"([^"]+)"', source)
    patterns = [re.sub(r"%l?d", r"\\d+", text).replace("%c", ".").replace("%s", r"\w+") for text in formats]
    lines = rows(export(*map(won, (LAYER, LAYER.replace(epilogue="bias"), BMM, FP8))))
    assert len(lines) == 4
    for cell in (cell for line in lines for cell in line.split(",")[:3]):
        assert any(re.fullmatch(pattern, cell) for pattern in patterns if "_" in pattern), cell
    assert set(TYPE_NAMES.values()) <= set(re.findall(r'return "(\w+)";', source))


def test_pytorch_before_2_7_gets_short_keys_and_names_with_transposes():
    made = export(won(), like=[rocm_validators("2.5.1")])
    assert rows(made) == ["GemmTunableOp_BFloat16_TN,tn_6144_128_4096,Gemm_Hipblaslt_TN_7,0.04"]


def test_a_build_that_took_up_the_new_keys_early_is_followed():
    theirs = rocm_validators("2.6.0") + "GemmTunableOp_Half_NN,nn_8_8_8_ld_8_8_8,Gemm_Hipblaslt_5,0.1\n"
    assert rows(export(won(), like=[theirs])) == [f"{KEY},Gemm_Hipblaslt_7,0.04"]


def test_the_dotted_library_version_of_pytorch_2_4_is_understood():
    old = amd_target(version="600")
    theirs = rocm_validators("2.4.0").replace("100200", "0.6.0").replace("HIP_VERSION", "ROCM_VERSION")
    assert export(won(target=old), like=[theirs]).rows == 1


def test_a_cublaslt_row_spells_out_its_configuration():
    assert rows(export(won(target=H100, solution=configured(20)), like=[CUDA])) == [
        f"{KEY},Gemm_Cublaslt_id_66_tile_20_stages_35_splitk_4_red_2_swizzle_1_custom_3_inner_0_cluster_5,0.04"
    ]


def test_a_split_that_the_library_chooses_is_written_and_merged_as_minus_one():
    result = won(target=H100, solution=Solution(config=Config(id=66, split_k=-1)))
    first = export(result, like=[CUDA])
    assert "_splitk_-1_" in first.text
    assert export(result, like=[], merge=first.text).replaced == 1


def test_on_nvidia_a_solution_without_a_config_is_left_out_and_reported():
    made = export(won(target=H100), like=[CUDA])
    assert (rows(made), reasons(made)) == ([], ["unfit"])
    assert "no config" in made.left_out[0].detail


def greedy_on_h100(fallback_us):
    small = fallback(configured(21, MIB), time_us=fallback_us)
    return won(target=H100, solution=configured(20, 8 * MIB), alternatives=[small])


def test_on_nvidia_a_row_gets_one_mebibyte_unless_the_variable_says_more():
    assert "_tile_21_" in export(greedy_on_h100(45.0), like=[CUDA]).text
    roomy = export(greedy_on_h100(45.0), like=[CUDA], environ={"CUBLASLT_WORKSPACE_SIZE": "32768"})
    assert "_tile_20_" in roomy.text


def test_on_nvidia_a_row_must_also_beat_the_default_with_the_larger_workspace():
    assert reasons(export(greedy_on_h100(55.0), like=[CUDA])) == ["workspace"]


def test_asking_for_more_workspace_than_pytorch_has_gives_no_such_row_and_names_the_variable():
    made = export(greedy_on_h100(45.0), like=[CUDA], workspace_bytes=8 * MIB)
    assert "_tile_21_" in made.text
    assert "runs with CUBLASLT_WORKSPACE_SIZE=8192, set the same for `gemmtune export`" in made.warnings[0]


@pytest.mark.parametrize(("size_kib", "written"), [(None, 0), ("102400", 0), ("131072", 1)])
def test_on_rocm_a_row_beyond_the_usual_workspace_needs_the_variable_here_and_there(size_kib, written):
    environ = {"HIPBLASLT_WORKSPACE_SIZE": size_kib} if size_kib else {}
    made = export(won(solution=solution(7, 100 * MIB)), workspace_bytes=128 * MIB, environ=environ)
    [warning] = made.warnings
    assert made.rows == written
    assert "HIPBLASLT_WORKSPACE_SIZE=131072" in warning
    assert ("leave their output unwritten" in warning) == bool(written)


def test_a_larger_workspace_that_no_row_uses_needs_no_warning():
    assert export(won(), environ={"HIPBLASLT_WORKSPACE_SIZE": "131072"}).warnings == ()


def test_on_nvidia_a_row_gets_no_more_than_cublas_is_configured_with():
    deterministic = {"CUBLAS_WORKSPACE_CONFIG": ":16:8", "CUBLASLT_WORKSPACE_SIZE": "32768"}
    made = export(greedy_on_h100(45.0), like=[CUDA], environ=deterministic, workspace_bytes=8 * MIB)
    assert reasons(made) == ["workspace"]
    assert "CUBLAS_WORKSPACE_CONFIG" in made.warnings[0]


@pytest.mark.parametrize(
    ("version", "needed", "written"),
    [("2.9.1", 76 * MIB - 1, 1), ("2.9.1", 76 * MIB, 0), ("2.5.1", 31 * MIB, 1), ("2.5.1", 33 * MIB, 0)],
)
def test_on_rocm_a_kernel_must_need_less_than_pytorchs_workspace(version, needed, written):
    assert export(won(solution=solution(7, needed)), like=[rocm_validators(version)]).rows == written


def test_a_one_column_problem_gets_a_row_for_each_spelling_in_the_users_files():
    key = "GemmStridedBatchedTunableOp_Half_NN,nn_64_1_32_B_12_ld_64_32"
    made = export(won(BMM.with_n(1)), like=[ROCM, f"{key}_1\n"])
    assert rows(made) == [f"{key}_64,Gemm_Hipblaslt_7,0.04", f"{key}_1,Gemm_Hipblaslt_7,0.04"]


def test_a_result_keeps_the_spelling_that_it_was_tuned_under():
    assert "_ld_4096_4096_1," in export(won(LAYER.with_n(1).replace(ldc=1, ldd=1))).text


def test_a_spelling_with_a_leading_dimension_that_kernels_refuse_is_left_out():
    assert reasons(export(won(LAYER.with_n(1).replace(ldb=1 << 25)))) == ["unfit"]


@pytest.mark.parametrize(
    "problem",
    [
        LAYER.replace(epilogue="relu"),
        LAYER.replace(epilogue="bias", beta=1.0),
        LAYER.replace(epilogue="bias", bias_type="f32"),
        LAYER.replace(c_type="f32", d_type="f32"),
        LAYER.replace(beta=1.0, ldc=8192),
        BMM.replace(epilogue="bias"),
        BMM.replace(batch_mode="pointer_array"),
        BMM.replace(compute_type="f16"),
        FP8.replace(scale_a="row"),
        FP8.replace(batch=2),
        Problem(m=16, n=16, k=16, dtype="i8"),
        Problem(m=16, n=16, k=16, dtype="f64"),
    ],
    ids=str,
)
def test_a_problem_that_pytorch_never_runs_under_any_key_is_left_out(problem):
    made = export(won(problem))
    assert (rows(made), reasons(made)) == ([], ["no_key"])


def test_tf32_is_left_out_on_a_gpu_that_has_no_such_kernels():
    mi200 = amd_target(arch="gfx90a")
    result = won(Problem(m=8, n=8, k=8, dtype="f32", compute_type="tf32"), target=mi200)
    assert reasons(export(result, like=[rocm_validators(target=mi200)])) == ["unfit"]


def test_a_rocblas_row_is_kept_unless_replacing_is_asked_for():
    theirs = f"{ROCM}{KEY},Gemm_Rocblas_-123,inf\n"
    kept = export(won(), merge=theirs)
    assert (kept.text, reasons(kept)) == (theirs, ["other_library"])
    assert rows(export(won(), merge=theirs, replace=True)) == [f"{KEY},Gemm_Hipblaslt_7,0.04"]


@pytest.mark.parametrize("choice", ["Default", "Gemm_Hipblaslt_99"])
def test_merging_replaces_a_row_in_place_and_keeps_the_others(choice):
    other = "GemmTunableOp_c10::complex<float>_NN,nn_8_8_8_ld_8_8_8,Default,0"
    made = export(won(), merge=f"{ROCM}{KEY},{choice},0.1\n{other}\n{KEY},Gemm_Rocblas_1,0.2\n")
    assert rows(made) == [f"{KEY},Gemm_Hipblaslt_7,0.04", other]


def test_the_installed_pytorch_is_asked_only_when_no_file_has_validators():
    installed = UsersFile("the installed PyTorch", rocm_validators("2.11.0"))
    assert "2.11.0" in export(won(), like=[f"{KEY}\n"], ask_pytorch=lambda: installed).text
    assert "2.9.1" in export(won(), ask_pytorch=lambda: installed).text


@pytest.mark.parametrize(("installed", "warned"), [("2.9.1+rocm7.2", False), ("2.10.0+rocm7.2", True)])
def test_validators_of_another_release_than_the_installed_one_get_a_warning(monkeypatch, installed, warned):
    monkeypatch.setattr("importlib.metadata.version", lambda _: installed)
    made = export(won(), ask_pytorch=lambda: None)
    assert any("would ignore it" in warning for warning in made.warnings) == warned


@pytest.mark.parametrize(
    ("target", "theirs", "why"),
    [
        (MI300X, "", "needs PyTorch's validators"),
        (MI300X, "a,b\n1,2\n", "not a TunableOp file"),
        (MI300X, ROCM.replace("xnack-", "xnack+"), "architecture"),
        (MI300X, ROCM.replace("100200", "100100"), "library version '100100', not '100200'"),
        (MI300X, ROCM.replace("-abc123", "-fff"), "library revision 'fff'"),
        (MI300X, ROCM.replace("Validator,HIP_VERSION,702\n", ""), "lacks the validators HIP_VERSION"),
        (MI300X, ROCM + rocm_validators("2.10.0"), "one build of PyTorch"),
        (MI300X, ROCM.replace("2.9.1", "new"), "PT_VERSION"),
        (MI300X, CUDA, "lacks the validators HIPBLASLT_VERSION"),
        (H100, ROCM, "lacks the validators CUBLASLT_VERSION"),
        (H100, CUDA.replace("H100 80GB HBM3", "H200"), "device 'NVIDIA H200'"),
        (H100, "Validator,PT_VERSION,2.11.0\n", "from PyTorch 2.14 on"),
    ],
)
def test_validators_that_are_missing_or_contradict_the_target_are_refused(target, theirs, why):
    with pytest.raises(NotExportable, match=why):
        export(won(target=target), like=[theirs])
