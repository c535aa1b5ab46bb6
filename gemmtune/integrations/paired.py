"""Measuring something with and without tuning in shuffled pairs, and telling a gain from noise."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations_with_replacement
from random import Random
from statistics import NormalDist, median
from typing import Literal, Self

from pydantic import ConfigDict, Field

from gemmtune.errors import GemmtuneError
from gemmtune.model import Value

DEFAULT_PAIRS, MOST_PAIRS = 10, 1000
FEWEST_DECISIVE_PAIRS = 6  # with fewer, even winning them all is luck more than once in 20 times
_CONFIDENCE = 0.95

Pair = tuple[float, float]  # untuned, tuned


class Speedup(Value):
    model_config = ConfigDict(allow_inf_nan=True)

    ratio: float = Field(description="Above 1 where tuning helps.")
    interval: tuple[float, float] | None = Field(description="At 95%. None with too few pairs.")
    outcome: Literal["faster", "slower", "noise", "nothing_tuned"]
    untuned: tuple[float, ...]
    tuned: tuple[float, ...]

    def given_tuned_calls(self, tuned_calls: int) -> Self:
        """With none, both ways ran the same kernels, so no difference between them is due to tuning."""
        return self if tuned_calls else self.model_copy(update={"outcome": "nothing_tuned"})

    def verdict(self) -> str:
        if self.outcome == "nothing_tuned":
            return (
                "Nothing to compare: no call ran a tuned kernel. "
                f"The ratio of {self.ratio:.3f}x is only noise and gemmtune's own cost."
            )
        if self.interval is None:
            return f"{self.ratio:.3f}x, which may be noise: it takes {FEWEST_DECISIVE_PAIRS} pairs to tell."
        low, high = self.interval
        figures = f"{self.ratio:.3f}x (95% interval {low:.3f} to {high:.3f}, {len(self.tuned)} pairs)"
        if self.outcome == "noise":
            return f"The difference is noise: {figures}."
        return f"{self.outcome.capitalize()} with tuning: {figures}."


def measure_pairs(measure: Callable[[bool], float], pairs: int, rng: Random) -> Iterator[Pair]:
    """`measure` takes whether to tune. Each way goes first equally often, so that no drift favours one."""
    if not 1 <= pairs <= MOST_PAIRS:
        raise GemmtuneError(f"pairs must be from 1 to {MOST_PAIRS:,}, not {pairs}")
    for tuned_first in rng.sample([False, True], pairs, counts=[-(-pairs // 2)] * 2):
        figures = {is_tuned: measure(is_tuned) for is_tuned in (tuned_first, not tuned_first)}
        yield figures[False], figures[True]


def speedup_of(pairs: Sequence[Pair], *, higher_is_better: bool = False) -> Speedup:
    """The Hodges-Lehmann estimate and Wilcoxon's interval, which a few disturbed runs cannot sway."""
    logs = [math.log(tuned / untuned if higher_is_better else untuned / tuned) for untuned, tuned in pairs]
    means = sorted(math.exp((one + other) / 2) for one, other in combinations_with_replacement(logs, 2))
    count = len(logs)
    deviation = math.sqrt(count * (count + 1) * (2 * count + 1) / 24)
    rank = math.floor(len(means) / 2 - NormalDist().inv_cdf((1 + _CONFIDENCE) / 2) * deviation + 0.5)
    interval = (means[rank - 1], means[-rank]) if count >= FEWEST_DECISIVE_PAIRS else None
    low, high = interval or (1, 1)
    untuned, tuned = zip(*pairs, strict=True)
    return Speedup(
        ratio=median(means),
        interval=interval,
        outcome="faster" if low > 1 else "slower" if high < 1 else "noise",
        untuned=untuned,
        tuned=tuned,
    )
