"""Lines as the tools write them, and short ways to read text."""

import io

from gemmtune.formats.readers import ReadOptions, read_workload

LOGGED = (
    "hipblaslt-bench --api_method c -m 96 -n 8 -k 64 --lda 64 --ldb 64 --ldc 96 --ldd 96  --stride_a 0 "
    "--stride_b 0 --stride_c 0 --stride_d 0  --alpha 1.000000 --beta 0.000000 --transA T --transB N "
    "--batch_count 1 --scaleA 0 --scaleB 0  --a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type bf16_r "
    "--scale_type f32_r --bias_type f32_r   --compute_type f32_r --algo_method index --solution_index -7 "
    "--activation_type none --any_stride --rotating 0 "
)
PROFILED = (
    "- { function: matmul, M: 96, N: 8, K: 64, lda: 64, ldb: 64, ldc: 96, ldd: 96, stride_a: 0, alpha: 1.0, "
    "beta: 0.000000, transA: T, transB: N, batch_count: 1, scaleA: 0, scaleB: 0, : , : , bias_vector: false, "
    "a_type: bf16_r, b_type: bf16_r, c_type: bf16_r, d_type: bf16_r, bias_type: f32_r, "
    "compute_type: c_f32_r, activation_type: none, call_count: 5 }"
)
TUNED = "GemmTunableOp_BFloat16_TN,tn_96_8_64_ld_64_64_96,Gemm_Hipblaslt_41,0.02"
LAYER = "bf16 TN 96x8x64"


def traced(
    a="rows=64 cols=96 ld=64",
    b="rows=64 cols=8 ld=64",
    d="rows=96 cols=8 ld=96",
    compute="transa=OP_T",
    tail="beta=0 outOfPlace=0",
    types=("R_16BF", "R_16BF"),
    call=0,
):
    """A cuBLASLt trace line. Its time and pointers depend on `call`."""
    pointers = [f"0X7F{(call * 3 + operand) * 256:010X}" for operand in range(3)]
    return (
        f"[2026-01-01 00:00:{call % 60:02}][cublasLt][{call}][Trace][cublasLtTSTMatmul] "
        f"A={pointers[0]} Adesc=[type={types[0]} {a}] B={pointers[1]} Bdesc=[type={types[0]} {b}] "
        f"C={pointers[2]} Cdesc=[type={types[1]} {d}] D={pointers[2]} Ddesc=[type={types[1]} {d}] "
        f"computeDesc=[computeType=COMPUTE_32F scaleType=R_32F {compute}] algo=[algoId=66] {tail}"
    )


def read(*lines, **options):
    data = lines[0] if isinstance(lines[0], bytes) else "\n".join([*lines, ""]).encode()
    return read_workload(io.BytesIO(data), options=ReadOptions(**options))


def counts(workload):
    return {str(demand.problem): demand.calls for demand in workload.demands}


def problems(*lines, **options):
    """The problems in lines that must all be understood and supported."""
    workload = read(*lines, **options)
    assert [skip for skip in workload.skipped if skip.kind != "passed over"] == []
    return list(counts(workload))


def refusal(*lines, **options):
    """Why the last of the lines gives no problem."""
    (skipped,) = read("1x1x1", *lines, **options).skipped
    return f"{skipped.kind}: {skipped.why}"
