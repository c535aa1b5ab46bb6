import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from gemmtune.model import Problem, explain, parse_dtype

BASE = {"m": 64, "n": 32, "k": 48, "dtype": "bf16"}


def problem(**changes):
    return Problem(**BASE | changes)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"m": -1}, "m"),
        ({"n": True}, "n"),
        ({"k": 2**31}, "k"),
        ({"k": 1.5}, "k"),
        ({"lda": 63}, "lda"),
        ({"lda": 47, "trans_a": "T"}, "lda"),
        ({"ldb": 47}, "ldb"),
        ({"ldc": 63}, "ldc"),
        ({"ldd": 63}, "ldd"),
        ({"ldc": 63, "ldd": 64, "beta": 1}, "ldc"),
        ({"batch": 2, "stride_d": 0}, "stride_d"),
        ({"batch": 2, "stride_c": 100}, "stride_c"),
        ({"batch": 3, "stride_d": 64, "ldd": 128}, "stride_d"),
        ({"lda": 2**62}, "lda"),
        ({"m": 2**31 - 1, "n": 2**31 - 2, "batch": 9}, "m"),
        ({"beta": 1, "in_place": True, "ldc": 64, "ldd": 72}, "in_place"),
        ({"alignment": 24}, "alignment"),
        ({"alignment": 1}, "alignment"),
        ({"compute_type": "tf32"}, "compute_type"),
        ({"dtype": "i8", "alpha": 0.5}, "alpha"),
        ({"alpha": float("nan")}, "alpha"),
        ({"dtype": None}, "dtype"),
        ({"trans_a": "X"}, "trans_a"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_an_impossible_problem_is_refused_by_field_name(changes, field):
    with pytest.raises(ValidationError) as refusal:
        problem(**changes)
    assert explain(refusal.value).startswith(f"{field}: ")


@pytest.mark.parametrize(
    ("spellings", "dtype"),
    [
        (["BF16", "bfloat16", "torch.bfloat16", "bf16_r", "R_16BF", "bf16_type"], "bf16"),
        (["half", "fp16", "Half", "h", np.float16, np.dtype("float16"), "HIP_R_16F"], "f16"),
        (["float", "FP32", "s", "f32_r", "float_type"], "f32"),
        (["fp8", "Float8_e4m3fn", "f8_r", "R_8F_E4M3", "fp8e4m3fn_type"], "f8e4m3"),
        (["bf8_fnuz_r", "torch.float8_e5m2fnuz"], "f8e5m2fnuz"),
    ],
)
def test_types_are_known_by_their_usual_spellings(spellings, dtype):
    assert {parse_dtype(spelling) for spelling in spellings} == {dtype}


@pytest.mark.parametrize(
    ("spelling", "word"),
    [
        ("uint8", "unsigned"),
        ("R_8U", "unsigned"),
        ("complex64", "complex"),
        ("f32_c", "complex"),
        ("q4", "unknown"),
    ],
)
def test_other_types_are_refused_by_name(spelling, word):
    with pytest.raises(ValueError, match=f"{word} type '{spelling}'"):
        parse_dtype(spelling)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"dtype": "bfloat16", "lda": 64, "ldb": 48, "ldc": 64, "trans_a": "n"}),
        ({"alpha": 2}, {"alpha": -0.5}),
        ({"beta": 1}, {"beta": 0.25}),
        ({}, {"stride_a": 0, "stride_d": 7, "batch_mode": "pointer_array"}),
        ({}, {"bias_type": "f32"}),
        ({"n": 1}, {"n": 1, "ldc": 1, "ldb": 9999}),
        ({}, {"ldc": 80, "ldd": 64, "in_place": True}),
        ({}, {"alignment": 16}),
    ],
)
def test_two_spellings_of_one_problem_share_a_key(one, other):
    assert problem(**one).key == problem(**other).key


def test_everything_that_can_change_the_kernel_changes_the_key():
    changes = [
        *({name: 40} for name in "mnk"),
        *({name: 128} for name in ("lda", "ldb", "ldd")),
        *({name: "f32"} for name in ("b_type", "d_type", "dtype")),
        *({"batch": 2, name: 9000} for name in ("stride_a", "stride_b", "stride_d")),
        *({"epilogue": name} for name in ("bias", "relu", "gelu", "relu_bias", "gelu_bias")),
        *({"beta": 1, **more} for more in ({}, {"in_place": True}, {"ldc": 72, "ldd": 64})),
        *({"batch": 2, **more} for more in ({}, {"stride_a": 0}, {"batch_mode": "pointer_array"})),
        *({name: "T"} for name in ("trans_a", "trans_b")),
        *({name: mode} for name in ("scale_a", "scale_b") for mode in ("scalar", "row")),
        {},
        {"alpha": 2},
        {"alignment": 8},
        {"reduction": "any"},
        {"epilogue": "bias", "bias_type": "f32"},
        {"dtype": "f32", "compute_type": "tf32"},
    ]
    assert len({problem(**change).key for change in changes}) == len(changes)


