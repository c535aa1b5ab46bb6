"""Who used what, counted in memory and saved in bulk, so that no lookup waits for a write."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from cachetools import TTLCache

from gemmtune.cache import Database
from gemmtune.errors import NotFound
from gemmtune.model import Demand, Problem
from gemmtune.model.clients import ClientReport
from gemmtune.service.metrics import Metrics

# If saving falls behind, further counts are dropped rather than fill the memory. They only order the work.
_MAX_UNSAVED = 50_000
# The most calls that one lookup stands for, so that no single request outweighs a fleet's.
_MAX_CALLS = 1_000_000
# A token's or a target's time of last use is written at most this often.
_USE_EVERY_S = 60


@dataclass(slots=True)
class _Counts:
    """Of one target."""

    hits: Counter[str] = field(default_factory=Counter)
    misses: list[Demand] = field(default_factory=list)
    readers_misses: list[Demand] = field(default_factory=list)


@dataclass(slots=True)
class _Unsaved:
    by_target: defaultdict[str, _Counts] = field(default_factory=lambda: defaultdict(_Counts))
    clients: dict[tuple[str, str], ClientReport] = field(default_factory=dict)
    token_ids: set[str] = field(default_factory=set)
    entries: int = 0


class Usage:
    """Use it only on the event loop."""

    def __init__(self, database: Database, metrics: Metrics) -> None:
        self._database = database
        self._metrics = metrics
        self._unsaved = _Unsaved()
        self._lately_used: TTLCache[str, bool] = TTLCache(_MAX_UNSAVED, _USE_EVERY_S)

    def count_hits(self, target_id: str, calls_by_key: list[tuple[str, int]]) -> None:
        self._metrics.hits.inc(len(calls_by_key))
        for key, calls in calls_by_key:
            hits = self._unsaved.by_target[target_id].hits
            if key in hits or self._take_room():
                hits[key] += min(calls, _MAX_CALLS)

    def count_misses(
        self, target_id: str, calls_by_problem: list[tuple[Problem, int]], *, may_queue: bool
    ) -> None:
        """A caller who may not queue work may not change the queue's order either."""
        self._metrics.misses.inc(len(calls_by_problem))
        for problem, calls in calls_by_problem:
            if self._take_room():
                counts = self._unsaved.by_target[target_id]
                misses = counts.misses if may_queue else counts.readers_misses
                misses.append(Demand(problem=problem, calls=min(calls, _MAX_CALLS)))

    def count_client(self, report: ClientReport) -> None:
        earlier = self._unsaved.clients.get((report.target, report.id))
        if earlier or self._take_room():
            self._unsaved.clients[report.target, report.id] = report.added_to(earlier)

    def note_target(self, target_id: str) -> None:
        """For a use that is neither a hit nor a miss, such as a client's refresh."""
        if self._is_due(target_id):
            self._unsaved.by_target.setdefault(target_id, _Counts())

    def note_token(self, token_id: str) -> None:
        if self._is_due(token_id):
            self._unsaved.token_ids.add(token_id)

    async def save(self) -> None:
        if self._unsaved.entries:
            unsaved, self._unsaved = self._unsaved, _Unsaved()
            await asyncio.to_thread(self._write, unsaved)

    def _take_room(self) -> bool:
        self._unsaved.entries += 1
        return self._unsaved.entries <= _MAX_UNSAVED

    def _is_due(self, name: str) -> bool:
        if name in self._lately_used or not self._take_room():
            return False
        self._lately_used[name] = True
        return True

    def _write(self, unsaved: _Unsaved) -> None:
        demand = self._database.demand
        # A lookup that may not tune does not make its target known.
        for target_id in unsaved.by_target.keys() & self._database.targets.revisions().keys():
            counts = unsaved.by_target[target_id]
            with suppress(NotFound):  # it has just been pruned
                demand.record_misses(target_id, counts.misses)
                demand.record_misses(target_id, counts.readers_misses, reorder=False)
                demand.record_hits(target_id, counts.hits)
        self._database.clients.record(unsaved.clients.values())
        if unsaved.token_ids:
            self._database.tokens.note_use(unsaved.token_ids)
