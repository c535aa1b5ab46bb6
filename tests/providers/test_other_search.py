"""What it takes for another provider's solution to become a result's `best`."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from gemmtune.errors import Untunable, WrongIncumbent
from gemmtune.model import Guidance, Problem, ProviderBuild, Settings, Solution
from gemmtune.tuner.devices import Device
from gemmtune.tuner.other_search import OtherSearch
from gemmtune.tuner.pytorch_race import PLAIN_CALL, with_baselines
from gemmtune.tuner.runner import Offer, Rejected
from gemmtune.tuner.space import ListedSpace
from gemmtune.tuner.tuner import Tuner
from tests.factories import LAYER, MI300X
from tests.tuner.scripted import Scripted, kernel, kernels

FAST, SECOND = (Solution(provider="triton", name=name) for name in ("fast", "second"))
REPACKED = Solution(provider="repack", name=f"pieces of {LAYER.m}x{LAYER.n}x{LAYER.k} by repack 2 around k1")


class WithProviders(Scripted):
    """The library's default takes 100 us and its winner 90."""

    def __init__(self, others_us, *, spaced_us=None, faults=None):
        super().__init__(kernels(100, 90) | others_us)
        self.spaced_us, self.faults = self.times_us | (spaced_us or {}), faults or {}
        self.spaced_samples = 0

    def space(self, hints, exhaustive):
        return self.offer_of("lt", hints, None).space

    def offer_of(self, provider, hints, most_compiled):
        if self.faults.get(provider):
            raise Rejected("crashed", "the process ended")
        own = [each for each in self.times_us if each.provider == provider]
        return Offer(ListedSpace(own), own * (provider == "triton")) if own else None

    def await_compilers(self, solutions):
        return ["Triton refused it" for each in solutions if self.faults.get(each) == "unsupported"]

    def spaced_screen(self, solution, *arguments):
        reading = self.screen(solution, *arguments)
        return replace(reading, time_us=reading.time_us * self.spaced_us[solution] / self.times_us[solution])

    def spaced_time_us(self, solution):
        self.spaced_samples += 1
        return self.time_us(solution) * self.spaced_us[solution] / self.times_us[solution]

    def check(self, solution, other_scalars):
        if solution in self.faults:
            raise Rejected(self.faults[solution], "it is at fault")
        return super().check(solution, other_scalars)

    def tune_all(self, providers=("triton", "repack"), **guidance):
        builds = [ProviderBuild(name=name, version="1") for name in providers]
        others = OtherSearch(self, builds, Settings(), Guidance(**guidance), self.rng)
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


def test_nor_is_a_tenth_of_a_microsecond():
    runner = WithProviders(kernels(5, 4) | {FAST: 3.9})
    assert runner.tune_all().best is None


def test_the_spaced_race_picks_among_the_finalists():
    runner = WithProviders({FAST: 60, SECOND: 63}, spaced_us={FAST: 75, SECOND: 66})
    assert runner.tune_all().best.solution == SECOND


def test_a_kernel_that_is_far_behind_only_back_to_back_is_still_found():
    overlapping = {Solution(provider="triton", name=f"overlaps {each}"): 40 for each in range(5)}
    runner = WithProviders(overlapping | {SECOND: 66}, spaced_us=dict.fromkeys(overlapping, 80))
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


def test_a_repacking_whose_launches_would_take_the_host_longer_does_not_win():
    many_pieces = REPACKED.model_copy(
        update={"name": f"pieces of {LAYER.m // 32}x{LAYER.n}x{LAYER.k} by repack 2 around k1"}
    )
    assert WithProviders({FAST: 80, many_pieces: 45}).tune_all().best.solution == FAST


@pytest.mark.parametrize(
    ("faults", "note", "took_part"),
    [
        ({FAST: "unsupported"}, "1 kernel could not be compiled", ["triton", "repack"]),
        ({FAST: "unsupported", SECOND: "unsupported"}, "triton took no part: Triton refused", ["repack"]),
        ({"triton": "crashed"}, "triton took no part: the process ended", ["repack"]),
    ],
)
def test_a_provider_that_fails_is_noted_and_does_not_count_as_having_raced(faults, note, took_part):
    result = WithProviders({FAST: 70, SECOND: 70, REPACKED: 45}, faults=faults).tune_all()
    assert (result.best.solution, [each.name for each in result.providers]) == (REPACKED, took_part)
    assert [note in each for each in result.notes] == [True]


@pytest.mark.parametrize(("pytorch_us", "is_beaten"), [(70, False), (85, True)])
def test_pytorch_too_must_be_beaten_when_spaced(pytorch_us, is_beaten):
    runner = WithProviders({FAST: 55, PLAIN_CALL: pytorch_us}, spaced_us={FAST: 80})
    raced = with_baselines(runner, runner.tune_all(), "any", runner.rng).pytorch
    assert (raced.is_beaten, raced.time_us) == (is_beaten, pytest.approx(pytorch_us, rel=0.01))


def test_the_librarys_result_stands_if_the_others_run_out_of_memory(monkeypatch):
    monkeypatch.setattr(OtherSearch, "improve", Mock(side_effect=Untunable("out_of_memory", "no room")))
    with Tuner(Device("cpu")) as tuner:
        result = tuner.tune(Problem.linear(5, 12, 7, "f32"), Settings(budget_s=0.05))
    assert (result.verified, result.notes[-1]) == (True, "No other provider took part: no room")


EXPERTS = Problem.linear(128, 2048, 1536, "bf16", groups=128)


def alone(runner, providers=("triton",), **guidance):
    builds = [ProviderBuild(name=name, version="1") for name in providers]
    others = OtherSearch(runner, builds, Settings(), Guidance(**guidance), runner.rng)
    return others.alone(EXPERTS, MI300X, Untunable("no_solution", "the library has no kernel"))


def test_with_no_library_kernel_the_fastest_right_one_is_best_and_no_gain_is_claimed():
    result = alone(WithProviders({FAST: 40, SECOND: 60}, faults={FAST: "wrong_result"}))
    assert (result.best.solution, result.offered, result.has_lt_kernel) == (SECOND, (SECOND,), False)
    assert (result.winner.speedup, result.beats_default, result.gain_over_pytorch_us()) == (1, False, None)


def test_alone_the_current_best_stays_unless_it_is_beaten():
    assert alone(WithProviders({FAST: 59.9, SECOND: 60}), best=SECOND).best.solution == SECOND
    assert alone(WithProviders({FAST: 50, SECOND: 60}), best=SECOND).best.solution == FAST


@pytest.mark.parametrize(("pytorch_us", "speedup"), [(75, 1.5), (45, 1)])
def test_alone_a_gain_is_over_pytorchs_call(pytorch_us, speedup):
    runner = WithProviders({FAST: 50, PLAIN_CALL: pytorch_us})
    result = with_baselines(runner, alone(runner), "2.11", runner.rng)
    assert result.winner.speedup == pytest.approx(speedup, rel=0.01)
    assert (result.gain_over_pytorch_us() is not None) == result.beats_default == (speedup > 1)


def test_alone_says_why_nothing_works():
    with pytest.raises(Untunable, match="has no kernel; it needs the provider triton"):
        alone(WithProviders({FAST: 40}), providers=())
    with pytest.raises(Untunable, match="triton took no part: Triton refused it") as caught:
        alone(WithProviders({FAST: 40}, faults={FAST: "unsupported"}))
    assert not caught.value.permanent
    with pytest.raises(WrongIncumbent, match="no other kernel passed: it is at fault"):
        alone(WithProviders({FAST: 40}, faults={FAST: "wrong_result"}), best=FAST)
