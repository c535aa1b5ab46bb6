"""The rules that several packages share: same kernel, current result, naming a target, merging demand."""

from datetime import UTC, datetime
from itertools import permutations

import pytest
from pydantic import ValidationError

from gemmtune.errors import NotFound, Refused
from gemmtune.model import Config, Demand, Solution, StoredResult, Target
from gemmtune.model.history import current_of
from gemmtune.model.target import match_target, nearest_target
from gemmtune.model.value import INT64_MAX
from gemmtune.model.workload import merge_demands
from tests.factories import GENERATED, H100, LAYER, MI300X, make_best, make_result

UPGRADED = Target(**{**dict(MI300X), "id": "", "version": "100300"})


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ({"index": 1, "name": "a"}, {"index": 1, "name": "a", "workspace_bytes": 8}, True),
        ({"index": 1, "name": "a"}, {"index": 2, "name": "a"}, True),
        ({"index": 1, "name": "a"}, {"index": 1, "name": "b"}, False),
        ({"index": 0, "name": "a"}, {"index": 0}, True),
        ({"index": 1, "name": "a"}, {"index": 2}, False),
        ({"config": Config(id=6), "name": "a"}, {"config": Config(id=6)}, True),
        ({"config": Config(id=6)}, {"config": Config(id=6, tile=2)}, False),
        ({"index": 1}, {"index": 1, "provider": "rocblas"}, False),
        ({"name": "a"}, {"name": "a", "provider": "triton"}, False),
    ],
)
def test_the_same_kernel(one, other, same):
    one, other = Solution(**one), Solution(**other)
    assert (one.matches(other), other.matches(one)) == (same, same)


def stored(day, name, standing="active", **changes):
    made = make_result(solution=Solution(name=name), created_at=datetime(2026, 1, day, tzinfo=UTC), **changes)
    return StoredResult(**dict(made), standing=standing)


@pytest.mark.parametrize(
    ("history", "day"),
    [
        ([stored(1, "a"), stored(2, "b"), stored(3, "c", verified=False)], 2),
        ([stored(1, "a"), stored(2, "a", "rolled_back")], 1),
        ([stored(1, "a"), stored(2, "b"), stored(3, "b", "quarantined"), stored(4, "b")], 1),
        ([stored(1, "a", "quarantined", best=make_best()), stored(2, "b", best=make_best())], None),
        ([stored(1, "a", "quarantined", best=make_best()), stored(2, "a")], None),
        ([stored(1, "a", "quarantined", best=make_best(), is_default=True), stored(2, "a")], 2),
    ],
)
def test_the_current_result_does_not_depend_on_the_order_of_arrival(history, day):
    chosen = [current_of(order) for order in permutations(history)]
    assert {each and each.created_at.day for each in chosen} == {day}


def test_best_is_left_out_of_a_workspace_that_it_does_not_fit():
    result = make_result(best=make_best(GENERATED.model_copy(update={"workspace_bytes": 64})))
    assert result.within(64) is result
    assert result.within(63) == result.model_copy(update={"best": None})


def test_another_providers_solution_cannot_stand_where_the_release_would_run_it():
    for fields in ({"solution": GENERATED}, {"alternatives": [make_best()]}):
        with pytest.raises(ValidationError, match="goes in `best`"):
            make_result(**fields)


@pytest.mark.parametrize("name", [H100.id, H100.id[:6].upper(), H100.id[3:9], " h100", "sm_90", "cublaslt"])
def test_a_target_is_named_by_its_id_or_by_part_of_its_description(name):
    assert match_target([MI300X, H100], name) == H100


@pytest.mark.parametrize(("name", "error"), [(None, Refused), ("mi300", Refused), ("b200", NotFound)])
def test_a_name_that_is_not_one_targets_is_refused_with_the_choices(name, error):
    with pytest.raises(error, match=UPGRADED.id):
        match_target([MI300X, UPGRADED, H100], name)


def test_the_nearest_target_differs_least():
    assert nearest_target(MI300X, [H100, UPGRADED]) == UPGRADED


def test_demands_with_one_key_are_merged_in_their_first_spelling_and_place():
    respelled, other = LAYER.replace(alignment=64), LAYER.with_n(1)
    demands = [Demand(problem=LAYER, calls=2), Demand(problem=other, calls=INT64_MAX)]
    demands += [Demand(problem=respelled, calls=3), Demand(problem=other)]

    assert list(merge_demands(demands).values()) == [
        Demand(problem=LAYER, calls=5),
        Demand(problem=other, calls=INT64_MAX),
    ]
