import pytest

from gemmtune.errors import GemmtuneError
from gemmtune.model import Demand, Problem
from gemmtune.worker.overrides import override_fields

SIZES = {"m": 8, "n": 4, "k": 16}


def varied(problems, **fields):
    return [
        demand.problem
        for demand in override_fields([Demand(problem=problem) for problem in problems], fields)
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"batch": 3},
        {"d_type": "f32", "epilogue": "relu_bias"},
        {"alpha": 0.5, "beta": 1},
        {"reduction": "precise"},
        {"scale_a": "row", "scale_b": "row"},
    ],
    ids=str,
)
def test_a_varied_shape_is_the_problem_that_those_fields_would_have_made(fields):
    assert varied([Problem(**SIZES, dtype="fp8")], **fields) == [Problem(**SIZES, dtype="fp8", **fields)]


def test_tf32_leaves_other_types_alone():
    problems = [Problem(**SIZES, dtype="f32"), Problem(**SIZES, dtype="bf16")]
    assert [problem.compute_type for problem in varied(problems, compute_type="tf32")] == ["tf32", "f32"]


def test_an_option_that_fits_no_problem_is_refused():
    with pytest.raises(GemmtuneError, match="--tf32 is for f32 problems"):
        varied([Problem(**SIZES, dtype="bf16")], compute_type="tf32")


def test_problems_that_become_equal_add_their_calls():
    workload = [
        Demand(problem=Problem(**SIZES, dtype="f32", epilogue=name), calls=2) for name in ("none", "relu")
    ]
    assert [demand.calls for demand in override_fields(workload, {"epilogue": "gelu"})] == [4]
