"""What it takes to displace the default or the current winner."""

import pytest

from gemmtune.errors import WrongIncumbent
from gemmtune.model import Problem
from gemmtune.model.schedule import SWEEP_BUDGET_S
from gemmtune.tuner.runner import Rejected
from tests.tuner.scripted import MIB, Scripted, kernel, kernels

COMPUTE_BOUND = Problem.linear(tokens=700, in_features=3000, out_features=5000, dtype="bf16")
MEMORY_BOUND = COMPUTE_BOUND.replace(n=8)


def test_a_small_gain_that_sustained_load_turns_into_a_loss_is_dropped():
    result = Scripted(kernels(100, 98.8), loaded_us={kernel(0): 110, kernel(1): 113}).tune(COMPUTE_BOUND)
    assert (result.is_default, result.speedup, result.was_cut_short) == (True, 1, False)
    assert "not under sustained load" in result.notes[0]


@pytest.mark.parametrize(("loaded_us", "speedup"), [(109, 110 / 109), (100, 100 / 96)])
def test_one_that_lasts_is_kept_and_the_smaller_of_its_two_gains_is_claimed(loaded_us, speedup):
    result = Scripted(kernels(100, 96), loaded_us=kernels(110, loaded_us)).tune(COMPUTE_BOUND)
    assert (result.solution, result.notes) == (kernel(1), ())
    assert (result.default_time_us, result.speedup) == pytest.approx((100, speedup), rel=0.005)


@pytest.mark.parametrize(("loaded_us", "winner"), [((110, 90, 95), 1), ((110, 90, 89), 2), ((90, 95, 94), 0)])
def test_the_current_winner_is_raced_under_load_too(loaded_us, winner):
    runner = Scripted(kernels(100, 80, 78), loaded_us=kernels(*loaded_us))
    assert runner.tune(COMPUTE_BOUND, incumbent=kernel(1)).solution.index == winner


@pytest.mark.parametrize(
    ("problem", "times_us"),
    [(MEMORY_BOUND, (100, 98)), (COMPUTE_BOUND, (100, 80)), (COMPUTE_BOUND, (20_000, 19_500))],
)
def test_no_time_is_spent_on_load_where_it_cannot_change_the_winner(problem, times_us):
    runner = Scripted(kernels(*times_us))
    assert (runner.tune(problem).solution, runner.loads) == (kernel(1), 0)


def test_a_small_gain_that_the_budget_cannot_confirm_is_not_claimed():
    hurried = Scripted(kernels(100, 98)).tune(COMPUTE_BOUND, budget_s=0.08)
    assert (hurried.is_default, hurried.was_cut_short) == (True, True)
    again = Scripted(kernels(100, 98)).tune(COMPUTE_BOUND, incumbent=kernel(1), budget_s=0.08)
    assert again.solution == kernel(1)


@pytest.mark.parametrize(("launch_us", "gain"), [(100, 1.02), (1000, 1.02), (2000, 1.07), (8000, 1.07)])
def test_a_sweeps_budget_keeps_a_gain_that_lasts(launch_us, gain):
    runner = Scripted(kernels(launch_us, launch_us / gain, *[1.05 * launch_us] * 2000))
    assert runner.tune(COMPUTE_BOUND, budget_s=SWEEP_BUDGET_S).solution == kernel(1)


@pytest.mark.parametrize("incumbent", [None, kernel(1)])
def test_a_kernel_that_crashes_under_load_does_not_win(incumbent):
    def crash(*_):
        raise Rejected("crashed", "the process ended")

    runner = Scripted(kernels(100, 98))
    runner.times_under_load_us = crash
    result = runner.tune(COMPUTE_BOUND, incumbent=incumbent)
    assert (result.is_default, [each.solution for each in result.rejections]) == (True, [kernel(1)])


@pytest.mark.parametrize("seed", range(5))
def test_a_hurried_search_keeps_the_current_winner_and_its_picks_for_less_workspace(seed):
    times_us = {kernel(0): 129, kernel(1, 8 * MIB): 100, kernel(2, MIB): 110, kernel(3): 120}
    current = {"incumbent": kernel(1, 8 * MIB), "alternatives": [kernel(2, MIB), kernel(3)]}
    result = Scripted(times_us, noise=0.02, seed=seed).tune(budget_s=0.001, **current)
    assert [result.within(size).solution.index for size in (None, MIB, 0)] == [1, 2, 3]


def test_each_limit_races_the_current_pick_that_fits_it():
    roomy, small = kernel(1, 8 * MIB), kernel(2, MIB)
    runner = Scripted({kernel(0): 129, roomy: 100, small: 102})
    result = runner.tune(budget_s=0.001, workspace_bytes=MIB, incumbent=roomy, alternatives=[small])
    assert result.solution == small

    runner = Scripted({roomy: 1000, kernel(0): 1400, kernel(3): 1002})
    assert runner.tune(budget_s=0.001, incumbent=kernel(3)).within(0).solution == kernel(3)


def test_a_smaller_workspaces_default_is_its_baseline_though_it_is_lossy_and_the_other_is_not():
    result = Scripted({kernel(0, 8 * MIB): 100, kernel(1, lossy=True): 105, kernel(2): 300}).tune()
    assert (result.solution.index, result.within(0).solution.index, result.within(0).is_default) == (
        0,
        1,
        True,
    )


def test_a_current_winner_that_is_now_slower_than_the_default_is_not_kept():
    assert Scripted(kernels(100, 130)).tune(incumbent=kernel(1), budget_s=0.001).is_default


def test_a_wrong_current_winner_is_named_when_nothing_can_replace_it():
    with pytest.raises(WrongIncumbent):
        Scripted(kernels(100, 50), wrong={0, 1}).tune(incumbent=kernel(1))
