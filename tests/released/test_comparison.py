import pytest

from tests.released.comparison import REQUIRED, assert_kept, losses, steady

OLD = {"rows": [{"m": 1, "verified": True}], REQUIRED: ["m"]}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"more": 1, "rows": [{"m": 1, "verified": True, "groups": 8}]}, []),
        ({REQUIRED: []}, []),
        ({REQUIRED: ["m", "n"]}, ["/n is now required"]),
        ({"rows": [{"verified": True}]}, ["/rows/0/m is gone"]),
        ({"rows": [{"m": 2, "verified": True}]}, ["/rows/0/m was 1 and is 2"]),
        ({"rows": [{"m": 1, "verified": 1}]}, ["/rows/0/verified was True and is 1"]),
        ({"rows": []}, ["/rows had 1 items and has 0"]),
        ({"rows": OLD["rows"] * 2}, ["/rows had 1 items and has 2"]),
        ({"rows": [None]}, ["/rows/0 was {'m': 1, 'verified': True} and is None"]),
    ],
)
def test_everything_but_an_addition_is_a_loss(changes, expected):
    assert list(losses(OLD, OLD | changes)) == expected


def test_a_loss_fails_and_so_does_comparing_nothing():
    with pytest.raises(AssertionError, match="/rows is gone"):
        assert_kept(OLD, {})
    with pytest.raises(AssertionError, match="nothing to compare"):
        assert_kept([], [])


def test_a_jobs_id_may_differ_between_runs_but_not_a_results():
    job, result = {"id": "a", "priority": 0, "error": None}, {"id": "b", "detail": "why"}
    assert steady([job, result]) == [job | {"id": "<text>"}, result | {"detail": "<text>"}]
