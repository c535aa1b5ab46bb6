import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.samples import LAYER, LOGGED, counts, problems, read, refusal, traced

FP8 = ("R_8F_E4M3", "R_16BF")
SCALED = "transa=OP_T aScalePointer=0x7f00 bScalePointer=0x7f10"
ROCBLAS = (
    "rocblas_gemm_ex,T,N,96,8,64,1,0x7f10,bf16_r,64,0x7f20,bf16_r,64,0,0x7f30,bf16_r,96,0x7f30,bf16_r,96"
)


def test_only_launches_count_whatever_their_times_and_pointers():
    heuristic = traced().replace("[Trace][cublasLtTSTMatmul]", "[Api][cublasLtTSTMatmulAlgoGetHeuristic]")
    workload = read(heuristic, *(traced(call=call) for call in range(70)))
    assert counts(workload) == {LAYER: 70}
    assert workload.report() == ["1 line passed over: commented out, or library calls other than GEMMs"]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"compute": "transa=OP_T epilogue=EPILOGUE_GELU_BIAS"}, f"{LAYER} gelu_bias"),
        ({"tail": "beta=1 outOfPlace=0"}, f"{LAYER} beta,in_place"),
        ({"tail": "beta=? outOfPlace=1"}, f"{LAYER} beta"),
        ({"types": FP8, "compute": SCALED}, "f8e4m3 TN 96x8x64"),
        (
            {"types": FP8, "compute": f"{SCALED} bScaleMode=OUTER_VEC_32F"},
            "f8e4m3 TN 96x8x64 scales=scalar,row",
        ),
        (
            {
                "b": "rows=64 cols=8 ld=64 batchCount=2 stridedBatchOffset=512",
                "d": "rows=96 cols=8 ld=96 batchCount=2 stridedBatchOffset=768",
            },
            f"{LAYER} batch=2 stride_a=0",
        ),
    ],
)
def test_the_whole_descriptor_is_kept(changes, problem):
    assert problems(traced(**changes)) == [problem]


@pytest.mark.parametrize(
    ("line", "why"),
    [
        (traced(types=FP8, compute=f"{SCALED} aScaleMode=VEC32_UE8M0"), "not supported: block scales"),
        (traced(compute="transa=OP_T epilogue=EPILOGUE_DGELU_BGRAD"), "not supported: the epilogue"),
        (traced(a="rows=64 cols=96 ld=64 order=ORDER_COL32"), "not supported: the tiled layout"),
        (traced(compute=""), "not understood: the sizes of A, B and D do not agree"),
        (traced()[:200], "not understood: a trace line with no"),
        (ROCBLAS[:40], "not understood: a rocBLAS trace line that is cut short"),
    ],
)
def test_what_cannot_be_tuned_is_reported(line, why):
    assert refusal(line).startswith(why)


@given(row_major=st.tuples(*[st.booleans()] * 3), transposed=st.tuples(*[st.booleans()] * 2))
def test_any_mix_of_orders_computes_the_same_bytes(row_major, transposed):
    rng = np.random.default_rng(0)
    left, right = rng.integers(9, size=(2, 3)), rng.integers(9, size=(3, 5))
    stored = [x.T if flip else x for x, flip in zip((left, right), transposed, strict=True)] + [left @ right]
    descriptors, memory = [], []
    for matrix, by_row in zip(stored, row_major, strict=True):
        layout = f"ld={matrix.shape[1]} order=ORDER_ROW" if by_row else f"ld={matrix.shape[0]}"
        descriptors.append(f"rows={matrix.shape[0]} cols={matrix.shape[1]} {layout}")
        memory.append(matrix.ravel("C" if by_row else "F"))
    compute = " ".join(f"trans{x}=OP_T" for x, flip in zip("ab", transposed, strict=True) if flip)

    problem = read(traced(*descriptors, compute)).demands[0].problem

    operands = memory[1::-1] if row_major[2] else memory[:2]
    a, b = (
        x.reshape(m.rows, m.cols, order="F") for x, m in zip(operands, (problem.a, problem.b), strict=True)
    )
    product = (a.T if problem.trans_a == "T" else a) @ (b.T if problem.trans_b == "T" else b)
    assert product.ravel("F").tolist() == memory[2].tolist()


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (f"{ROCBLAS},f32_r,0,0,none,atomics_allowed", LAYER),
        ("rocblas_sgemm,N,T,4,5,6,2,0x7f10,4,0x7f20,5,0,0x7f30,8", "f32 NT 4x5x6 ldd=8 alpha"),
        (
            "rocblas_dgemm_strided_batched,N,N,4,5,6,1,0x7f10,4,0,0x7f20,6,30,0,0x7f30,4,20,7",
            "f64 NN 4x5x6 batch=7 stride_a=0",
        ),
    ],
)
def test_rocblas_traces_are_read_by_position(line, problem):
    assert problems("rocblas_create_handle", "rocblas_set_stream,0x7f00,atomics_allowed", line) == [problem]


def test_a_call_that_is_traced_and_logged_counts_once():
    assert counts(read(*[f"{ROCBLAS},f32_r", LOGGED] * 3)) == {LAYER: 3}
