"""What it takes for another provider's solution to become a result's `best`."""

import pytest

from gemmtune.model import Guidance, Settings, Solution
from gemmtune.tuner.other_search import OtherSearch
from gemmtune.tuner.runner import Rejected
from gemmtune.tuner.space import ListedSpace
from tests.tuner.scripted import Scripted, kernel, kernels

FAST, SECOND = (Solution(provider="triton", name=name) for name in ("fast", "second"))
REPACKED = Solution(provider="repack", name="repacked")


class WithProviders(Scripted):
    """The library's default takes 100 us and its winner 90."""

    def __init__(self, others_us, *, spaced_us=None, faults=None, note=None):
        super().__init__(kernels(100, 90) | others_us)
        self.spaced_us, self.faults, self.note = self.times_us | (spaced_us or {}), faults or {}, note
        self.spaced_samples = 0

    def space(self, hints, exhaustive):
        return self.space_of("lt", hints, exhaustive)

    def space_of(self, provider, hints, exhaustive):
        own = [each for each in self.times_us if each.provider == provider]
        return ListedSpace(own) if own else None

    def await_compilers(self):
        return self.note

    def spaced_time_us(self, solution):
        self.spaced_samples += 1
        return self.time_us(solution) * self.spaced_us[solution] / self.times_us[solution]

    def check(self, solution, other_scalars):
        if solution in self.faults:
            raise Rejected(self.faults[solution], "it is at fault")
        return super().check(solution, other_scalars)

    def tune_all(self, providers=("triton", "repack"), **guidance):
        others = OtherSearch(self, providers, Settings(), Guidance(**guidance), self.rng)
        return others.improve(self.tune())


def test_the_fastest_of_all_providers_is_best_and_the_lt_winner_stays():
    runner = WithProviders({SECOND: 60, FAST: 55, REPACKED: 45})
    result = runner.tune_all()
    assert (result.solution, result.best.solution, result.candidates_timed) == (kernel(1), REPACKED, 5)
    assert (result.best.time_us, result.best.default_time_us) == pytest.approx((45, 100), rel=0.01)
    assert result.best.error == 1e-3
    assert runner.checks.count(kernel(1)) == 1


def test_only_the_providers_that_were_asked_for_race():
    assert WithProviders({FAST: 55, REPACKED: 45}).tune_all(["triton"]).best.solution == FAST


@pytest.mark.parametrize(("back_to_back_us", "spaced_us"), [(80, 91), (91, 80), (89.5, 89.5)])
def test_a_gain_that_holds_only_one_way_or_is_under_a_percent_is_none(back_to_back_us, spaced_us):
    assert WithProviders({FAST: back_to_back_us}, spaced_us={FAST: spaced_us}).tune_all().best is None


@pytest.mark.parametrize(("back_to_back_us", "spaced_us"), [(60, 80), (80, 60)])
def test_the_smaller_of_the_two_gains_is_claimed(back_to_back_us, spaced_us):
    result = WithProviders({FAST: back_to_back_us}, spaced_us={FAST: spaced_us}).tune_all()
    assert result.best.time_us == pytest.approx(80, rel=0.01)


def test_the_spaced_race_picks_among_the_finalists():
    runner = WithProviders({FAST: 60, SECOND: 63}, spaced_us={FAST: 75, SECOND: 66})
    assert runner.tune_all().best.solution == SECOND


def test_no_time_goes_on_a_race_that_nothing_can_win():
    runner = WithProviders({FAST: 120})
    assert (runner.tune_all().best, runner.spaced_samples, FAST in runner.checks) == (None, 0, False)


@pytest.mark.parametrize("fault", ["wrong_result", "crashed"])
def test_a_faulty_kernel_is_recorded_and_the_next_one_wins(fault):
    result = WithProviders({FAST: 50, SECOND: 70}, faults={FAST: fault}).tune_all()
    assert result.best.solution == SECOND
    assert result.saw_fail(FAST)


def test_a_quarantined_kernel_is_never_launched():
    runner = WithProviders({FAST: 50, SECOND: 70})
    assert (runner.tune_all(avoid=[FAST]).best.solution, runner.screens[FAST]) == (SECOND, 0)


@pytest.mark.parametrize(("challenger_us", "winner"), [(69.9, SECOND), (60, FAST)])
def test_the_current_best_stays_unless_it_is_beaten(challenger_us, winner):
    assert WithProviders({FAST: challenger_us, SECOND: 70}).tune_all(best=SECOND).best.solution == winner


def test_a_failure_to_compile_is_noted():
    assert WithProviders({FAST: 120}, note="It could not.").tune_all().notes == ("It could not.",)
