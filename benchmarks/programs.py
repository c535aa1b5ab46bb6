"""Programs that do not import gemmtune: record and tune each, then time it with and without `gemmtune run`.

python -m benchmarks.programs [--only TEXT ...] [--ways WAY ...] [--db FILE] [--out FILE]

Under graphs, each way of running is a process of its own, and they take turns on the GPU in shuffled rounds.
An eager program's processes differ among themselves, so there each races against itself: see `switching`.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.program import HOST_BOUND, TRAINING, UNDER_GRAPHS
from benchmarks.race_figures import race_figures

_GEMMTUNE = (sys.executable, "-m", "gemmtune")
_PROGRAM = (sys.executable, "-m", "benchmarks.program")
_EAGER_WAYS = ("run", "empty", "enable")

Process = subprocess.Popen[str]
Rows = Iterator[tuple[str, dict[str, Any]]]


class ProgramFailed(Exception):
    """It has printed why."""


@contextmanager
def _started(command: Sequence[object], **variables: str) -> Iterator[Process]:
    environment = {**os.environ, "PYTHONHASHSEED": "0", **variables}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        suppress(BrokenPipeError),  # from closing the input of a process that has died
        subprocess.Popen(list(map(str, command)), env=environment, text=True, bufsize=1, **pipes) as process,
    ):
        yield process


def _ask(processes: Iterable[Process], *request: object) -> list[Any]:
    processes = list(processes)
    for process in processes:
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=process.stdin)
    answers = [json.loads(process.stdout.readline() or "null") for process in processes]
    if None in answers:
        raise ProgramFailed(f"the program could not answer {request}")
    return answers


def _record_and_tune(cases: Sequence[str], db: Path, folder: Path) -> None:
    workload = folder / "workload.jsonl"
    with _started([*_GEMMTUNE, "run", "--db", db, "--record", workload, "--", *_PROGRAM]) as process:
        for case in cases:
            with suppress(ProgramFailed):  # it fails again when it is timed, and is reported then
                _ask([process], "set_up", case)
    subprocess.run([*_GEMMTUNE, "tune", workload, "--db", db], check=False)


@contextmanager
def _processes(ways: Iterable[str], db: Path, folder: Path) -> Iterator[dict[str, Process]]:
    commands = {
        "plain": _PROGRAM,
        "control": _PROGRAM,
        "run": [*_GEMMTUNE, "run", "--db", db, "--", *_PROGRAM],
        "empty": [*_GEMMTUNE, "run", "--db", folder / "empty.db", "--quiet", "--", *_PROGRAM],
        "enable": [*_PROGRAM, "--enable"],
    }
    with ExitStack() as stack:
        yield {way: stack.enter_context(_started(commands[way], GEMMTUNE_DB=str(db))) for way in ways}


def _take_turns(processes: dict[str, Process], rounds: int) -> dict[str, float]:
    times_s: dict[str, list[float]] = {way: [] for way in processes}
    for _ in range(rounds + 1):
        for way in random.sample(list(processes), len(processes)):
            times_s[way] += _ask([processes[way]], "sample")
    # They shared the GPU while they were set up, so in the first round each warms up alone.
    medians_s = {way: median(each[1:]) for way, each in times_s.items()}
    plain_s = medians_s.pop("plain")
    speedups = {way: round(plain_s / each, 4) for way, each in medians_s.items()}
    return {"plain_ms": round(plain_s * 1e3, 3)} | speedups


def _under_graphs(cases: Sequence[str], rounds: int, db: Path, folder: Path) -> Rows:
    with _processes(("plain", "control", "run") if cases else (), db, folder) as processes:
        for case in cases:
            try:
                _ask(processes.values(), "set_up", case)
                yield case, _take_turns(processes, rounds)
            except ProgramFailed as error:
                yield case, {"error": str(error)}


def _eager(case: str, ways: Sequence[str], length_s: float, db: Path, folder: Path) -> Rows:
    """Each case has new processes, so that the gates have not learnt from another."""
    ways = [way for way in ways if way != "enable" or "generate" in case]
    with _processes(ways, db, folder) as processes:
        # One at a time, since Inductor decides by timing whether to pad a product.
        for process in processes.values():
            with suppress(ProgramFailed):  # the others can still race
                _ask([process], "set_up", case)
        for way, process in processes.items():
            try:
                [race] = _ask([process], "race", length_s)
                yield f"{case}, {way}", race_figures(race) | {"race": race}
            except ProgramFailed as error:
                yield f"{case}, {way}", {"error": str(error)}


def main(folder: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="Cases whose name holds one of these.")
    parser.add_argument("--db", type=Path, default=folder / "programs.db", help="Keep or reuse the results.")
    parser.add_argument("--tuned", action="store_true", help="The database has all that is needed.")
    parser.add_argument("--rounds", type=int, default=9, help="For cases under graphs.")
    parser.add_argument("--ways", nargs="+", choices=_EAGER_WAYS, default=_EAGER_WAYS, help="For eager ones.")
    parser.add_argument("--seconds", type=float, default=40, help="For each way of an eager case.")
    parser.add_argument("--out", type=Path, help="Write all figures as JSON, with each race's samples.")
    arguments = parser.parse_args()

    def chosen(cases: Iterable[str]) -> list[str]:
        return [case for case in cases if any(text in case for text in arguments.only)]

    if not arguments.tuned:
        _record_and_tune(chosen(UNDER_GRAPHS | TRAINING | HOST_BOUND), arguments.db, folder)
    places = (arguments.db, folder)
    report = {}
    for name, figures in chain(
        _under_graphs(chosen(UNDER_GRAPHS), arguments.rounds, *places),
        *(_eager(case, arguments.ways, arguments.seconds, *places) for case in chosen(TRAINING | HOST_BOUND)),
    ):
        report[name] = figures
        print(f"{name}:", {key: value for key, value in figures.items() if key != "race"}, flush=True)
        if arguments.out:
            arguments.out.write_text(json.dumps(report))
    return int(any("error" in figures for figures in report.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
