"""The search over a scripted runner with a clock of its own."""

import pytest

from benchmarks.problems import RECORDINGS
from benchmarks.recording import Recording
from gemmtune.errors import Untunable
from gemmtune.model import Settings, Solution
from tests.factories import LAYER
from tests.tuner.scripted import MIB, Scripted, kernel, kernels


def test_the_fastest_wins_and_is_checked():
    runner = Scripted(kernels(100, 120, 80, 81.5, 300))
    result = runner.tune()
    assert (result.solution.index, result.is_default, result.verified) == (2, False, True)
    assert result.speedup == pytest.approx(1.25, rel=0.01)
    assert (result.error, result.candidates_timed) == (1e-3, 5)
    assert kernel(2) in runner.checks


def test_the_luckiest_of_many_equals_seldom_displaces_the_default():
    results = [Scripted(kernels(*[100] * 200), noise=0.05, seed=seed).tune() for seed in range(100)]
    assert sum(not result.is_default for result in results) <= 3
    assert all(result.speedup == 1 for result in results if result.is_default)


def test_a_noisy_device_is_noted():
    assert "something else may be using" in Scripted(kernels(100, 101), noise=0.2).tune().notes[0]


def test_an_equal_rival_does_not_displace_the_current_winner():
    winners = {
        Scripted(kernels(100, *[80] * 30), seed=s).tune(incumbent=kernel(17)).solution.index for s in range(9)
    }
    assert winners == {17}


def test_a_faster_rival_does():
    assert Scripted(kernels(100, 80, 70)).tune(incumbent=kernel(1)).solution.index == 2


def test_the_current_winner_is_kept_though_the_search_would_not_reach_it():
    times_us = kernels(*[100] * 4000, 70)
    assert Scripted(times_us).tune().is_default
    assert Scripted(times_us).tune(incumbent=kernel(4000)).solution.index == 4000


def test_a_hint_finds_a_kernel_that_the_search_would_not_reach():
    times_us = kernels(*[100] * 4000, 90, 70)
    assert Scripted(times_us).tune().is_default
    assert Scripted(times_us).tune(hints=[kernel(4000), kernel(4001)]).solution.index == 4001


def test_the_first_two_hints_are_tried_at_once_and_the_space_gets_them_all():
    runner, hints = Scripted(kernels(*[100] * 10)), [kernel(9), kernel(8), kernel(7)]
    runner.tune(hints=hints)
    assert [solution.index for solution in runner.screens][:4] == [0, 9, 8, 1]
    assert list(runner.hints) == hints
    assert set(runner.screens.values()) == {1}


def test_a_hint_must_be_right_and_fast_like_any_other_kernel():
    result = Scripted(kernels(100, 80, 50, 120), wrong={2}).tune(hints=[kernel(2), kernel(3)])
    assert result.solution.index == 1


def test_another_providers_solution_does_not_enter_as_a_hint_or_the_current_winner():
    runner, foreign = Scripted(kernels(100, 80)), Solution(provider="other", index=1, name="k1")
    assert runner.tune(hints=[foreign], incumbent=foreign).solution == kernel(1)
    assert foreign not in runner.screens


def test_a_wrong_kernel_gives_way_to_the_next_and_keeps_its_reason():
    result = Scripted(kernels(100, 50, 60, 90), wrong={1, 2}).tune()
    assert result.solution.index == 3
    assert [(r.solution.index, r.reason) for r in result.rejections] == [
        (1, "wrong_result"),
        (2, "wrong_result"),
    ]


def test_fast_wrong_kernels_do_not_crowd_the_right_ones_out_of_the_race():
    for seed in range(5):
        runner = Scripted(
            kernels(100, 10, 10, 10, 10, *[83] * 12, 80), wrong={1, 2, 3, 4}, noise=0.01, seed=seed
        )
        result = runner.tune()
        assert result.solution.index == 17
        assert len(result.runners_up) >= 13


