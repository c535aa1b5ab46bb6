"""Every kind of GEMM through the real tuner. The fake knows a problem only from its descriptors."""

from contextlib import closing
from unittest import mock

import pytest

from gemmtune.errors import Untunable
from gemmtune.model import Settings
from gemmtune.tuner.devices import Device
from gemmtune.tuner.tuner import Tuner
from tests.cublaslt.common import lt, small
from tests.support.accuracy import assert_accurate

KINDS = [
    *({"dtype": dtype} for dtype in ("f64", "f32", "f16", "bf16", "i8", "f8e4m3")),
    *({"trans_a": a, "trans_b": b} for a, b in ("NN", "NT", "TT")),
    *({"epilogue": epilogue} for epilogue in ("bias", "relu", "relu_bias", "gelu", "gelu_bias")),
    {"epilogue": "bias", "bias_type": "f32"},
    {"dtype": "f32", "compute_type": "tf32"},
    {"compute_type": "f16", "alpha": 2, "beta": 3},
    {"d_type": "f32"},
    {"dtype": "i8", "alpha": 3, "beta": 2},
    {"dtype": "f64", "alpha": -2, "beta": 3},
    {"dtype": "f8e4m3", "b_type": "f8e5m2", "d_type": "f16", "epilogue": "bias"},
    {"dtype": "f8e4m3", "d_type": "f8e4m3"},
    {"dtype": "f8e4m3", "d_type": "f8e4m3", "beta": 1},
    {"dtype": "f8e4m3", "scale_a": "none", "scale_b": "none"},
    {"dtype": "f8e4m3", "scale_a": "row", "scale_b": "row"},
    {"dtype": "f8e4m3", "scale_a": "block2d", "scale_b": "block", "m": 144, "n": 8, "k": 2304},
    {"dtype": "f8e4m3", "scale_a": "block", "scale_b": "block2d", "n": 132, "k": 272},
    {"beta": 1, "in_place": True},
    {"beta": 1, "lda": 115, "ldb": 119, "ldc": 85, "ldd": 96, "alignment": 2},
    {"n": 1, "ldd": 1},
    {"batch": 3},
    {"batch": 3, "stride_a": 0, "beta": 1, "stride_c": 0},
    {"batch": 3, "ldd": 240, "stride_d": 80},
    {"batch": 3, "batch_mode": "pointer_array", "beta": 1},
]
REFUSED = [
    {"dtype": "f8e4m3fnuz"},
    {"epilogue": "bias", "bias_type": "f8e5m2fnuz"},
    {"dtype": "f8e4m3", "trans_a": "N", "trans_b": "T"},
    {"dtype": "f16", "b_type": "bf16"},
    {"dtype": "f8e4m3", "scale_a": "block2d", "scale_b": "block", "n": 3},
]


@pytest.fixture(scope="module")
def tuner(fake_h100):
    with fake_h100.for_children(), Tuner(Device("cuda")) as tuner:
        yield tuner


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: small(**kind).key)
def test_the_descriptors_give_the_product_that_the_tuner_expects(tuner, kind):
    result = tuner.tune(small(**kind), Settings(budget_s=0.05))
    assert_accurate(result)
    assert {rejection.reason for rejection in result.rejections} <= {"workspace", "lossy_reduction"}


@pytest.mark.parametrize("kind", REFUSED, ids=lambda kind: small(**kind).key)
def test_a_kind_without_kernels_is_a_permanent_outcome(tuner, kind):
    with pytest.raises(Untunable, match="not supported here") as caught:
        tuner.tune(small(**kind), Settings())
    assert caught.value.reason == "no_solution"
    assert caught.value.permanent


@pytest.mark.parametrize(("compute_type", "name"), [("f32", "32F"), ("tf32", "32F_FAST_TF32")])
def test_tf32_is_used_only_when_asked_for(library, compute_type, name):
    """The fake's numbers are the same for both."""
    from nvmath.bindings.cublas import ComputeType

    spy = mock.patch.object(lt(), "matmul_desc_create", wraps=lt().matmul_desc_create)
    with spy as create, closing(library.plan(small(dtype="f32", compute_type=compute_type))):
        assert create.call_args.args[0] == ComputeType[f"COMPUTE_{name}"]
