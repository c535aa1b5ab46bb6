"""The file that a recording leaves: its problems, then the calls that cannot be tuned."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from gemmtune.atomic import write_atomically
from gemmtune.errors import GemmtuneError
from gemmtune.integrations.count_file import lock, read_counts
from gemmtune.model import Demand, Problem
from gemmtune.model.coverage import UntunableCalls
from gemmtune.model.workload import merge_demands

_STARTS = (b'{"m":', b'{"untunable":')


def write_workload(path: Path, demands: Iterable[Demand]) -> None:
    write_atomically(path, _lines(demands))


def untunable_fields(one_call: UntunableCalls) -> dict[str, object]:
    return {"untunable": one_call.kind, "flops": one_call.flops}


def require_recording(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise GemmtuneError(f"cannot record to {path}: it is not a plain file")
    require_own_file(path, _STARTS, "a recording")


def require_own_file(path: Path, starts: tuple[bytes, ...], kind: str) -> None:
    """Refuse a file that begins otherwise, so that a slip such as `--record train.py` costs nothing."""
    if path.is_file():
        with path.open("rb") as file:
            if (head := file.read(max(map(len, starts)))) and not head.startswith(starts):
                raise GemmtuneError(f"{path} holds something other than {kind}; name another file")


class SharedRecording:
    """The file of one `gemmtune run --record`. Other runs may record to it at the same time, as under mpirun.

    It is rewritten in place, and only while no other has it open, or their lines would be lost.
    """

    def __init__(self, path: Path) -> None:
        require_recording(path)
        self.path, self._file, self._earlier = path, path.open("a+b"), b""
        if lock(self._file.fileno(), alone=True):
            self._earlier = path.read_bytes()
            self._file.truncate(0)
        lock(self._file.fileno(), alone=False)

    def finish(self) -> tuple[int, bool]:
        """The number of problems, and whether it is final. With none, an earlier recording comes back."""
        with self._file as file:
            is_alone = lock(file.fileno(), alone=True)
            lines = list(read_counts(self.path))
            demands = merge_demands(
                Demand(problem=Problem.model_validate(x), calls=x["calls"]) for x in lines if "m" in x
            )
            if is_alone:  # each thread of each process has written lines of its own
                kept = chain(_lines(demands.values()), _untunable_lines(x for x in lines if "m" not in x))
                merged = "".join(kept).encode() if demands else self._earlier
                # Overwriting needs no more of a full disk than the lines have now.
                with self.path.open("r+b") as rewritten:
                    rewritten.truncate(rewritten.write(merged))
        return len(demands), is_alone


def _lines(demands: Iterable[Demand]) -> Iterator[str]:
    """Most called first."""
    for demand in sorted(demands, key=lambda demand: -demand.calls):
        yield f"{json.dumps({**demand.problem.model_dump(), 'calls': demand.calls})}\n"


def _untunable_lines(lines: Iterable[dict[str, Any]]) -> Iterator[str]:
    counts: Counter[UntunableCalls] = Counter()
    for line in lines:
        counts[UntunableCalls(line["untunable"], 1, line["flops"])] += line["calls"]
    for one_call, calls in counts.most_common():
        yield f"{json.dumps({**untunable_fields(one_call), 'calls': calls})}\n"
