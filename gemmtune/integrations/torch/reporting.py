"""Writing each call into the files of a run: the recorded workload, and the outcomes for its summary."""

import atexit
import logging
import os
from collections import Counter
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from gemmtune.client.stats import MISS
from gemmtune.errors import GemmtuneError
from gemmtune.integrations.count_file import CountFile, label_of
from gemmtune.integrations.exiting import at_exit
from gemmtune.integrations.run_counts import ENDED, STARTED
from gemmtune.integrations.signal_handlers import reraise_from_handler
from gemmtune.integrations.torch import graphs
from gemmtune.integrations.torch.gate import FREE_CALLS
from gemmtune.integrations.torch.routes import MAX_ROUTES, Route
from gemmtune.integrations.workload_file import require_recording, untunable_fields

_Lines = tuple[tuple[CountFile, bytes], ...]

_log = logging.getLogger("gemmtune.client")
# The calls in the graph that is being captured. When recording, each of its replays counts them again.
_captured: Counter[_Lines] = Counter()


class Reporter:
    def __init__(self, record: Path | None, outcomes: Path | None) -> None:
        try:
            if record:
                require_recording(record)
            self._record = CountFile(record) if record else None
        except OSError as error:
            raise GemmtuneError(f"cannot write {error.filename}: {error.strerror}") from error
        try:
            self._outcomes = CountFile(outcomes) if outcomes else None
        except OSError as error:  # as for another user, or on another machine
            self._outcomes = None
            _warn_once(f"gemmtune: this process is tuned, but left out of the summary: {error}")
        self._lines = lru_cache(maxsize=MAX_ROUTES)(self._lines_of)
        self._calls = 0
        self._unwritten: dict[tuple[Route, str, str], int] = {}
        if record:
            _count_replays()
        self.note(STARTED)
        at_exit(self._catch_up)
        atexit.register(self.note, ENDED)  # not in a forked worker, whose client sends no last misses
        os.register_at_fork(after_in_child=self._after_fork)

    def observe(self, route: Route, outcome: str) -> None:
        """Writing takes microseconds. A recording needs every call at once, but a summary can lag."""
        self._calls += 1
        key, unwritten = (route, outcome, route.fallback), self._unwritten
        if key in unwritten:
            unwritten[key] += 1
        else:
            lines = self._lines(*key)
            _add(lines, 1)
            if self._record and route.capturing:
                _captured[lines] += 1
            elif not self._record and self._calls > FREE_CALLS:
                unwritten[key] = 0
        if not self._calls % FREE_CALLS:
            self._catch_up()

    def note(self, event: str) -> None:
        self._catch_up()
        if self._outcomes:
            _add(((self._outcomes, label_of({"pid": os.getpid(), "outcome": event})),), 1)

    def close(self) -> None:
        """A graph that it saw captured opens the files again when it is replayed."""
        self._catch_up()
        for file in filter(None, (self._record, self._outcomes)):
            file.close()

    def _catch_up(self) -> None:
        unwritten, self._unwritten = self._unwritten, {}
        for key, calls in list(unwritten.items()):
            _add(self._lines(*key), calls)

    def _after_fork(self) -> None:
        self._calls, self._unwritten = 0, {}
        self._lines.cache_clear()

    def _lines_of(self, route: Route, outcome: str, fallback: str) -> _Lines:
        lines, problem = [], route.product and route.product.problem.model_dump(mode="json")
        recorded = untunable_fields(route.untunable) if route.untunable else problem
        if self._record and recorded:
            lines.append((self._record, label_of(recorded)))
        if self._outcomes:
            fields: dict[str, Any] = {"pid": os.getpid(), "outcome": outcome}
            if outcome == MISS and route.client:
                fields |= {"problem": problem, "target": route.client.target.model_dump(mode="json")}
            lines.append((self._outcomes, label_of(fields)))
            if fallback:
                lines.append((self._outcomes, label_of({"pid": os.getpid(), "outcome": fallback})))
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
        reraise_from_handler(error)  # a TimeoutError is an OSError
        _warn_once(f"gemmtune: calls go unrecorded: {error}")


@cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
