"""The geometric mean of results' speed-ups, as tables, reports and a store's running totals give it.

Every result counts. One with no baseline has a speed-up of 1, so it counts as no gain.
"""

import math
from collections.abc import Iterable


def mean_speedup(speedups: Iterable[float]) -> float:
    logs = [math.log(speedup) for speedup in speedups]
    return mean_from_logs(math.fsum(logs), len(logs))


def mean_from_logs(log_sum: float, results: int) -> float:
    return math.exp(log_sum / results)
