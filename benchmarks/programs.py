"""Programs that do not import gemmtune: record and tune each, then time it with and without `gemmtune run`.

python -m benchmarks.programs [--only TEXT ...] [--db FILE] [--out FILE]

Each way of running is a process of its own. They take turns on the GPU, in shuffled rounds.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from statistics import geometric_mean, median

from more_itertools import flatten

from benchmarks.program import HOST_BOUND, LOAD, TRAINING, UNDER_GRAPHS

_GEMMTUNE = (sys.executable, "-m", "gemmtune")
_PROGRAM = (sys.executable, "-m", "benchmarks.program")
_LATE_LOADING_PROGRAM = ("env", "TORCH_DEVICE_BACKEND_AUTOLOAD=0", *_PROGRAM)

Process = subprocess.Popen[str]
Ways = Mapping[str, Sequence[Process]]
Figures = Iterator[tuple[str, dict[str, float]]]  # for each case


@contextmanager
def _started(command: Sequence[object], **variables: str) -> Iterator[Process]:
    environment = {**os.environ, "PYTHONHASHSEED": "0", **variables}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), env=environment, text=True, bufsize=1, **pipes) as process:
        yield process


def _ask(processes: Sequence[Process], line: str = "") -> list[float]:
    for process in processes:
        print(line, file=process.stdin)
    return [float(process.stdout.readline()) for process in processes]


def _record_and_tune(cases: Sequence[str], db: Path, folder: Path) -> None:
    workload = folder / "workload.jsonl"
    with _started([*_GEMMTUNE, "run", "--db", db, "--record", workload, "--", *_PROGRAM]) as process:
        for case in cases:
            _ask([process], case)
    subprocess.run([*_GEMMTUNE, "tune", workload, "--db", db], check=False)


def _race(ways: Ways, rounds: int, warm_ups: int = 1) -> dict[str, float]:
    """Seconds a step, by way."""
    everyone = list(flatten(ways.values()))
    for process in everyone * warm_ups:  # they shared the GPU just now, so each also warms up alone
        _ask([process])
    times_s: dict[Process, list[float]] = {process: [] for process in everyone}
    for _ in range(rounds):
        for process in random.sample(everyone, len(everyone)):
            times_s[process] += _ask([process])
    return {way: geometric_mean(median(times_s[each]) for each in group) for way, group in ways.items()}


def _figures(time_s: Mapping[str, float]) -> dict[str, float]:
    speedups = {way: round(time_s["plain"] / each, 4) for way, each in time_s.items() if way != "plain"}
    return {"plain_ms": round(time_s["plain"] * 1e3, 3)} | speedups


@contextmanager
def _ways(
    names: Sequence[str], program: Sequence[str], copies: int, db: Path, folder: Path
) -> Iterator[Ways]:
    commands = {
        "plain": program,
        "control": program,
        "run": [*_GEMMTUNE, "run", "--db", db, "--", *program],
        "empty": [*_GEMMTUNE, "run", "--db", folder / "empty.db", "--quiet", "--", *program],
        "enable": [*program, "--enable"],
    }
    with ExitStack() as stack:
        yield {
            way: [stack.enter_context(_started(commands[way], GEMMTUNE_DB=str(db))) for _ in range(copies)]
            for way in ("plain", "control", *names)
        }


def _measure(cases: Sequence[str], names: Sequence[str], rounds: int, db: Path, folder: Path) -> Figures:
    if not cases:
        return
    with _ways(names, _PROGRAM, 1, db, folder) as ways:
        for case in cases:
            _ask(list(flatten(ways.values())), case)
            yield case, _figures(_race(ways, rounds))


def _measure_host_bound(cases: Sequence[str], copies: int, rounds: int, db: Path, folder: Path) -> Figures:
    """Each process is timed before and after it loads gemmtune, as untuned ones differ among themselves."""
    for case in cases:
        names = ["run", "empty", *(["enable"] if "generate" in case else [])]
        with _ways(names, _LATE_LOADING_PROGRAM, copies, db, folder) as ways:
            everyone = list(flatten(ways.values()))
            _ask(everyone, case)
            before_s = _race(ways, rounds)
            _ask(everyone, LOAD)
            after_s = _race(ways, rounds, warm_ups=3)
        print(f"{case}, before gemmtune is loaded: {_figures(before_s)}", file=sys.stderr)
        yield case, _figures({way: after_s[way] * before_s["plain"] / before_s[way] for way in ways})


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="Cases whose name holds one of these.")
    parser.add_argument("--db", type=Path, default=folder / "programs.db", help="Keep or reuse the results.")
    parser.add_argument("--tuned", action="store_true", help="The database has all that is needed.")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--copies", type=int, default=2, help="Processes a way, where the host is the limit.")
    parser.add_argument("--out", type=Path, help="Write all figures as JSON.")
    arguments = parser.parse_args()

    def chosen(cases: Mapping[str, object]) -> list[str]:
        return [case for case in cases if any(text in case for text in arguments.only)]

    if not arguments.tuned:
        _record_and_tune(chosen(UNDER_GRAPHS | TRAINING | HOST_BOUND), arguments.db, folder)
    shared = (arguments.rounds, arguments.db, folder)
    report = {}
    for case, figures in chain(
        _measure(chosen(UNDER_GRAPHS), ["run"], *shared),
        _measure(chosen(TRAINING), ["run", "empty"], *shared),
        _measure_host_bound(chosen(HOST_BOUND), arguments.copies, *shared),
    ):
        report[case] = figures
        print(f"{case}: {figures}", flush=True)
        if arguments.out:
            arguments.out.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
