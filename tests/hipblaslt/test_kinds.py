"""Every kind of GEMM through the real tuner. Its reference and the rig's arithmetic share no code."""

import re
from contextlib import closing, suppress

import pytest

from benchmarks import kinds
from gemmtune.errors import Untunable
from gemmtune.model import Settings
from gemmtune.tuner.devices import Device, open_library
from tests.hardware.architectures import expected_of
from tests.hipblaslt.common import EXHAUSTIVE, LAYER, WORKSPACE, small
from tests.support.accuracy import assert_accurate
from tests.support.rig import GFX1201, read_launches

KINDS = [
    *({"dtype": dtype} for dtype in ("f64", "f32", "f16", "bf16", "i8", "f8e4m3", "f8e5m2")),
    *({"dtype": "f32", "trans_a": a, "trans_b": b} for a, b in ("NN", "NT", "TN")),
    *({"epilogue": epilogue} for epilogue in ("bias", "relu", "relu_bias", "gelu", "gelu_bias")),
    {"epilogue": "bias", "bias_type": "f32"},
    {"dtype": "f32", "compute_type": "tf32"},
    {"dtype": "f16", "compute_type": "f16", "alpha": 2, "beta": 3},
    {"dtype": "f16", "d_type": "f32"},
    {"c_type": "f16", "d_type": "bf16"},
    {"dtype": "i8", "alpha": 3, "beta": 2},
    {"dtype": "i8", "d_type": "i8"},
    {"dtype": "f8e4m3", "b_type": "f8e5m2", "d_type": "f16", "epilogue": "bias"},
    {"dtype": "f8e4m3", "d_type": "f8e4m3"},
    {"dtype": "f8e4m3", "scale_a": "none", "scale_b": "none"},
    {"dtype": "f8e4m3", "scale_a": "row", "scale_b": "row", "trans_b": "N"},
    {"dtype": "f64", "alpha": -2, "beta": 3},
    {"beta": 1, "in_place": True},
    {"beta": 1, "lda": 1003, "ldb": 47, "ldc": 205, "ldd": 256, "alignment": 2},
    {"n": 1, "ldd": 1},
    {"batch": 3},
    {"batch": 3, "stride_a": 0, "beta": 1, "stride_c": 0},
    {"batch": 3, "ldd": 600, "stride_d": 200},
]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: small(**kind).key)
def test_the_winner_is_checked_and_nothing_is_rejected(tuner, kind):
    result = tuner.tune(small(**kind), Settings(budget_s=0.1))
    assert_accurate(result)
    assert result.rejections == ()


@pytest.mark.parametrize("kind", [{"dtype": "f8e5m2fnuz"}, {"batch": 3, "batch_mode": "pointer_array"}])
def test_a_kind_without_kernels_is_a_permanent_outcome(tuner, kind):
    with pytest.raises(Untunable, match="not supported by hipBLASLt") as caught:
        tuner.tune(small(**kind), EXHAUSTIVE)
    assert caught.value.reason == "no_solution"
    assert caught.value.permanent


def test_fnuz_on_a_gpu_without_it_is_told_what_to_write(tuner):
    with pytest.raises(Untunable, match="gfx1201 has no FNUZ fp8; use f8e5m2 in place of f8e5m2fnuz"):
        tuner.tune(small(dtype="f8e5m2fnuz"), EXHAUSTIVE)


def kinds_with_kernels():
    found = set()
    with closing(open_library(Device("hip"))) as library:
        for kind in kinds.KINDS:
            with suppress(Untunable), closing(library.plan(kinds.problem_of(kind))) as plan:
                plan.default(WORKSPACE)
                found.add(kind)
        return library.target, found


@pytest.mark.parametrize("device", [{}, GFX1201], ids=["gfx90a", "gfx1201"])
def test_the_library_has_the_kinds_that_the_hardware_tests_expect(rig, device):
    target, found = rig.call(kinds_with_kernels, **device)
    supported, refused = expected_of(target)
    assert (supported - found, refused & found) == (set(), set())


def test_an_exhaustive_search_agrees_with_hipblaslt_bench_in_a_quarter_of_its_launches(
    rig, new_tuner, tmp_path
):
    sizes = f"-m {LAYER.m} -n {LAYER.n} -k {LAYER.k} --transA T --transB N -r bf16_r --compute_type f32_r"
    printed = rig.bench(
        f"{sizes} --algo_method all --use_gpu_timer --print_kernel_info", log=tmp_path / "bench"
    )
    *tried, (index, name) = re.findall(r"Solution index: (\d+)\s+--Solution name: +(\S+)", printed)
    with new_tuner(log=tmp_path / "ours") as tuner:
        result = tuner.tune(LAYER, EXHAUSTIVE)
    theirs, ours = read_launches(tmp_path / "bench"), read_launches(tmp_path / "ours")

    assert result.solution.name == name
    # The library lists twins in the order of their addresses, which changes from run to run.
    twins = {int(other) for other, same in tried if same == name}
    assert {result.solution.index, int(index)} <= twins
    assert result.verified
    assert result.candidates_timed == len({name for _, name in tried})
    assert set(ours) == set(theirs)
    assert len(ours) <= len(theirs) / 4
