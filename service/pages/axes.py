"""Axes that map values to a share of the plot, and choose round ticks few enough for a phone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

_MOST_TICKS = 6
# Keeps the outermost marks clear of the frame.
_MARGIN = 0.06


@dataclass(frozen=True, slots=True)
class Tick:
    value: float
    label: str


@dataclass(frozen=True, slots=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: tuple[Tick, ...]
    logarithmic: bool = False

    def share(self, value: float) -> float:
        """0 at `low` and 1 at `high`."""
        if self.logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def linear_axis(title: str, values: Iterable[float], *, suffix: str = "") -> Axis:
    """For values that are not negative."""
    ordered = sorted(values)
    margin = max((ordered[-1] - ordered[0]) * _MARGIN, ordered[-1] / 200) or 1
    low, high = ordered[0] - margin, ordered[-1] + margin
    least_step = (high - low) / _MOST_TICKS
    unit = Decimal(10) ** math.floor(math.log10(least_step))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor > least_step).normalize()
    multiples = range(max(0, math.ceil(low / float(step))), math.floor(high / float(step)) + 1)
    ticks = (Tick(float(step * multiple), f"{step * multiple:,f}{suffix}") for multiple in multiples)
    return Axis(title, low, high, tuple(ticks))


def log_axis(title: str, values: Iterable[float], *, base: int = 10) -> Axis:
    """For positive values. It spans at least a factor of 4, so that some round number falls inside."""
    ordered = sorted(values)
    extent = ordered[-1] / ordered[0]
    margin = max(extent**_MARGIN, math.sqrt(4.1 / extent))
    low, high = ordered[0] / margin, ordered[-1] * margin
    exponents = range(math.floor(math.log(low, base)), math.ceil(math.log(high, base)) + 1)

    def inside(factors: tuple[int, ...]) -> list[Decimal]:
        marks = (factor * Decimal(base) ** exponent for exponent in exponents for factor in factors)
        return [mark for mark in marks if low <= mark <= high]

    choices = [(1, 2, 5), (1, 3)] if base == 10 else []
    marks = next((marks for marks in map(inside, choices) if len(marks) <= _MOST_TICKS), None)
    if marks is None:
        marks = [mark for mark in inside((1,)) if base == 10 or mark >= 1]
        marks = marks[:: math.ceil(len(marks) / _MOST_TICKS)]
    return Axis(title, low, high, tuple(Tick(float(mark), f"{mark:,f}") for mark in marks), logarithmic=True)
