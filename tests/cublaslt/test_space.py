"""The candidates that the backend finds by asking the library."""

import pickle
from contextlib import closing
from itertools import islice
from unittest import mock

import pytest

from benchmarks.problems import parse_name
from gemmtune.model import Solution
from tests.cublaslt.common import (
    LAYER,
    LAYER_NAME,
    VOCABULARY,
    VOCABULARY_NAME,
    WORKSPACE,
    config_of,
    lt,
    solution_of,
)
from tests.cublaslt.fake.recordings import IGNORE_CLUSTERS, recording

SQUARE_NAME, FP8_NAME = "bf16_TN_4096_1100_4096", "f8_TN_8192_16_3584"


def space_of(library, problem, hints=(), workspace_bytes=WORKSPACE, exhaustive=True):
    with closing(library.plan(problem)) as plan:
        return pickle.loads(pickle.dumps(plan.space(workspace_bytes, hints, exhaustive=exhaustive)))


def proposals(space, most=None):
    return [config_of(solution) for solution in islice(iter(space.propose, None), most)]


def test_the_heuristics_picks_come_first_and_then_the_hints(library):
    recorded = recording(LAYER_NAME)
    slow = sorted(recorded.rows)[:2]
    hints = [solution_of(slow[1]), Solution(index=7), *map(solution_of, (recorded.heuristic[2], slow[0]))]
    assert proposals(space_of(library, LAYER, hints), 10) == [*recorded.heuristic, slow[1], slow[0]]


@pytest.mark.parametrize("name", [VOCABULARY_NAME, SQUARE_NAME])
def test_an_exhaustive_space_has_all_that_was_recorded_once(library, name):
    problem, recorded = parse_name(name).replace(reduction="any"), recording(name)
    proposed = proposals(space_of(library, problem))
    # Left out on purpose: slices of K shorter than 128, and cluster shapes that make no difference.
    wanted = {
        config
        for config in recorded.rows
        if config.split_k * 128 <= problem.k and not (config.id in IGNORE_CLUSTERS and config.cluster)
    }
    assert len(proposed) == len(set(proposed))
    assert wanted - set(proposed) == set()
    assert not any(config.cluster for config in proposed if config.id in IGNORE_CLUSTERS)


@pytest.mark.parametrize("name", [LAYER_NAME, FP8_NAME])
def test_a_guided_walk_comes_near_the_recorded_best(library, name):
    recorded, space = recording(name), space_of(library, parse_name(name), exhaustive=False)
    times_us = []
    for solution in islice(iter(space.propose, None), 200):
        row = recorded.find(config_of(solution))
        space.learn(solution, row and row.time_us)
        times_us += [row.time_us] if row else []
    assert min(times_us) <= 1.02 * recorded.best_us


@pytest.mark.parametrize(("policy", "lossy"), [("default", True), ("precise", False)])
def test_the_policy_decides_on_lossy_sums_beyond_the_heuristics_picks(library, policy, lossy):
    proposed = proposals(space_of(library, VOCABULARY.replace(reduction=policy)))
    assert {config.reduction for config in proposed[8:]} == ({0, 1, 2} if lossy else {0, 2})


def test_nothing_is_split_into_a_workspace_that_is_too_small(library):
    proposed = proposals(space_of(library, VOCABULARY, workspace_bytes=1 << 20))
    assert {config.reduction for config in proposed} == {0, 1}


def test_an_aligned_problems_algorithms_are_not_offered_to_an_unaligned_one(library):
    assert 66 in {config.id for config in proposals(space_of(library, LAYER), 50)}
    for unaligned in (LAYER.replace(alignment=2), LAYER.replace(lda=769)):
        assert {config.id for config in proposals(space_of(library, unaligned))} == {16, 24, 42}


def test_problems_of_one_kind_share_a_survey(library):
    with mock.patch.object(lt(), "matmul_algo_get_ids", wraps=lt().matmul_algo_get_ids) as listing:
        for problem in (VOCABULARY, VOCABULARY.with_n(128), VOCABULARY.replace(epilogue="relu")):
            space_of(library, problem)
    assert listing.call_count == 2


def test_an_algorithm_that_is_listed_but_does_not_start_is_passed_over(library):
    with mock.patch.object(lt(), "matmul_algo_get_ids", return_value=(3, 24, 56)):
        assert {config.id for config in proposals(space_of(library, VOCABULARY))} == {24, 56}
