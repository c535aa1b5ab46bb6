"""Replays exhaustive recordings through the search, with no GPU. It judges the search, and is no speed-up.

python -m benchmarks.replay [FOLDER] [--budget SECONDS]
"""

import argparse
from pathlib import Path
from statistics import geometric_mean

from benchmarks.problems import RECORDINGS
from benchmarks.recording import Recording
from gemmtune.model import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=RECORDINGS)
    parser.add_argument("--budget", type=float, default=Settings().budget_s)
    options = parser.parse_args()
    print("Recorded time over the recorded best\n")
    print("| Problem | default | heuristic's best | gemmtune | candidates |\n|---|---|---|---|---|")
    table = []
    for path in sorted(options.folder.glob("*.csv.xz")):
        recording = Recording(path)
        result = recording.tune(Settings(budget_s=options.budget, verify=False))
        heuristic_us = [recording.recorded_us(solution) for solution in recording.heuristic()]
        times_us = (heuristic_us[0], min(heuristic_us), recording.recorded_us(result.solution))
        table.append(ratios := [time_us / recording.best_us for time_us in times_us])
        print(f"| {result.problem} | {_cells(ratios)} | {result.candidates_timed} |", flush=True)
    print(f"| geometric mean | {_cells([geometric_mean(column) for column in zip(*table, strict=True)])} | |")


def _cells(ratios: list[float]) -> str:
    return " | ".join(f"{ratio:.3f}" for ratio in ratios)


if __name__ == "__main__":
    main()
