"""The wall time that screening one candidate takes, which decides how many of them a budget covers.

python -m benchmarks.candidate_cost [NAME...]
"""

import sys
import time
from statistics import median
from typing import Any
from unittest import mock

from benchmarks.problems import parse_name
from gemmtune.errors import Untunable
from gemmtune.model import Problem, Settings
from gemmtune.tuner.devices import find_devices
from gemmtune.tuner.isolation import IsolatedRunner
from gemmtune.tuner.tuner import Tuner

# The first kernel is so short that nearly all of its cost is the host's: graphs, calls and messages.
_NAMES = ("bf16_TN_256_48_1024", "bf16_TN_4096_128_4096", "bf16_TN_4096_4096_4096")
_COLUMNS = ("Problem", "Search", "Kernel µs", "Screened", "Median ms", "Mean ms", "Longest ms")


def screening_times_ms(tuner: Tuner, problem: Problem) -> tuple[list[float], float]:
    """What each candidate of one search took, as the search sees it, and the winner's time in µs."""
    screen, times_ms = IsolatedRunner.screen, []

    def timed(*arguments: Any, **options: Any) -> Any:
        began_s = time.perf_counter()
        reading = screen(*arguments, **options)  # one that is rejected is not counted
        times_ms.append((time.perf_counter() - began_s) * 1000)
        return reading

    with mock.patch.object(IsolatedRunner, "screen", timed):
        return times_ms, tuner.tune(problem, Settings()).time_us


def main() -> None:
    with Tuner(find_devices("auto")[0]) as tuner:
        print(
            f"{tuner.target}\n\nWall time for each candidate screened. A first search also loads kernels.\n"
        )
        print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
        for name in sys.argv[1:] or _NAMES:
            for search in ("first", "second"):
                try:
                    times_ms, kernel_us = screening_times_ms(tuner, parse_name(name))
                except Untunable as reason:
                    print(f"| {name} | {reason} |", flush=True)
                    break
                costs_ms = (median(times_ms), sum(times_ms) / len(times_ms), max(times_ms))
                cells = (name, search, f"{kernel_us:.1f}", len(times_ms), *(f"{ms:.2f}" for ms in costs_ms))
                print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
