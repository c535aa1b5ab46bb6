import pytest

from gemmtune.formats.readers import Origin, TooLarge, Unreadable
from tests.factories import H100, MI300X
from tests.formats.samples import LAYER, LOGGED, PROFILED, counts, problems, read, refusal

FP8 = "hipblaslt-bench -m 16 -n 16 -k 16 -r bf16_r --a_type f8_r --b_type f8_r"
COLUMNS = "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type"
ROW = "T,N,1,96,8,64,bf16_r,bf16_r,bf16_r,f32_r"


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        (LOGGED, LAYER),
        ("$ ./clients/hipblaslt-bench --sizem 96 --sizen=8 | tee -a out", "f16 NN 96x8x128"),
        ("hipblaslt-bench -m 4 -r f32_r --compute_type xf32_r --new_flag", "f32 NN 4x128x128 compute=tf32"),
        ("hipblaslt-bench -m 4 --alpha -1 --beta 1 --c_equal_d", "f16 NN 4x128x128 alpha beta,in_place"),
        (
            "hipblaslt-bench -m 4 --bias_vector --activation_type relu --lda 8",
            "f16 NN 4x128x128 lda=8 relu_bias",
        ),
        (
            "hipblaslt-bench -m 4 --batch_count 2 --stride_a 0 --stride_b 16384",
            "f16 NN 4x128x128 batch=2 stride_a=0",
        ),
        (f"{FP8} --scaleA s --scaleB v", "f8e4m3 NN 16x16x16 scales=scalar,row"),
        (f"{FP8} --scaleA --scaleB 1", "f8e4m3 NN 16x16x16"),
        (FP8, "f8e4m3 NN 16x16x16 scales=none,none"),
        ("./rocblas-bench -f gemm -m 4 --transposeA C --lda 1", "f32 TN 4x128x128"),
        ("rocblas-bench -f gemm -r d -m 4 --beta 1 --ldc 8", "f64 NN 4x128x128 ldc=8 ldd=8 beta,in_place"),
        ("rocblas-bench -f gemm_batched -r h -m 4 --batch 3", "f16 NN 4x128x128 batch=3 pointer_array"),
        ("rocblas-bench -f gemm_strided_batched -m 4 --batch 3 --stride_c 9", "f32 NN 4x128x128 batch=3"),
        (
            "rocblas-bench -f gemm_ex -r bf16_r -m 4 --compute_type s --workspace_size 0x7ffd",
            "bf16 NN 4x128x128",
        ),
        (
            "- { rocblas_function: \"rocblas_hgemm\", transA: 'T', M: 4, N: 5, K: 6, flags: none }",
            "f16 TN 4x5x6",
        ),
    ],
)
def test_commands_are_read_as_the_bench_would_run_them(command, problem):
    assert problems(command) == [problem]


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("hipblaslt-bench --grouped_gemm -m 1 -m 2", "not supported: grouped products"),
        ("hipblaslt-bench -m 1 --activation_type swish", "not supported: the epilogue 'swish'"),
        ("hipblaslt-bench -m 1 --use_e", "not supported: an auxiliary output"),
        ("hipblaslt-bench -m 1 --scaleA 3", "not supported: block scales"),
        ("hipblaslt-bench -m 1 -r f4_r", "not supported: unknown type 'f4_r'"),
        ("hipblaslt-bench -m 1 -r f32_r --compute_type f32_bf16_r", "not supported: f32 inputs multiplied"),
        ("rocblas-bench -f gemv -m 1 -n 1", "not supported: 'gemv'"),
        ("rocblas-bench -f gemm -r z", "not supported: complex"),
        ("hipblaslt-bench -m $M", "not understood: m: '$M'"),
        ("hipblaslt-bench --yaml suite.yaml", "not understood: a bench command that describes no problem"),
        (LOGGED[:48], "not understood: a logged command that is cut short"),
        (PROFILED[:90], "not understood: a profile line that is cut short"),
    ],
)
def test_what_cannot_be_tuned_is_reported_not_approximated(command, why):
    assert refusal(command).startswith(why)


def test_a_command_may_continue_over_lines():
    command = ["hipblaslt-bench -m 96 \\", "  -n 8 \\", "  -k 64 --transA T -r bf16_r"]
    assert counts(read(*command, *command, "hipblaslt-bench -m 2 \\")) == {LAYER: 2, "f16 NN 2x128x128": 1}


def test_two_commands_on_one_line_both_count():
    assert counts(read(LOGGED + LOGGED)) == {LAYER: 2}


def test_a_commented_out_command_is_counted_but_not_read():
    workload = read("#!/bin/bash", "#./rocblas-bench -f gemm -m 4", LOGGED)
    assert counts(workload) == {LAYER: 1}
    assert workload.skipped_lines("passed over") == 1