def test_the_stored_key_keeps_its_text():
    odd = problem(
        dtype="fp8", d_type="f16", trans_a="T", lda=64, batch=2, stride_b=0, beta=1, epilogue="bias"
    )
    assert odd.key == "v1 f8e4m3,f8e4m3,f16,f16 TN 64x32x48 batch=2 lda=64 stride_b=0 beta bias"


def test_a_files_own_spelling_is_kept():
    assert problem(n=1, ldc=1).ldc == 1


@pytest.mark.parametrize("size", ["m", "n", "k", "batch"])
def test_an_empty_problem_is_no_error(size):
    assert problem(**{size: 0}).is_empty


def test_a_linear_layer_has_its_weight_as_a():
    layer = Problem.linear(100, 20, 200, "f16", bias=True)
    assert layer == Problem(m=200, n=100, k=20, dtype="f16", trans_a="T", epilogue="bias")


def test_another_token_count_keeps_padding_but_not_a_one_column_spelling():
    assert problem(lda=80, ldd=96).with_n(7).key == problem(n=7, lda=80, ldd=96).key
    assert problem(n=1, ldc=1).with_n(7).key == problem(n=7).key
    assert problem(trans_b="T", batch=2).with_n(7).key == problem(n=7, trans_b="T", batch=2).key


def test_a_line_of_a_workload_is_a_problem():
    assert problem(calls=12) == problem()


def test_json_round_trips():
    odd = problem(dtype="fp8", scale_a="row", batch=3, stride_a=0, alpha=2.5)
    assert Problem.model_validate_json(odd.model_dump_json()) == odd


def element_strides(array):
    return [stride // array.itemsize for stride in array.strides]


def as_blas_reads_it(array, matrix, trans):
    steps = [step * array.itemsize for step in (matrix.stride, 1, matrix.ld)]
    stored = np.lib.stride_tricks.as_strided(array, (matrix.batch, matrix.rows, matrix.cols), steps)
    return stored if trans == "N" else stored.swapaxes(1, 2)


@given(st.tuples(*[st.integers(1, 4)] * 5), st.tuples(*[st.booleans()] * 4), st.integers(0, 2))
def test_from_strides_describes_the_row_major_product(sizes, choices, padding):
    (outer, inner, rows, depth, columns), rng = sizes, np.random.default_rng(0)

    def operand(height, width, transposed, batched):
        stored = (width, height) if transposed else (height, width)
        array = rng.random((*(outer, inner) * batched, stored[0], stored[1] + padding))[..., : stored[1]]
        return array.swapaxes(-1, -2) if transposed else array

    a, b = operand(rows, depth, *choices[:2]), operand(depth, columns, *choices[2:])
    found = Problem.from_strides(a.shape, element_strides(a), b.shape, element_strides(b), a.dtype)
    product = as_blas_reads_it(b, found.a, found.trans_a) @ as_blas_reads_it(a, found.b, found.trans_b)
    np.testing.assert_allclose(product.swapaxes(1, 2), (a @ b).reshape(-1, rows, columns))


def test_a_transposed_batch_axis_interleaves():
    found = Problem.from_strides((3, 4, 5), (5, 15, 1), (5, 6), (6, 1), "f32", out_strides=(6, 18, 1))
    assert (found.batch, found.ldb, found.stride_b, found.ldd, found.stride_d) == (3, 15, 5, 18, 6)


@pytest.mark.parametrize(
    ("shape", "strides", "message"),
    [
        ((4, 5), (10, 2), "a: neither matrix dimension has unit stride"),
        ((4, 5), (0, 1), "a: a matrix dimension is broadcast"),
        ((2, 3, 4, 5), (20, 40, 5, 1), "a: its batch dimensions do not collapse"),
        ((4, 7), (7, 1), "b: has 5 rows, but a has 7 columns"),
    ],
)
def test_from_strides_refuses_by_name(shape, strides, message):
    with pytest.raises(ValueError, match=message):
        Problem.from_strides(shape, strides, (5, 6), (6, 1), "f32")
