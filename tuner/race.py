"""The second stage: telling close candidates apart, in shuffled rounds.

The race may take a fifth of the budget, and that decides how many candidates enter. With a 2 s budget it has
0.4 s. Each entrant costs about 6 samples: 2 in the first heat, and twice that again in the later ones.

    A kernel of 100 us: a sample takes 1.3 ms, so 51 could enter, and the limit of 24 applies.
    A kernel of 10 ms: a sample takes 12 ms, so 5 enter.

It gets less if it would not leave 14 samples (0.17 s for the second kernel) for the last stages, in which the
leader and the default are each checked once and timed in 6 rounds.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from random import Random
from statistics import median, quantiles

from gemmtune.model import Solution
from gemmtune.tuner.candidates import Candidates, Samples

# A gain counts if an equally fast kernel would win that many rounds at most once in 50 races.
_CHANCE_OF_LUCK = 0.02
# So it takes at least six rounds: winning them all by luck has a chance of 1 in 64.
FEWEST_DECISIVE_ROUNDS = 6
CONFIRMING_ROUNDS = 21  # if the budget allows
# A round is won only by more than this. Where the operands lie in memory moves a time by about as much.
SMALLEST_GAIN = 1.004

_RACE_SHARE = 0.2  # of the budget
_RESERVED_SAMPLES = 2 * (1 + FEWEST_DECISIVE_ROUNDS)
_HEAT_ROUNDS, _LAST_HEAT_ROUNDS = 2, 10
_SAMPLES_PER_ENTRANT = 3 * _HEAT_ROUNDS
_FEWEST_ENTRANTS, _MOST_ENTRANTS = 2, 24
_ENTRY_MARGIN = 1.12  # a candidate that screened slower than this times the best does not enter
_LAST_HEAT_SIZE = 3
_FEWEST_TO_HALVE = 6
# The fastest few within each workspace limit race however slow they are, as each limit needs a winner.
_ENTERING_PER_LIMIT, _ADVANCING_PER_LIMIT = 3, 2


def run_rounds(
    candidates: Candidates,
    entrants: Iterable[Solution],
    rng: Random,
    *,
    least: int,
    most: int,
    until_s: float,
) -> Samples:
    """Each entrant's time in each round. One that fails is left out.

    After `least` rounds, another starts only if it should end before the budget has spent `until_s`.
    """
    samples: Samples = {entrant: [] for entrant in entrants}
    for done in range(most):
        if done >= least and candidates.budget.spent_s + candidates.round_s(samples) > until_s:
            break
        # Clocks sag as the GPU warms, so a fixed order would favour whoever runs first.
        for entrant in rng.sample(list(samples), len(samples)):
            if (sample := candidates.time_us(entrant)) is None:
                del samples[entrant]
            else:
                samples[entrant].append(sample)
    return {entrant: times for entrant, times in samples.items() if times}


def rank(
    candidates: Candidates, must_enter: Sequence[Solution], limits_bytes: Sequence[int], rng: Random
) -> list[Solution]:
    """All candidates, best first. The fastest are timed again in heats, and each heat drops half of them."""

    def fastest_per_limit(order: Sequence[Solution], count: int) -> list[Solution]:
        fitting = ([each for each in order if each.workspace_bytes <= limit] for limit in limits_bytes)
        return [solution for group in fitting for solution in islice(group, count)]

    budget, ranking = candidates.budget, candidates.fastest_first()
    if not ranking:
        return []
    best_us = candidates.screened_us[ranking[0]]
    sample_s = candidates.sample_s(best_us)
    allowed_s = min(_RACE_SHARE * budget.limit_s, budget.left_s - _RESERVED_SAMPLES * sample_s)
    until_s = budget.spent_s + allowed_s
    places = int(max(_FEWEST_ENTRANTS, min(_MOST_ENTRANTS, allowed_s / (_SAMPLES_PER_ENTRANT * sample_s))))
    close = [each for each in ranking[:places] if candidates.screened_us[each] <= _ENTRY_MARGIN * best_us]
    entrants = unique([*close, *fastest_per_limit(ranking, _ENTERING_PER_LIMIT), *must_enter])
    while len(entrants) > 1:
        is_last = len(entrants) <= _LAST_HEAT_SIZE or not close
        rounds = _LAST_HEAT_ROUNDS if is_last else _HEAT_ROUNDS
        heat = run_rounds(candidates, entrants, rng, least=0, most=rounds, until_s=until_s)
        for entrant, samples in heat.items():
            candidates.samples_us.setdefault(entrant, []).extend(samples)
        order = sorted(heat, key=lambda entrant: median(candidates.samples_us[entrant]))
        ranking = unique([*order, *ranking])
        if is_last:
            break
        close = order[: len(close) // 2] if len(close) >= _FEWEST_TO_HALVE else []
        entrants = unique([*close, *order[:_LAST_HEAT_SIZE], *fastest_per_limit(order, _ADVANCING_PER_LIMIT)])
    return ranking


def beats(challenger_us: Sequence[float], rival_us: Sequence[float]) -> bool:
    """Whether the challenger won too many rounds for luck. A sign test, which outliers cannot sway."""
    rounds = len(rival_us)
    losses = sum(rival <= ours * SMALLEST_GAIN for ours, rival in zip(challenger_us, rival_us, strict=True))
    chance = sum(math.comb(rounds, count) for count in range(losses + 1)) / 2**rounds
    return bool(chance <= _CHANCE_OF_LUCK) and median(challenger_us) < median(rival_us)


def is_ahead(samples_us: Sequence[float], rival_us: Sequence[float]) -> bool:
    return median(samples_us) * SMALLEST_GAIN < median(rival_us)


def spread(samples_us: Sequence[float]) -> float:
    """The interquartile range over the median."""
    if len(samples_us) < 2:
        return 0.0
    low, middle, high = quantiles(samples_us, n=4, method="inclusive")
    return (high - low) / middle


def unique(solutions: Iterable[Solution]) -> list[Solution]:
    return list(dict.fromkeys(solutions))
