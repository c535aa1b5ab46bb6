"""Which proposals count as a kernel that has been tried already."""

import pytest

from gemmtune.model import Config, Solution
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.candidates import Candidates
from gemmtune.tuner.runner import Rejected, Screened

NAMED = Solution(index=1, name="k")
CONFIGURED = Solution(config=Config(id=1), name="algo1")


class Refusing:
    def __init__(self, refused=None, reason="unsupported"):
        self.refused, self.reason, self.asked = refused, reason, []

    def screen(self, solution, best_us, allow_lossy, limit_bytes):
        self.asked.append(solution)
        if solution == self.refused:
            raise Rejected(self.reason, "no")
        return Screened(solution, 10)


def screen(runner, *proposals, quarantined=()):
    candidates = Candidates(runner, Budget(None, lambda: 0), quarantined)
    return [candidates.screen(proposal) is not None for proposal in proposals]


def changed(solution, **changes):
    return solution.model_copy(update=changes)


@pytest.mark.parametrize(
    ("refused", "real"), [(changed(NAMED, index=2), NAMED), (changed(CONFIGURED, name="old"), CONFIGURED)]
)
def test_a_refused_hint_does_not_bar_the_kernel_that_it_resembles(refused, real):
    runner = Refusing(refused)
    assert screen(runner, refused, real) == [False, True]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_kernel_is_tried_once_whatever_workspace_it_is_proposed_with(crashes):
    runner = Refusing(CONFIGURED if crashes else None, "crashed")
    assert screen(runner, CONFIGURED, changed(CONFIGURED, workspace_bytes=8)) == [not crashes] * 2
    assert runner.asked == [CONFIGURED]


def test_each_solution_of_a_custom_kernel_is_timed_though_they_share_a_name():
    runner = Refusing()
    screen(runner, NAMED, changed(NAMED, index=2))
    assert len(runner.asked) == 2


def test_a_quarantine_reaches_the_kernel_under_another_index_or_without_its_name():
    proposals = (changed(NAMED, index=2), changed(NAMED, name=""), Solution(index=3, name="other"))
    assert screen(Refusing(), *proposals, quarantined=[NAMED]) == [False, False, True]
