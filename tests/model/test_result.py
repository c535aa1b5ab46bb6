import pytest
from pydantic import ValidationError

from gemmtune.model import Choice, Settings, Solution, Target
from tests.factories import H100, MI300X, make_result


def choice(limit_bytes, needed_bytes, time_us):
    solution = Solution(index=needed_bytes, workspace_bytes=needed_bytes)
    times = {"time_us": time_us, "default_time_us": 90.0}
    return Choice(workspace_limit_bytes=limit_bytes, solution=solution, is_default=False, **times)


@pytest.mark.parametrize(
    "change",
    [
        {"device_name": "AMD Instinct MI325X"},
        {"arch": "gfx942:sramecc+:xnack+"},
        {"compute_units": 228},
        {"version": "100201"},
        {"revision": "other"},
        {"build_digest": "other"},
    ],
)
def test_every_field_counts_in_a_targets_id(change):
    assert Target(**MI300X.model_dump(exclude={"id"}) | change).id != MI300X.id


def test_a_targets_id_keeps_its_value():
    assert MI300X.id == "t1-f641323d4a9ead04"


def test_a_target_cannot_claim_anothers_id():
    with pytest.raises(ValidationError, match="does not match the other fields"):
        Target(**H100.model_dump() | {"id": MI300X.id})


def test_a_request_gets_the_fastest_solution_that_fits_its_workspace():
    winner = Solution(index=1, workspace_bytes=5 << 20)
    result = make_result(solution=winner, alternatives=(choice(1 << 20, 4096, 45.0), choice(0, 0, 60.0)))
    assert result.within(None) == result.within(5 << 20) == result
    assert (result.within(1 << 20).solution.index, result.within(1 << 20).speedup) == (4096, 2.0)
    assert result.within(4095).time_us == 60.0
    assert make_result(solution=winner).within(0) is None


@pytest.mark.parametrize(
    ("wanted", "covered"),
    [
        ({}, True),
        ({"budget_s": 1, "workspace_bytes": 0, "verify": False}, True),
        ({"workspace_bytes": 76 << 20}, True),
        ({"budget_s": 3}, False),
        ({"exhaustive": True}, False),
        ({"workspace_bytes": 77 << 20}, False),
    ],
)
def test_only_more_effort_tunes_again(wanted, covered):
    assert Settings().covers(Settings(**wanted), MI300X) is covered


def test_an_unchecked_search_does_not_stand_for_a_checked_one():
    assert not Settings(verify=False, exhaustive=True).covers(Settings(), MI300X)
