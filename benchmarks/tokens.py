"""An 8B model's four linear layers at the serving engines' 51 graph sizes, then the sizes in between.

python -m benchmarks.tokens [--cold] [--only-tuning] [--samples N] [--db FILE] [--out FILE]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.retime import Retimer
from gemmtune import Client, Problem, Result, Solution
from gemmtune.errors import Unfit
from gemmtune.tuner.backends.protocols import Library
from gemmtune.tuner.devices import open_library

# (out_features, in_features) of Llama 3.1 8B: fused QKV, attention output, fused gate and up, down.
LAYERS = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))


def sweep(db: Path, tokens: str) -> tuple[list[Result], float]:
    """Through the command line, start-up included."""
    shapes = [f"{m}x1x{k}" for m, k in LAYERS]
    options = ["--trans", "TN", "--dtype", "bf16", "--tokens", tokens, "--db", str(db), "--json"]
    started = time.monotonic()
    printed = subprocess.check_output([sys.executable, "-m", "gemmtune", "tune", *shapes, *options])
    elapsed_s = time.monotonic() - started
    return [Result.model_validate_json(line, extra="ignore") for line in printed.splitlines()], elapsed_s


def untuned_between(results: list[Result]) -> list[Problem]:
    tuned = {result.problem.key for result in results}
    sizes = range(min(result.problem.n for result in results), max(result.problem.n for result in results))
    problems = (Problem.linear(n, k, m, "bf16") for m, k in LAYERS for n in sizes)
    return [problem for problem in problems if problem.key not in tuned]


def nearest_winner(problem: Problem, results: list[Result]) -> Solution | None:
    """What borrowing blindly would run."""
    family = [result for result in results if result.problem.family == problem.family]
    nearest = min(family, key=lambda result: (abs(result.problem.n - problem.n), -result.problem.n))
    return None if nearest.is_default else nearest.solution


def retime(library: Library, problem: Problem, solution: Solution) -> dict[str, Any] | None:
    with closing(Retimer(library, problem)) as retimer:
        try:
            call = retimer.call(solution)
        except Unfit:
            return None
        distance = retimer.distance_from_pytorch(call)
        times_us = retimer.times_us({"pytorch": retimer.pytorch, "borrowed": call}, rounds=9)
    return {
        "problem": str(problem),
        "speedup": times_us["pytorch"] / times_us["borrowed"],
        "distance": distance,
    }


def summary(rows: list[dict[str, Any]]) -> str:
    if not rows:
        return "nothing to time"
    speedups = [row["speedup"] for row in rows]
    worst = min(rows, key=lambda row: row["speedup"])
    return (
        f"{len(rows)} timed against PyTorch: mean {geometric_mean(speedups):.3f}, best {max(speedups):.3f}, "
        f"worst {worst['speedup']:.3f} ({worst['problem']}), {sum(each < 0.99 for each in speedups)} "
        f"below 0.99; outputs within {max(row['distance'] for row in rows):.1e}"
    )


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", default="graph", help="As for `gemmtune tune`.")
    parser.add_argument("--samples", type=int, default=100, help="Sizes to time for each way of borrowing.")
    parser.add_argument("--seed", type=int, default=0, help="Chooses those sizes.")
    parser.add_argument("--db", type=Path, default=folder / "tokens.db", help="Keep or reuse the results.")
    parser.add_argument("--out", type=Path, help="Write all figures as JSON.")
    parser.add_argument("--cold", action="store_true", help="Start with no compiled kernels on disk.")
    parser.add_argument("--only-tuning", action="store_true", help="Leave out the sizes in between.")
    arguments = parser.parse_args()

    if arguments.cold:
        os.environ["GEMMTUNE_KERNEL_CACHE"] = str(folder / "kernels")
    results, sweep_s = sweep(arguments.db, arguments.tokens)
    winners = [result.winner for result in results]
    mean = geometric_mean(winner.speedup for winner in winners)
    print(f"{len(results)} problems in {sweep_s:.1f} s; mean speed-up as reported {mean:.3f}")
    print(f"won by: {dict(Counter(winner.solution.provider for winner in winners))}", flush=True)
    report: dict[str, Any] = {"problems": len(results), "sweep_s": sweep_s}
    if arguments.out:
        arguments.out.write_text(json.dumps(report, indent=1))
    if arguments.only_tuning:
        return

    between = untuned_between(results)
    random.Random(arguments.seed).shuffle(between)
    report["between"] = len(between)
    # Through a file, so that asking about thousands of sizes reports no misses.
    with Client(arguments.db, borrow=True) as fetcher:
        fetcher.save(folder / "snapshot.jsonl")
    with (
        Client(folder / "snapshot.jsonl", borrow=True) as client,
        closing(open_library(client.device)) as library,
    ):
        ways = {
            "supported": {each: borrowed.solution for each in between if (borrowed := client.solve(each))},
            "blind": {each: borrowed for each in between if (borrowed := nearest_winner(each, results))},
        }
        for way, offers in ways.items():
            sample = list(offers.items())[: arguments.samples]
            rows = [row for problem, solution in sample if (row := retime(library, problem, solution))]
            report[way] = {"offered": len(offers), "timed": rows}
            print(f"{way}: offered at {len(offers)} of {len(between)} sizes; {summary(rows)}", flush=True)
            if arguments.out:
                arguments.out.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
