"""Writing each call into the files of a run: the recorded workload, and the outcomes for its summary."""

import atexit
import logging
import os
from collections import Counter
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from gemmtune.client.stats import MISS, PAUSE
from gemmtune.errors import GemmtuneError
from gemmtune.integrations.count_file import CountFile, label_of
from gemmtune.integrations.run_counts import ENDED, STARTED
from gemmtune.integrations.torch import graphs
from gemmtune.integrations.torch.routes import MAX_ROUTES, Route

_Lines = tuple[tuple[CountFile, bytes], ...]

_log = logging.getLogger("gemmtune.client")
# The calls in the graph that is being captured. When recording, each of its replays counts them again.
_captured: Counter[_Lines] = Counter()


class Reporter:
    def __init__(self, record: Path | None, outcomes: Path | None) -> None:
        try:
            self._record, self._outcomes = (path and CountFile(path) for path in (record, outcomes))
        except OSError as error:
            raise GemmtuneError(f"cannot write {error.filename}: {error.strerror}") from error
        self._lines = lru_cache(maxsize=MAX_ROUTES)(self._lines_of)
        if record:
            _count_replays()
        self._note(STARTED)
        atexit.register(self._note, ENDED)

    def observe(self, route: Route, outcome: str, captured: bool) -> None:
        lines = self._lines(route, outcome, os.getpid())
        _add(lines, 1)
        if captured and self._record:
            _captured[lines] += 1

    def note_pause(self) -> None:
        self._note(PAUSE)

    def _note(self, outcome: str) -> None:
        if self._outcomes:
            _add(((self._outcomes, label_of({"pid": os.getpid(), "outcome": outcome})),), 1)

    def _lines_of(self, route: Route, outcome: str, pid: int) -> _Lines:
        lines, problem = [], route.product and route.product.problem.model_dump(mode="json")
        if self._record and problem:
            lines.append((self._record, label_of(problem)))
        if self._outcomes:
            fields: dict[str, Any] = {"pid": pid, "outcome": outcome}
            if outcome == MISS and route.client:
                fields |= {"problem": problem, "target": route.client.target.model_dump(mode="json")}
            lines.append((self._outcomes, label_of(fields)))
        return tuple(lines)


@cache
def _count_replays() -> None:
    def keep_calls(graph: Any) -> None:
        graph._gemmtune_calls = dict(_captured)
        _captured.clear()

    def count_calls(graph: Any) -> None:
        for lines, calls in getattr(graph, "_gemmtune_calls", {}).items():
            _add(lines, calls)

    graphs.call_after("capture_end", keep_calls)
    graphs.call_after("replay", count_calls)


def _add(lines: _Lines, calls: int) -> None:
    try:
        for file, label in lines:
            file.add(label, calls)
    except OSError as error:
        _warn_once(f"gemmtune: calls go unrecorded: {error}")


@cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
