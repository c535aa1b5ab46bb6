"""The speed-ups that a race of `benchmarks.switching` shows, each with its 95% interval."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.switching import Race

Floats = NDArray[np.float64]
# Takes untuned times with a row for each untuned way, the times to judge, and the calls seen.
Estimate = Callable[[Floats, Floats, Floats], float]

_RESAMPLES = 400


def race_figures(race: Race) -> dict[str, Any]:
    plain, control, tuned = (np.array(race["times_s"][way]) for way in ("plain", "control", "tuned"))
    calls_seen = np.array(race["calls_seen"], dtype=float)
    # Background threads wake by the clock, so they slow all ways alike and drop out of the ratios.
    # They are charged here, as if the program stood still whenever they run.
    charged = tuned * (1 + race["background_share"])
    figures: dict[str, Any] = {"plain_ms": round(float(np.median(plain)) * 1e3, 3), "rounds": len(plain)}
    for name, estimate in (("median", _median_ratio), ("total", _total_ratio)):
        figures[name] = _with_interval(estimate, np.array([plain, control]), charged, calls_seen)
        figures[f"{name}_control"] = _with_interval(estimate, np.array([plain]), control, calls_seen)
    return figures | {"background": f"{race['background_share']:.3%}", "stats": race["stats"]}


def _median_ratio(untuned: Floats, judged: Floats, calls_seen: Floats) -> float:
    """One median would hide the few rounds with a trial. So each kind of round has its own."""
    kinds, rounds = np.unique(calls_seen, return_counts=True)
    slowdowns = [np.median((judged / untuned)[:, calls_seen == kind]) for kind in kinds]
    return float(1 / np.average(slowdowns, weights=rounds))


def _total_ratio(untuned: Floats, judged: Floats, _: Floats) -> float:
    """It hides nothing, but every disturbance from outside moves it."""
    return float(untuned.mean() / judged.mean())


def _with_interval(estimate: Estimate, *columns: Floats) -> str:
    rounds = len(columns[-1])
    resamples = np.random.default_rng(0).integers(rounds, size=(_RESAMPLES, rounds))
    estimates = [estimate(*(column[..., chosen] for column in columns)) for chosen in resamples]
    low, high = np.quantile(estimates, (0.025, 0.975))
    return f"{estimate(*columns):.4f} ({low:.4f} to {high:.4f})"
