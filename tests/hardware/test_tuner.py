from contextlib import closing

import pytest

from benchmarks.kinds import KINDS, problem_of
from gemmtune.errors import Unfit, Untunable
from gemmtune.model import Config, Problem, Settings, Solution
from gemmtune.tuner.devices import open_library
from gemmtune.tuner.tuner import Tuner
from tests.hardware.architectures import expected_of
from tests.support.accuracy import assert_accurate

SKINNY = Problem.linear(48, 7168, 256, "bf16")


@pytest.fixture(scope="module")
def tuner(gpu):
    with Tuner(gpu) as tuner:
        yield tuner


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_gemm_is_tuned_and_right_or_refused_as_its_architecture_demands(tuner, kind):
    expected = expected_of(tuner.target)
    try:
        result = tuner.tune(problem_of(kind), Settings(budget_s=0.2))
    except Untunable as refusal:
        if refusal.reason != "no_solution" or kind in expected.supported:
            raise
        if kind in expected.refused:
            return
        pytest.skip(f"{tuner.target.arch} need not support it: {refusal}")
    assert kind not in expected.refused
    assert_accurate(result)
    assert [rejection for rejection in result.rejections if rejection.reason == "wrong_result"] == []


def test_another_process_rebuilds_the_winner_for_each_workspace(tuner, gpu):
    result = tuner.tune(SKINNY, Settings())
    with closing(open_library(gpu)) as library, closing(library.plan(SKINNY)) as plan:
        assert library.target == result.target
        for workspace_bytes in (result.settings.workspace_bytes, 1 << 20, 0):
            solution = result.within(workspace_bytes).solution
            assert plan.rebuild(solution, workspace_bytes).solution.name == solution.name


@pytest.mark.parametrize(
    "solution",
    [
        Solution(name="nothing"),
        Solution(index=2**31 - 1, config=Config(id=2**31 - 1)),
        Solution(index=-1, config=Config(id=66, tile=99_999, split_k=-7, cluster=70_000)),
    ],
)
def test_a_made_up_solution_is_unfit(gpu, solution):
    with closing(open_library(gpu)) as library, closing(library.plan(SKINNY)) as plan, pytest.raises(Unfit):
        plan.rebuild(solution, 1 << 20)


def test_a_problem_too_large_for_the_card_is_refused_with_its_sizes(tuner):
    with pytest.raises(Untunable, match=r"needs [\d,]+ MiB .* in all"):
        tuner.tune(Problem(m=900_000, n=900_000, k=64, dtype="bf16"), Settings())