def test_a_wrong_default_loses_even_to_a_slower_kernel():
    result = Scripted(kernels(50, 90), wrong={0}).tune()
    assert (result.solution.index, result.is_default, result.speedup) == (1, False, 1)
    assert "default was rejected" in result.notes[0]


def test_there_is_no_result_when_every_kernel_is_wrong():
    with pytest.raises(Untunable, match=r"D\[0, 0\] is off") as refusal:
        Scripted(kernels(50, 90), wrong={0, 1}).tune()
    assert refusal.value.reason == "wrong_result"


def test_a_hang_costs_one_candidate_and_none_of_the_budget():
    runner = Scripted(kernels(100, 10, 90, 70), crashing={1})
    result = runner.tune()
    assert (result.solution.index, result.rejections[0].reason) == (3, "hung")
    assert set(runner.screens.values()) == {1}


def test_without_verifying_nothing_is_checked_and_the_result_says_so():
    runner = Scripted(kernels(100, 50))
    result = runner.tune(verify=False)
    assert (result.verified, result.error, runner.checks) == (False, None, [])


def test_smaller_workspaces_get_checked_picks_against_their_own_defaults():
    times_us = {
        kernel(0, 9 * MIB): 100,
        kernel(1): 200,
        kernel(2, 8 * MIB): 50,
        kernel(3, MIB): 120,
        kernel(4): 160,
    }
    runner = Scripted(times_us)
    result = runner.tune()
    assert [result.within(size).solution.index for size in (None, MIB, 0)] == [2, 3, 4]
    assert result.within(0).speedup == pytest.approx(1.25, rel=0.01)
    assert {kernel(3, MIB), kernel(4)} <= set(runner.checks)


@pytest.mark.parametrize(
    ("policy", "lossy_default", "winner"),
    [("default", False, 2), ("default", True, 1), ("any", False, 1), ("precise", True, 2)],
)
def test_lossy_sums_need_asking_for_or_a_default_that_has_them(policy, lossy_default, winner):
    runner = Scripted({kernel(0, lossy=lossy_default): 100, kernel(1, lossy=True): 50, kernel(2): 80})
    assert runner.tune(LAYER.replace(reduction=policy)).solution.index == winner


def test_a_quarantined_solution_cannot_win():
    assert Scripted(kernels(100, 50, 80)).tune(avoid=[kernel(1)]).solution.index == 2


def test_a_quarantined_solution_is_never_run_even_as_a_hint_or_the_current_winner():
    runner = Scripted(kernels(100, 50, 80))
    result = runner.tune(hints=[kernel(1)], incumbent=kernel(1), avoid=[kernel(1, workspace_bytes=MIB)])
    assert result.solution.index == 2
    assert [(r.solution.index, r.reason) for r in result.rejections] == [(1, "quarantined")]
    assert kernel(1) not in runner.screens


@pytest.mark.parametrize("launch_us", [10, 1_000, 20_000, 70_000, 150_000, 600_000])
def test_the_budget_holds_however_long_a_launch_is(launch_us):
    improving = {kernel(index, 2 * MIB): launch_us * 0.998**index for index in range(3000)}
    improving[kernel(3000)] = 2 * launch_us
    result = Scripted(improving).tune(budget_s=2)
    assert result.tuning_s <= 2 + max(0.2, launch_us / 1e6)
    assert (result.candidates_timed < 20) == any("timed only" in note for note in result.notes)


def test_an_exhaustive_search_times_everything():
    assert Scripted(kernels(*[100] * 4000, 90)).tune(exhaustive=True).solution.index == 4000


@pytest.mark.parametrize("name", ["bf16_TN_4096_1100_4096", "f16_TN_50257_64_768"])
def test_the_guided_search_beats_the_heuristics_picks_on_a_recording(name):
    recording = Recording(RECORDINGS / f"{name}.csv.xz")
    result = recording.tune(Settings(verify=False))
    found_us = recording.recorded_us(result.solution)
    assert found_us < min(map(recording.recorded_us, recording.heuristic()))
    assert found_us < 1.03 * recording.best_us
    assert result.candidates_timed < 300
