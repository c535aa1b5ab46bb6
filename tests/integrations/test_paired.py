"""Telling a gain from noise."""

from collections import Counter
from random import Random

import pytest

from gemmtune.integrations.paired import measure_pairs, speedup_of


def measured(gain, pairs, seed, drift=0.0):
    rng, runs = Random(seed), iter(range(2 * pairs))

    def time_s(is_tuned):
        return rng.lognormvariate(0, 0.02) * (1 + drift) ** next(runs) / (gain if is_tuned else 1)

    return speedup_of(list(measure_pairs(time_s, pairs, rng)))


@pytest.mark.parametrize("pairs", [6, 10, 25])
def test_the_interval_holds_the_true_ratio_19_times_in_20(pairs):
    intervals = [measured(1.1, pairs, seed).interval for seed in range(600)]
    assert 0.93 <= sum(low <= 1.1 <= high for low, high in intervals) / 600 <= 0.985


def test_a_machine_that_keeps_getting_slower_shows_no_gain():
    outcomes = Counter(measured(1, 10, seed, drift=0.05).outcome for seed in range(200))
    assert outcomes["noise"] >= 195


def test_one_disturbed_run_does_not_hide_a_gain():
    speedup = speedup_of([(1.05 + run / 1000, 1) for run in range(11)] + [(1, 9)])
    assert (speedup.outcome, speedup.ratio) == ("faster", pytest.approx(1.055, abs=0.003))
