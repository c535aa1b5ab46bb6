"""Hits and misses, counted in memory and saved in bulk, so that no lookup waits for a write."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from gemmtune.cache import Database
from gemmtune.errors import NotFound
from gemmtune.model import Demand, Problem
from gemmtune.service.metrics import Metrics

# If saving falls behind, further counts are dropped rather than fill the memory. They only order the work.
_MAX_UNSAVED = 100_000


@dataclass(slots=True)
class _Counts:
    hits: Counter[str] = field(default_factory=Counter)
    misses: list[Demand] = field(default_factory=list)


class Usage:
    """Use it only on the event loop."""

    def __init__(self, database: Database, metrics: Metrics) -> None:
        self._database = database
        self._metrics = metrics
        self._unsaved: defaultdict[str, _Counts] = defaultdict(_Counts)

    def count_hits(self, target_id: str, calls_by_key: list[tuple[str, int]]) -> None:
        self._metrics.hits.inc(len(calls_by_key))
        hits = self._unsaved[target_id].hits
        if len(hits) < _MAX_UNSAVED:
            for key, calls in calls_by_key:
                hits[key] += calls

    def count_misses(self, target_id: str, calls_by_problem: list[tuple[Problem, int]]) -> None:
        self._metrics.misses.inc(len(calls_by_problem))
        misses = self._unsaved[target_id].misses
        if len(misses) < _MAX_UNSAVED:
            misses += (Demand(problem=problem, calls=calls) for problem, calls in calls_by_problem)

    async def save(self) -> None:
        if self._unsaved:
            unsaved, self._unsaved = self._unsaved, defaultdict(_Counts)
            await asyncio.to_thread(self._write, unsaved.items())

    def _write(self, unsaved: Iterable[tuple[str, _Counts]]) -> None:
        for target_id, counts in unsaved:
            with suppress(NotFound):  # a lookup that may not tune does not register its target
                self._database.demand.record_misses(target_id, counts.misses)
                if counts.hits:
                    self._database.demand.record_hits(target_id, counts.hits)
