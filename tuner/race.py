"""Telling close candidates apart, in shuffled rounds."""

import math
from collections.abc import Callable, Iterable, Sequence
from random import Random
from statistics import median, quantiles

from gemmtune.model import Solution

Samples = dict[Solution, list[float]]

# The fewest rounds in which always winning is unlikely enough to be luck.
FEWEST_TELLING_ROUNDS = 6
_CHANCE_OF_LUCK = 0.02
# Where the operands happen to lie in memory moves a time by about this much.
_SMALLEST_GAIN = 1.004


def run_rounds(
    time_us: Callable[[Solution], float | None],
    runners: Iterable[Solution],
    rounds: int,
    rng: Random,
    has_time: Callable[[], bool],
) -> Samples:
    """Each runner's time in each round that there was time for. One that fails is left out."""
    samples: Samples = {runner: [] for runner in runners}
    for _ in range(rounds):
        if not has_time():
            break
        # Clocks sag as the GPU warms, so a fixed order would favour whoever runs first.
        for runner in rng.sample(list(samples), len(samples)):
            if (sample := time_us(runner)) is None:
                del samples[runner]
            else:
                samples[runner].append(sample)
    return {runner: times for runner, times in samples.items() if times}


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
