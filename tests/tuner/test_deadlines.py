"""When a problem, and not a kernel, is blamed for taking too long."""

import math

import pytest

from gemmtune.errors import Untunable
from gemmtune.model import Problem
from gemmtune.tuner.deadlines import Deadlines
from tests.factories import LAYER, MI300X

LARGE = Problem.linear(8192, 8192, 57_344, "bf16")


def test_one_hang_on_a_large_problem_costs_only_that_kernel():
    deadlines = Deadlines(LARGE, MI300X, budget_s=2, hang_timeout_s=20)
    deadlines.learn_of_hang("no answer")
    with pytest.raises(Untunable, match="no answer; raise the budget"):
        deadlines.learn_of_hang("no answer")


def test_a_measured_launch_may_take_five_budgets_unless_the_search_is_exhaustive():
    Deadlines(LAYER, MI300X, budget_s=math.inf, hang_timeout_s=20).learn(11e6)
    Deadlines(LAYER, MI300X, budget_s=2, hang_timeout_s=20).learn(9e6)
    with pytest.raises(Untunable, match=r"one launch takes 11\.0 s"):
        Deadlines(LAYER, MI300X, budget_s=2, hang_timeout_s=20).learn(11e6)
