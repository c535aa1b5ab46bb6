"""Over types, K and epilogues: the check catches every mutant, and refuses no right kernel."""

import os
from contextlib import suppress
from dataclasses import replace
from random import Random

import pytest

from gemmtune.model import Problem
from gemmtune.tuner.runner import Rejected
from tests.tuner.mutants import FAULTS, Simulated, checking

SEEDS = int(os.environ.get("GEMMTUNE_TEST_MUTANT_SEEDS", "3"))
# With whether split K may be summed in the output's type.
TYPES = {
    "f64": ({"dtype": "f64"}, False),
    "f32": ({"dtype": "f32"}, True),
    "tf32": ({"dtype": "f32", "compute_type": "tf32"}, False),
    "f16": ({"dtype": "f16"}, False),
    "f16, lossy": ({"dtype": "f16"}, True),
    "f16 sums": ({"dtype": "f16", "compute_type": "f16"}, False),
    "bf16": ({"dtype": "bf16"}, False),
    "bf16, lossy": ({"dtype": "bf16"}, True),
    "fp8": ({"dtype": "f8e4m3"}, False),
    "fnuz, lossy": ({"dtype": "f8e4m3fnuz", "b_type": "f8e5m2fnuz"}, True),
    "fp8 to e4m3": ({"dtype": "f8e4m3", "d_type": "f8e4m3"}, False),
    "fp8 to e5m2": ({"dtype": "f8e5m2", "d_type": "f8e5m2"}, False),
    "fp8 to e5m2, lossy": ({"dtype": "f8e4m3", "d_type": "f8e5m2"}, True),
    "int8": ({"dtype": "i8"}, False),
    "int8 to int8": ({"dtype": "i8", "d_type": "i8"}, False),
}
KS = (1, 2, 16, 100, 251, 1000, 4096, 8192, 16_384, 70_001)


def draw_kernel(types, rng):
    fields, lossy = TYPES[types]
    is_fp8, is_int8 = fields["dtype"].startswith("f8"), fields["dtype"] == "i8"
    k = rng.choice([k for k in KS if k <= 8192 or types != "f16 sums"])
    m, n = rng.choice([(1, 1), (3, 2), (20, 18)] if k > 1000 else [(1, 1), (40, 24), (270, 3)])
    scales = rng.choice(["scalar", "row"]) if is_fp8 else "none"
    epilogues = ["none", "relu"] if is_int8 else ["none", "bias", "relu", "relu_bias", "gelu", "gelu_bias"]
    problem = Problem(
        **fields,
        m=m,
        n=n,
        k=k,
        trans_a=rng.choice("NT"),
        trans_b=rng.choice("NT"),
        alpha=rng.choice([1, 3]),
        beta=rng.choice([0, 1, 3]),
        epilogue=rng.choice(epilogues),
        scale_a=scales,
        scale_b=scales,
        in_place="d_type" not in fields and rng.random() < 0.5,
    )
    splits = rng.choice([2] if "e5m2," in types else [2, 3, 7, 16]) if lossy else 0
    return Simulated(problem, splits=splits, interleaved=rng.random() < 0.5 and "e5m2," not in types)


def survivors(right, faults):
    """The faults that pass the check. The right kernel must pass it after them."""
    passed = []
    with checking(right.problem) as check:
        for fault in faults:
            with suppress(Rejected):
                check(replace(right, fault=fault))
                passed.append(fault)
        check(right)
    return passed


def assert_accepted(kernel):
    with checking(kernel.problem) as check:
        checked = check(kernel)
    assert checked.error <= checked.tolerance


@pytest.mark.parametrize("types", TYPES)
def test_no_right_kernel_is_refused(types):
    for seed in range(3 * SEEDS):
        assert_accepted(draw_kernel(types, Random(f"{types} {seed}")))


@pytest.mark.parametrize(("k", "splits"), [(28_672, 16), (53_248, 64)])
def test_many_interleaved_splits_summed_in_bf16_are_not_refused(k, splits):
    problem = Problem(m=256, n=4, k=k, dtype="bf16", trans_a="T")
    assert_accepted(Simulated(problem, splits=splits, interleaved=True))


def test_a_kernel_that_truncates_its_sums_is_not_refused_at_a_long_k():
    assert_accepted(Simulated(Problem(m=10, n=8, k=500_000, dtype="f16"), truncates=True))


@pytest.mark.parametrize("types", TYPES)
def test_every_mutant_is_caught(types):
    for seed in range(SEEDS):
        right = draw_kernel(types, Random(f"{types} {seed}"))
        faults = [fault for fault, applies in FAULTS.items() if applies(right.problem)]
        assert survivors(right, faults) == [], right.problem


@pytest.mark.parametrize(
    ("fields", "splits", "fault"),
    [
        ({"dtype": "bf16", "beta": 1}, 4, "ignores C"),
        ({"dtype": "bf16"}, 4, "drops the last term"),
        ({"dtype": "bf16", "k": 8192, "epilogue": "bias"}, 4, "ignores the bias"),
        ({"dtype": "f16", "compute_type": "f16", "k": 8192, "epilogue": "bias"}, 0, "ignores the bias"),
        ({"dtype": "f8e4m3", "d_type": "f8e5m2"}, 2, "writes zeros"),
        ({"dtype": "bf16"}, 0, "overwrites a"),
        ({"dtype": "bf16", "beta": 1}, 0, "overwrites c"),
        ({"dtype": "f8e4m3"}, 0, "uses scale_a for both"),
        ({"dtype": "f16", "compute_type": "f16", "m": 64, "k": 16_384}, 0, "reverses the end of B"),
        ({"dtype": "bf16", "m": 256, "n": 1, "k": 14_336, "trans_a": "T"}, 4, "reverses the end of B"),
        ({"dtype": "f8e4m3", "d_type": "f8e4m3", "m": 16, "n": 128}, 4, "reverses the end of B"),
        ({"dtype": "f8e4m3", "m": 20, "n": 18, "k": 28_672, "trans_a": "T"}, 4, "reverses the end of B"),
        ({"dtype": "f8e4m3", "d_type": "f8e4m3", "n": 16, "epilogue": "relu"}, 4, "reverses the end of B"),
        ({"dtype": "i8"}, 0, "reads half of a"),
    ],
)
def test_the_mutants_that_one_launch_on_fractions_lets_through_are_caught(fields, splits, fault):
    right = Simulated(Problem(**{"m": 512, "n": 64, "k": 4096} | fields), splits=splits)
    assert survivors(right, [fault]) == []
