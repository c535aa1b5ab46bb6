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
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.program import HOST_BOUND, TRAINING, UNDER_GRAPHS

_GEMMTUNE = (sys.executable, "-m", "gemmtune")
_PROGRAM = (sys.executable, "-m", "benchmarks.program")

Process = subprocess.Popen[str]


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


def _race(ways: Mapping[str, Sequence[Process]], case: str, rounds: int) -> dict[str, float]:
    everyone = [process for processes in ways.values() for process in processes]
    _ask(everyone, case)
    for process in everyone:  # they shared the GPU just now, so each also warms up alone
        _ask([process])
    times_s: dict[Process, list[float]] = {process: [] for process in everyone}
    for _ in range(rounds):
        for process in random.sample(everyone, len(everyone)):
            times_s[process] += _ask([process])
    time_s = {way: geometric_mean(median(times_s[each]) for each in group) for way, group in ways.items()}
    plain_s = time_s.pop("plain")
    return {"plain_ms": round(plain_s * 1e3, 3)} | {
        way: round(plain_s / each, 4) for way, each in time_s.items()
    }


def _measure(
    cases: Sequence[str], ways: Sequence[str], copies: int, rounds: int, db: Path, folder: Path
) -> Iterator[tuple[str, dict[str, float]]]:
    commands = {
        "plain": _PROGRAM,
        "control": _PROGRAM,
        "run": [*_GEMMTUNE, "run", "--db", db, "--", *_PROGRAM],
        "empty": [*_GEMMTUNE, "run", "--db", folder / "empty.db", "--quiet", "--", *_PROGRAM],
        "enable": [*_PROGRAM, "--enable"],
    }
    with ExitStack() as stack:
        processes = {
            way: [stack.enter_context(_started(commands[way], GEMMTUNE_DB=str(db))) for _ in range(copies)]
            for way in ("plain", "control", *ways)
        }
        for case in cases:
            yield case, _race(processes, case, rounds)


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="Cases whose name holds one of these.")
    parser.add_argument("--db", type=Path, default=folder / "programs.db", help="Keep or reuse the results.")
    parser.add_argument("--tuned", action="store_true", help="The database has all that is needed.")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--copies", type=int, default=3, help="Processes a way, where the host is the limit.")
    parser.add_argument("--out", type=Path, help="Write all figures as JSON.")
    arguments = parser.parse_args()

    def chosen(cases: Mapping[str, object]) -> list[str]:
        return [case for case in cases if any(text in case for text in arguments.only)]

    if not arguments.tuned:
        _record_and_tune(chosen(UNDER_GRAPHS | TRAINING | HOST_BOUND), arguments.db, folder)
    groups = (
        (chosen(UNDER_GRAPHS), ["run"], 1),
        (chosen(TRAINING), ["run", "empty"], 1),
        # Two processes of one host-bound program differ by about 1%, so several stand for each way.
        (chosen(HOST_BOUND), ["run", "empty", "enable"], arguments.copies),
    )
    report = {}
    for cases, ways, copies in (group for group in groups if group[0]):
        for case, figures in _measure(cases, ways, copies, arguments.rounds, arguments.db, folder):
            report[case] = figures
            print(f"{case}: {figures}", flush=True)
            if arguments.out:
                arguments.out.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
