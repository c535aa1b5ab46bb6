import pytest

from gemmtune import Solution
from gemmtune.model import Baseline, Timing
from gemmtune.model.neighbours import borrow
from tests.client.cpu import DEFAULT, LAYER, TUNED, random, tuned

OTHER = "another kernel"


def at(n, winner=TUNED, time_us=40.0, **finalists_us):
    """The default takes 50 us."""
    names = {"tuned": TUNED, "other": OTHER}
    raced = tuple(
        Timing(solution=Solution(name=names[name]), time_us=us) for name, us in finalists_us.items()
    )
    return tuned(LAYER.with_n(n), winner, time_us=time_us, runners_up=raced, is_default=winner == DEFAULT)


def test_a_winner_on_both_sides_is_lent_and_marked():
    lent = borrow(LAYER.with_n(20), [at(8, OTHER), at(16), at(24, time_us=45.0), at(32, OTHER)])
    assert (lent.problem.n, lent.solution.name, lent.borrowed_from_n) == (20, TUNED, 24)
    assert lent.speedup == pytest.approx(50 / 45)


def test_the_winner_whose_weaker_side_is_stronger_is_lent():
    family = [at(16, TUNED, other=41.0), at(24, OTHER, tuned=40.5)]
    assert borrow(LAYER.with_n(20), family).borrowed_from_n == 16


@pytest.mark.parametrize(
    "family",
    [
        pytest.param([at(16)], id="nothing above"),
        pytest.param([at(24), at(32)], id="nothing below"),
        pytest.param([at(16), at(24, OTHER)], id="never raced on the other side"),
        pytest.param([at(16), at(24, DEFAULT, 50.0, tuned=55.0)], id="lost on the other side"),
        pytest.param([at(16), at(24, time_us=49.5)], id="won too narrowly"),
        pytest.param([at(16), at(24, OTHER, tuned=45.0)], id="far behind the other side's winner"),
        pytest.param([at(16), at(64)], id="too far apart"),
        pytest.param([at(16, DEFAULT, 50.0, other=9.0), at(24, DEFAULT, 50.0, other=9.0)], id="unchecked"),
        pytest.param([at(16), tuned(LAYER.with_n(24).replace(lda=16))], id="another layout"),
        pytest.param([at(16), tuned(LAYER.with_n(24).replace(epilogue="bias"))], id="another epilogue"),
    ],
)
def test_nothing_is_lent_without_support_from_both_sides(family):
    assert borrow(LAYER.with_n(20), family) is None


@pytest.mark.parametrize(
    ("below", "above", "gain_us"),
    [
        ((60, True), (80, True), 30),
        ((60, True), (39, False), None),
        (None, (39, False), None),
        (None, None, 10),
    ],
)
def test_a_lent_winner_has_beaten_pytorch_only_if_it_never_lost_to_it(below, above, gain_us):
    family = [
        tuned(LAYER.with_n(n), pytorch=raced and Baseline(version="2", time_us=raced[0], is_beaten=raced[1]))
        for n, raced in ((16, below), (24, above))
    ]
    assert borrow(LAYER.with_n(20), family).gain_over_pytorch_us() == pytest.approx(gain_us)


def test_a_winner_that_needs_too_much_workspace_is_not_lent():
    greedy = Solution(name=TUNED, workspace_bytes=64)
    family = [tuned(LAYER.with_n(n), solution=greedy) for n in (16, 24)]
    assert borrow(LAYER.with_n(20), family, 64)
    assert borrow(LAYER.with_n(20), family, 63) is None


def test_a_client_borrows_only_when_asked(client_with, launched):
    for asked in (False, True):
        client = client_with(at(16), at(24), borrow=asked)
        client.linear(random(20, 12), random(7, 12))
        assert client.stats().borrowed == asked
    assert launched == [DEFAULT, TUNED]
    assert client.solve(LAYER.with_n(20)).borrowed_from_n == 24


def test_a_borrowed_solution_is_confirmed_at_the_real_size(client_with):
    four_parts = "threads=auto order=direct split=n4"  # exists from 256 columns
    client = client_with(at(200, four_parts), at(300, four_parts), borrow=True)
    assert client.solve(LAYER.with_n(260))
    assert client.solve(LAYER.with_n(250)) is None
    assert client.stats().rejections == {"unknown": 1}
