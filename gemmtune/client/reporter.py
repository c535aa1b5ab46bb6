"""Telling the source which problems were missed, and how the client's calls went."""

import os
import socket
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable

from cachetools import TTLCache
from more_itertools import take

from gemmtune import __version__
from gemmtune.client.sources import Source
from gemmtune.client.stats import Stats
from gemmtune.errors import QueueFull
from gemmtune.model import Problem
from gemmtune.model.clients import HEARTBEAT_S, MAX_REASONS, ClientReport
from gemmtune.model.wire import MAX_BATCH

MAX_REMEMBERED = 20_000
# A problem that is still missed is reported again after this long: its job may have failed or been cancelled.
REPORT_AGAIN_S = 3600
_MAX_TEXT_CHARS = 200
_NOT_REPORTED = object()


class Reporter:
    """Any thread may call `note_miss`. The other methods are for the client's background thread."""

    def __init__(self, target_id: str, stats: Callable[[], Stats]) -> None:
        self._target_id = target_id
        self._stats = stats
        self._id = f"{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self._noted: deque[tuple[Problem, object]] = deque(maxlen=MAX_REMEMBERED)
        self._unsent: dict[str, tuple[Problem, object]] = {}
        # By key, the state in which each problem was last reported.
        self._states: TTLCache[str, object] = TTLCache(MAX_REMEMBERED, REPORT_AGAIN_S)
        self._misses_reported = 0  # since the last report of calls
        self._last = Stats.of({})
        self._last_at: float | None = None

    def note_miss(self, problem: Problem, state: object) -> None:
        """A problem is reported once for each `state` of what is stored about it."""
        self._noted.append((problem, state))

    @property
    def has_misses(self) -> bool:
        return bool(self._noted or self._unsent)

    def send_misses(self, source: Source) -> str | None:
        """Returns what `Source.report_misses` does. If that raises, the misses wait for the next call."""
        for _ in range(len(self._noted)):
            problem, state = self._noted.popleft()
            if self._states.get(problem.key, _NOT_REPORTED) != state:
                self._unsent[problem.key] = (problem, state)
        for key in take(max(len(self._unsent) - MAX_REMEMBERED, 0), self._unsent):
            del self._unsent[key]
        stale, batch = None, MAX_BATCH
        while keys := take(batch, self._unsent):
            try:
                stale = source.report_misses([self._unsent[key][0] for key in keys]) or stale
            except QueueFull:  # it takes a whole batch or none, and may have room for a smaller one
                batch = len(keys) // 8
                if not batch:
                    raise
            else:
                self._states.update((key, self._unsent.pop(key)[1]) for key in keys)
                self._misses_reported += len(keys)
        return stale

    def has_news(self, *, closed: bool) -> bool:
        if self._last_at is None:
            return not closed or self._stats().calls > 0
        return closed or self._stats() != self._last or time.monotonic() >= self._last_at + HEARTBEAT_S

    def send_calls(self, source: Source, *, pinned: bool, closed: bool) -> None:
        """If this raises, the next report has these calls too."""
        now, last = self._stats(), self._last
        report = ClientReport(
            id=self._id,
            target=self._target_id,
            host=socket.gethostname()[:_MAX_TEXT_CHARS],
            version=__version__,
            etag=now.etag and now.etag[:_MAX_TEXT_CHARS],
            results=now.results,
            pinned=pinned,
            closed=closed,
            error=now.error and ascii(now.error)[1:-1][:_MAX_TEXT_CHARS],
            hits=max(now.hits + now.borrowed - last.hits - last.borrowed, 0),
            misses=max(now.misses - last.misses, 0),
            misses_reported=self._misses_reported,
            rejections=_since(last.rejections, now.rejections),
            fallbacks=_since(last.fallbacks, now.fallbacks),
        )
        source.report_calls(report)
        self._last, self._last_at, self._misses_reported = now, time.monotonic(), 0


def _since(before: dict[str, int], now: dict[str, int]) -> dict[str, int]:
    return dict((Counter(now) - Counter(before)).most_common(MAX_REASONS))
