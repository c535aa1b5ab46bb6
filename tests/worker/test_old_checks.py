"""Results that passed only the first version of the numeric check."""

import pytest

from gemmtune.cache import Database
from gemmtune.errors import WrongIncumbent
from gemmtune.model import Problem, Settings, Solution
from tests.factories import MI300X, make_result
from tests.worker.scripted import ScriptedTuner, demands, layer
from tests.worker.test_run import calls_of, execute

FP8, PRECISE, LOSSY = Problem.linear(8, 4096, 4096, "f8e4m3fnuz"), layer(8), layer(9)


@pytest.fixture
def store(tmp_path):
    with Database(tmp_path / "results.db") as database:
        for problem in (FP8, PRECISE, LOSSY):
            solution = Solution(index=1, name="old", lossy_reduction=problem == LOSSY)
            old = make_result(problem, solution=solution, settings=Settings(), check_version=1)
            database.results.add(old)
        yield database


def test_they_stay_usable_and_tune_checks_the_low_precision_ones_again(store):
    assert all(store.results.lookup(MI300X.id, [FP8, PRECISE, LOSSY]))
    calls = calls_of(store, demands(FP8, PRECISE, LOSSY))
    assert {call.problem: call.incumbent.name for call in calls} == {FP8: "old", LOSSY: "old"}
    assert calls_of(store, demands(FP8, PRECISE, LOSSY)) == []


def test_one_that_proves_wrong_is_quarantined_even_if_nothing_replaces_it(store):
    def refuse(*_):
        raise WrongIncumbent("wrong_result", "The current result is wrong too")

    [failure] = execute(store, [ScriptedTuner(before=refuse)], demands(FP8)).failed
    assert failure.why.endswith("and is now quarantined")
    assert store.results.lookup(MI300X.id, [FP8]) == [None]
