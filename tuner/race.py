"""Telling close candidates apart, in shuffled rounds."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from random import Random
from statistics import median, quantiles

from gemmtune.model import Solution
from gemmtune.tuner.candidates import Candidates, Samples

# The fewest rounds in which always winning is unlikely enough to be luck.
FEWEST_TELLING_ROUNDS = 6
_CHANCE_OF_LUCK = 0.02
# Where the operands happen to lie in memory moves a time by about this much.
_SMALLEST_GAIN = 1.004

_RACE_SHARE = 0.2  # of the budget
_FINALISTS, _FINALIST_MARGIN = 24, 1.12
_HEAT_ROUNDS, _FINAL_ROUNDS = 2, 10


def run_rounds(
    field: Candidates, runners: Iterable[Solution], rng: Random, *, least: int, most: int, until_s: float
) -> Samples:
    """Each runner's time in each round. One that fails is left out."""
    samples: Samples = {runner: [] for runner in runners}
    for done in range(most):
        if done >= least and field.budget.spent_s + field.round_s(samples) > until_s:
            break
        # Clocks sag as the GPU warms, so a fixed order would favour whoever runs first.
        for runner in rng.sample(list(samples), len(samples)):
            if (sample := field.time_us(runner)) is None:
                del samples[runner]
            else:
                samples[runner].append(sample)
    return {runner: times for runner, times in samples.items() if times}


def rank(field: Candidates, seeded: Sequence[Solution], limits: Sequence[int], rng: Random) -> list[Solution]:
    """All candidates, best first. Heats halve the finalists, keeping some for each workspace limit."""

    def leaders(order: Sequence[Solution], places: int) -> list[Solution]:
        fitting = ([each for each in order if each.workspace_bytes <= limit] for limit in limits)
        return [solution for group in fitting for solution in islice(group, places)]

    budget, ranking = field.budget, field.fastest_first()
    if not ranking:
        return []
    best_us = field.screened_us[ranking[0]]
    confirming_s = 2 * (FEWEST_TELLING_ROUNDS + 1) * field.sample_s(best_us)
    allowed_s = min(_RACE_SHARE * budget.limit_s, budget.left_s - confirming_s)
    until_s = budget.spent_s + allowed_s
    # The heats together cost about three times the first one.
    places = int(max(2, min(_FINALISTS, allowed_s / (3 * _HEAT_ROUNDS * field.sample_s(best_us)))))
    close = [each for each in ranking[:places] if field.screened_us[each] <= _FINALIST_MARGIN * best_us]
    runners = unique([*close, *leaders(ranking, 3), *seeded])
    while len(runners) > 1:
        final = len(runners) <= 3 or not close
        rounds = _FINAL_ROUNDS if final else _HEAT_ROUNDS
        heat = run_rounds(field, runners, rng, least=0, most=rounds, until_s=until_s)
        for runner, samples in heat.items():
            field.samples_us.setdefault(runner, []).extend(samples)
        order = sorted(heat, key=lambda runner: median(field.samples_us[runner]))
        ranking = unique([*order, *ranking])
        if final:
            break
        close = order[: len(close) // 2] if len(close) > 5 else []
        runners = unique([*close, *order[:3], *leaders(order, 2)])
    return ranking


def beats(challenger_us: Sequence[float], holder_us: Sequence[float]) -> bool:
    """Whether the median gain, round against round, is real: a sign test, which outliers cannot sway."""
    rounds = len(holder_us)
    losses = sum(held <= ours * _SMALLEST_GAIN for ours, held in zip(challenger_us, holder_us, strict=True))
    chance = sum(math.comb(rounds, count) for count in range(losses + 1)) / 2**rounds
    return bool(chance <= _CHANCE_OF_LUCK) and median(challenger_us) < median(holder_us)


def spread(samples_us: Sequence[float]) -> float:
    if len(samples_us) < 2:
        return 0.0
    low, middle, high = quantiles(samples_us, n=4, method="inclusive")
    return (high - low) / middle


def unique(solutions: Iterable[Solution]) -> list[Solution]:
    return list(dict.fromkeys(solutions))
