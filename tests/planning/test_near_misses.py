import pytest

from gemmtune.model import Problem
from gemmtune.planning.near_misses import NearMisses
from tests.factories import LAYER

FP8 = Problem.linear(tokens=128, in_features=4096, out_features=6144, dtype="f8e4m3")


def differences(wanted, *known):
    near = NearMisses(known).find(wanted)
    return near and [(each.aspect, each.wanted, each.found) for each in near.differences]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (Problem(m=6144, n=128, k=4096, dtype="bf16"), ("transposes", "NN", "TN")),
        (LAYER.with_n(129), ("token count", "129", "128")),
        (FP8, ("type", "f8e4m3", "bf16")),
        (LAYER.replace(epilogue="gelu_bias"), ("epilogue", "gelu_bias", "none")),
        (LAYER.replace(lda=4100, ldb=8192), ("leading dimension", "lda=4100 ldb=8192", "packed")),
        (LAYER.replace(batch=4), ("batch", "4", "1")),
        (LAYER.replace(alignment=4), ("alignment", "align=4", "default")),
        (LAYER.replace(beta=1), ("beta", "beta", "default")),
        (Problem.linear(6144, 4096, 128, "bf16"), ("order of m and n", "128x6144", "6144x128")),
    ],
)
def test_the_one_difference_is_named(wanted, expected):
    assert differences(wanted, LAYER) == [expected]


def test_scales_are_a_difference():
    assert differences(FP8.replace(scale_a="row", scale_b="row"), FP8) == [("scales", "row,row", "default")]


def test_the_fewest_differences_win_and_then_the_nearest_token_count():
    with_bias = [LAYER.replace(epilogue="bias").with_n(n) for n in range(129, 200)]
    found = differences(LAYER, *with_bias, LAYER.with_n(1), LAYER.with_n(240), LAYER.with_n(512))
    assert found == [("token count", "128", "240")]


def test_other_weights_or_many_differences_are_no_near_miss():
    assert differences(Problem.linear(128, 4096, 4096, "bf16"), LAYER) is None
    assert differences(FP8.with_n(1).replace(epilogue="bias"), LAYER) is None
