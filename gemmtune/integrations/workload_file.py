"""The file that a recording leaves: one problem a line, with its calls."""

import json
from collections.abc import Iterable
from pathlib import Path

from gemmtune.atomic import write_atomically
from gemmtune.errors import GemmtuneError
from gemmtune.integrations.count_file import read_counts
from gemmtune.model import Demand, Problem
from gemmtune.model.workload import merge_demands

_START = b'{"m":'


def write_workload(path: Path, demands: Iterable[Demand]) -> None:
    """Most called first."""
    ordered = sorted(demands, key=lambda demand: -demand.calls)
    rows = ({**demand.problem.model_dump(), "calls": demand.calls} for demand in ordered)
    write_atomically(path, (f"{json.dumps(row)}\n" for row in rows))


def require_recording(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise GemmtuneError(f"cannot record to {path}: it is not a plain file")
    require_own_file(path, _START, "a recording")


def require_own_file(path: Path, start: bytes, kind: str) -> None:
    """Refuse a file that begins otherwise, so that a slip such as `--record train.py` costs nothing."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(start)) not in (b"", start):
                raise GemmtuneError(f"{path} holds something other than {kind}; name another file")


def merge_lines(path: Path) -> list[Demand]:
    """Each thread of each process has written lines of its own. Leave one for each problem."""
    lines = (Demand(problem=Problem.model_validate(line), calls=line["calls"]) for line in read_counts(path))
    demands = list(merge_demands(lines).values())
    write_workload(path, demands)
    return demands