def test_counts_from_uniq_are_kept():
    assert counts(read(f"     12 {LOGGED}", f"2000000 {LOGGED}")) == {LAYER: 2_000_012}


def test_a_counted_call_is_not_mistaken_for_a_line_that_only_mentions_a_number():
    assert counts(read(f"     12 {LOGGED}", f"12 times {LOGGED.strip()}")) == {LAYER: 13}


def test_profiles_of_several_ranks_add_up():
    assert counts(read(PROFILED, PROFILED)) == {LAYER: 10}


def test_calls_both_logged_and_profiled_count_once():
    assert counts(read(*[LOGGED] * 5, PROFILED)) == {LAYER: 5}


def test_a_logged_index_is_not_a_winner():
    assert read(LOGGED).winners == ()


@pytest.mark.parametrize(
    ("above", "options", "dtype"),
    [
        ("", {}, "f8e4m3"),
        ("", {"fp8": "fnuz"}, "f8e4m3fnuz"),
        ("", {"target": MI300X}, "f8e4m3fnuz"),
        ("", {"target": H100, "fp8": "fnuz"}, "f8e4m3"),
        ("Device ID 0 : Radeon gfx1201", {"target": MI300X}, "f8e4m3"),
    ],
)
def test_f8_r_follows_the_file_then_the_target_then_the_option(above, options, dtype):
    assert read(above, FP8, **options).demands[0].problem.a_type == dtype


def test_a_guess_at_the_fp8_encoding_is_told():
    assert "--fp8 fnuz" in read(FP8).notes[0]


def test_a_kernel_name_gives_the_architecture():
    line = PROFILED.replace("a_type: bf16_r", "kernel_name: Cijk_ISA942_K1, a_type: f8_r")
    assert read(line).demands[0].problem.a_type == "f8e4m3fnuz"


def test_a_tuning_file_gives_winners_with_their_library():
    header = f"    {COLUMNS},us,solution_index,gcnArchName,CUs"
    rows = [f"    {ROW},9.1,0,gfx90a,104", f"    {ROW.replace('96', '32')},9.1,77,gfx90a,104"]
    workload = read("Git Version: abc", header, rows[0], header, rows[1])
    assert [(winner.problem.m, winner.solution.index) for winner in workload.winners] == [(96, 0), (32, 77)]
    assert workload.winners[0].origin == Origin("hipblaslt", "gfx90a", 104, revision="abc")


def test_of_the_kernels_that_the_bench_timed_only_the_announced_one_wins():
    def timed(number, index):
        return f"[{number}]:{COLUMNS},hipblaslt-Gflops\n    {ROW},{index}.5\n    --Solution index: {index}"

    workload = read(timed(0, 10), timed(1, 11), timed(2, 12), "Winner: ", timed(1, 11))
    assert counts(workload) == {LAYER: 1}
    assert [winner.solution.index for winner in workload.winners] == [11]


def test_rocblas_tuning_tables_have_no_hipblaslt_winners():
    workload = read(
        "transA,transB,M,N,K,input_type,output_type,solution_index", "T,N,96,8,64,bf16_r,bf16_r,5"
    )
    assert (counts(workload), workload.winners) == ({LAYER: 1}, ())


SUITE = """---
include: common.yaml
include: other.yaml
Definitions:
  - &sizes
    - { M: 16, N: [1, 2], K: 64 }
Tests:
- name: own sizes
  function:
    matmul: *f8_precision_dst_fp16
  matrix_size: *sizes
  transA: T
  gpu_arch: '94?'
- name: ranges
  function: matmul
  precision: [*hpa_bf16_precision, *elsewhere]
  M: 8..24..8
..."""


def test_a_suite_multiplies_out_and_reports_aliases_that_it_cannot_know():
    workload = read(SUITE)
    assert list(counts(workload)) == [
        *(f"f8e4m3fnuz,f8e4m3fnuz,f16,f16 TN 16x{n}x64 scales=none,none" for n in (1, 2)),
        *(f"bf16 NN {m}x128x128" for m in (8, 16, 24)),
    ]
    (skipped,) = workload.skipped
    assert (skipped.where, skipped.why[:12]) == ("input, test 2", "'*elsewhere'")


def test_a_profile_that_a_yaml_library_wrote_back_is_read():
    assert counts(read("- function: matmul", "  M: 4", "  call_count: 3")) == {"f16 NN 4x128x128": 3}


def test_a_suite_that_multiplies_without_end_is_refused(monkeypatch):
    monkeypatch.setattr("gemmtune.formats.readers.suite._MAX_STEPS", 100)
    with pytest.raises(TooLarge, match="multiply out"):
        read("Tests:", "- {function: matmul, M: 1..2000000000, N: []}")


def test_broken_yaml_names_its_line():
    with pytest.raises(Unreadable, match="not valid YAML on line 3"):
        read("Tests:", "- M: 1", "\tN: 2")
