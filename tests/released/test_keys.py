"""Stored results are found by these texts, so each must stay exactly as the release wrote it."""

import pytest

from gemmtune import Problem

PLAIN = {"m": 64, "n": 32, "k": 16, "dtype": "bf16"}
# What differs from PLAIN, then the key and the family.
KEYS = [
    ({"dtype": "f64"}, "v1 f64 NN 64x32x16", "v1 f64 NN 64x*x16"),
    ({"dtype": "f32"}, "v1 f32 NN 64x32x16", "v1 f32 NN 64x*x16"),
    ({"dtype": "f16"}, "v1 f16 NN 64x32x16", "v1 f16 NN 64x*x16"),
    ({"dtype": "bf16"}, "v1 bf16 NN 64x32x16", "v1 bf16 NN 64x*x16"),
    ({"dtype": "f8e4m3"}, "v1 f8e4m3 NN 64x32x16", "v1 f8e4m3 NN 64x*x16"),
    ({"dtype": "f8e5m2"}, "v1 f8e5m2 NN 64x32x16", "v1 f8e5m2 NN 64x*x16"),
    ({"dtype": "f8e4m3fnuz"}, "v1 f8e4m3fnuz NN 64x32x16", "v1 f8e4m3fnuz NN 64x*x16"),
    ({"dtype": "f8e5m2fnuz"}, "v1 f8e5m2fnuz NN 64x32x16", "v1 f8e5m2fnuz NN 64x*x16"),
    ({"dtype": "i8"}, "v1 i8 NN 64x32x16", "v1 i8 NN 64x*x16"),
    ({"dtype": "i32"}, "v1 i32 NN 64x32x16", "v1 i32 NN 64x*x16"),
    ({"dtype": "torch.float16"}, "v1 f16 NN 64x32x16", "v1 f16 NN 64x*x16"),
    ({"d_type": "f32"}, "v1 bf16,bf16,f32,f32 NN 64x32x16", "v1 bf16,bf16,f32,f32 NN 64x*x16"),
    (
        {"dtype": "fp8", "b_type": "bf8"},
        "v1 f8e4m3,f8e5m2,bf16,bf16 NN 64x32x16",
        "v1 f8e4m3,f8e5m2,bf16,bf16 NN 64x*x16",
    ),
    (
        {"dtype": "fp8", "d_type": "fp8"},
        "v1 f8e4m3,f8e4m3,bf16,f8e4m3 NN 64x32x16",
        "v1 f8e4m3,f8e4m3,bf16,f8e4m3 NN 64x*x16",
    ),
    ({"trans_a": "T"}, "v1 bf16 TN 64x32x16", "v1 bf16 TN 64x*x16"),
    ({"trans_b": "c"}, "v1 bf16 NT 64x32x16", "v1 bf16 NT 64x*x16"),
    ({"lda": 72, "ldb": 24, "ldd": 80}, "v1 bf16 NN 64x32x16 lda=72 ldb=24 ldd=80", "v1 bf16 NN 64x*x16"),
    ({"ldc": 72, "ldd": 64}, "v1 bf16 NN 64x32x16", "v1 bf16 NN 64x*x16"),
    ({"ldc": 72, "ldd": 64, "beta": 1}, "v1 bf16 NN 64x32x16 ldc=72 beta", "v1 bf16 NN 64x*x16 beta"),
    ({"n": 1, "ldb": 24}, "v1 bf16 NN 64x1x16", "v1 bf16 NN 64x*x16"),
    ({"batch": 4}, "v1 bf16 NN 64x32x16 batch=4", "v1 bf16 NN 64x*x16 batch=4"),
    (
        {"batch": 4, "stride_a": 0, "stride_b": 600},
        "v1 bf16 NN 64x32x16 batch=4 stride_a=0 stride_b=600",
        "v1 bf16 NN 64x*x16 batch=4",
    ),
    (
        {"batch": 2, "stride_d": 4096},
        "v1 bf16 NN 64x32x16 batch=2 stride_d=4096",
        "v1 bf16 NN 64x*x16 batch=2",
    ),
    (
        {"batch": 2, "stride_c": 0, "beta": 1},
        "v1 bf16 NN 64x32x16 batch=2 stride_c=0 beta",
        "v1 bf16 NN 64x*x16 batch=2 beta",
    ),
    ({"stride_a": 5000}, "v1 bf16 NN 64x32x16", "v1 bf16 NN 64x*x16"),
    (
        {"batch": 4, "batch_mode": "pointer_array"},
        "v1 bf16 NN 64x32x16 batch=4 pointer_array",
        "v1 bf16 NN 64x*x16 batch=4 pointer_array",
    ),
    ({"batch_mode": "pointer_array"}, "v1 bf16 NN 64x32x16", "v1 bf16 NN 64x*x16"),
    (
        {"dtype": "f32", "compute_type": "tf32"},
        "v1 f32 NN 64x32x16 compute=tf32",
        "v1 f32 NN 64x*x16 compute=tf32",
    ),
    (
        {"dtype": "f16", "compute_type": "f16"},
        "v1 f16 NN 64x32x16 compute=f16",
        "v1 f16 NN 64x*x16 compute=f16",
    ),
    ({"alpha": 0.5}, "v1 bf16 NN 64x32x16 alpha", "v1 bf16 NN 64x*x16 alpha"),
    ({"beta": 2}, "v1 bf16 NN 64x32x16 beta", "v1 bf16 NN 64x*x16 beta"),
    ({"beta": 1, "in_place": True}, "v1 bf16 NN 64x32x16 beta,in_place", "v1 bf16 NN 64x*x16 beta,in_place"),
    ({"in_place": True}, "v1 bf16 NN 64x32x16", "v1 bf16 NN 64x*x16"),
    ({"alignment": 8}, "v1 bf16 NN 64x32x16 align=8", "v1 bf16 NN 64x*x16 align=8"),
    ({"alignment": 16}, "v1 bf16 NN 64x32x16", "v1 bf16 NN 64x*x16"),
    ({"epilogue": "bias"}, "v1 bf16 NN 64x32x16 bias", "v1 bf16 NN 64x*x16 bias"),
    ({"epilogue": "relu"}, "v1 bf16 NN 64x32x16 relu", "v1 bf16 NN 64x*x16 relu"),
    ({"epilogue": "relu_bias"}, "v1 bf16 NN 64x32x16 relu_bias", "v1 bf16 NN 64x*x16 relu_bias"),
    ({"epilogue": "gelu"}, "v1 bf16 NN 64x32x16 gelu", "v1 bf16 NN 64x*x16 gelu"),
    ({"epilogue": "gelu_bias"}, "v1 bf16 NN 64x32x16 gelu_bias", "v1 bf16 NN 64x*x16 gelu_bias"),
    (
        {"epilogue": "bias", "bias_type": "f32"},
        "v1 bf16 NN 64x32x16 bias bias_type=f32",
        "v1 bf16 NN 64x*x16 bias bias_type=f32",
    ),
    (
        {"dtype": "fp8", "scale_a": "row"},
        "v1 f8e4m3 NN 64x32x16 scales=row,scalar",
        "v1 f8e4m3 NN 64x*x16 scales=row,scalar",
    ),
    (
        {"dtype": "fp8", "scale_b": "none"},
        "v1 f8e4m3 NN 64x32x16 scales=scalar,none",
        "v1 f8e4m3 NN 64x*x16 scales=scalar,none",
    ),
    (
        {"scale_a": "scalar"},
        "v1 bf16 NN 64x32x16 scales=scalar,none",
        "v1 bf16 NN 64x*x16 scales=scalar,none",
    ),
    (
        {"reduction": "precise"},
        "v1 bf16 NN 64x32x16 reduction=precise",
        "v1 bf16 NN 64x*x16 reduction=precise",
    ),
    ({"reduction": "any"}, "v1 bf16 NN 64x32x16 reduction=any", "v1 bf16 NN 64x*x16 reduction=any"),
]


@pytest.mark.parametrize(("fields", "key", "family"), KEYS, ids=[str(fields) for fields, _, _ in KEYS])
def test_a_problem_keeps_its_key_and_family(fields, key, family):
    problem = Problem(**PLAIN | fields)
    assert (problem.key, problem.family) == (key, family)


def test_the_words_keep_their_order():
    layout = {"batch": 2, "batch_mode": "pointer_array", "lda": 72, "alignment": 4}
    types = {"dtype": "f32", "compute_type": "tf32", "bias_type": "f16", "scale_a": "row"}
    problem = Problem(**PLAIN | layout | types, alpha=2, beta=1, epilogue="gelu_bias", reduction="any")
    words = (
        "compute=tf32 pointer_array alpha beta align=4 gelu_bias bias_type=f16 scales=row,none reduction=any"
    )
    assert problem.key == f"v1 f32 NN 64x32x16 batch=2 lda=72 {words}"
    assert problem.family == f"v1 f32 NN 64x*x16 batch=2 {words}"
