"""Confirming a small gain on a device that is kept busy.

Between two ordinary samples the device rests while the host asks for the next. With no such rests, a
compute-bound GEMM runs into the power limit within 50 ms. The cores then slow down and the memory does not,
which can turn a small gain into a loss.
"""

from collections.abc import Sequence
from random import Random
from statistics import median

from gemmtune.model import ITEM_BYTES, Problem, Solution
from gemmtune.tuner.candidates import Candidates, Samples
from gemmtune.tuner.race import CONFIRMING_ROUNDS, FEWEST_DECISIVE_ROUNDS

# On an H100 a gain has been seen to shrink by up to 5%. So a gain of up to 10% is raced again under load.
# If there is no time for that, only a gain of over 5% is claimed.
_MOST_SHRINKAGE, _SMALL_GAIN = 1.05, 1.10
# Arithmetic per byte moved at which the power limit can matter: about a third of where an H100 or an MI300X
# becomes compute-bound. Tensor cores do narrow types some ten times as fast as wide ones.
_NARROW_FLOPS_PER_BYTE, _WIDE_FLOPS_PER_BYTE = 100, 10
_LONG_LAUNCH_US = 10_000  # from this length on the rests do not count, so ordinary rounds are such a load
_WARM_UP_S = 0.06


def load_matters(problem: Problem, time_us: float) -> bool:
    wide = ITEM_BYTES[problem.a_type] >= 4 and problem.compute_type != "tf32"
    least_flops = problem.traffic_bytes * (_WIDE_FLOPS_PER_BYTE if wide else _NARROW_FLOPS_PER_BYTE)
    return problem.flops >= least_flops and time_us < _LONG_LAUNCH_US


def is_small(gain: float) -> bool:
    return gain < _SMALL_GAIN


def outlasts_any_shrinkage(gain: float) -> bool:
    return gain > _MOST_SHRINKAGE


def least_load_s(candidates: Candidates, entrants: Sequence[Solution]) -> float:
    return _WARM_UP_S + FEWEST_DECISIVE_ROUNDS * candidates.round_s(entrants)


def rounds_under_load(
    candidates: Candidates, entrants: Sequence[Solution], rng: Random, allowed_s: float
) -> Samples | None:
    """None if that time is too short, or if the device failed, for which the last entrant is rejected."""
    if allowed_s < least_load_s(candidates, entrants):
        return None
    rounds = round(min(CONFIRMING_ROUNDS, (allowed_s - _WARM_UP_S) / candidates.round_s(entrants)))
    order = [each for _ in range(rounds) for each in rng.sample(entrants, len(entrants))]
    times_us = candidates.times_under_load_us(order, _WARM_UP_S, suspect=entrants[-1])
    if times_us is None:
        return None
    samples: Samples = {entrant: [] for entrant in entrants}
    for entrant, time_us in zip(order, times_us, strict=True):
        samples[entrant].append(time_us)
    return samples


def paired_gain(times_us: Sequence[float], rival_us: Sequence[float]) -> float:
    """Taken round by round, since the clocks keep moving under load."""
    return median(theirs / ours for ours, theirs in zip(times_us, rival_us, strict=True))


def last_that_leads(samples: Samples) -> Solution:
    """The last entrant that is faster than all before it."""
    times_us, entrants = list(samples.values()), list(samples)

    def leads(place: int) -> bool:
        return all(paired_gain(times_us[place], rival_us) > 1 for rival_us in times_us[:place])

    return entrants[max(filter(leads, range(len(entrants))))]
