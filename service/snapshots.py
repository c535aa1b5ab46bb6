"""Each target's snapshot, kept in memory and brought up to date once however many clients ask."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import monotonic
from weakref import WeakValueDictionary

from cachetools import LRUCache

from gemmtune.cache import Database
from gemmtune.cache.snapshots import ReadSnapshot, View

# For the index and the id that are kept for each result, beside its compressed text.
_BYTES_A_RESULT = 64
_BYTES_A_PART = 2000


@dataclass(frozen=True, slots=True)
class _Held:
    snapshot: ReadSnapshot
    begun_at: float


class Snapshots:
    """Use it only on the event loop. A waiting request holds no thread, so it starves no other."""

    def __init__(self, database: Database, max_bytes: int, threads: int) -> None:
        self._database = database
        self._held: LRUCache[View, _Held] = LRUCache(
            max_bytes, lambda held: min(_size_bytes(held), max_bytes)
        )
        self._locks: WeakValueDictionary[View, asyncio.Lock] = WeakValueDictionary()
        self._packers = ThreadPoolExecutor(threads, "snapshot")

    async def get(self, view: View, revision: int) -> ReadSnapshot:
        """With all changes up to `revision`, which the caller has just read."""
        asked_at = monotonic()
        if (held := self._held.get(view)) and held.snapshot.revision == revision:
            return held.snapshot
        lock = self._locks.setdefault(view, asyncio.Lock())
        async with lock:
            held = self._held.get(view)
            # One that was begun after this request came is new enough, whatever has changed since.
            if held is None or (held.begun_at < asked_at and held.snapshot.revision != revision):
                begun_at = monotonic()
                snapshot = await asyncio.get_running_loop().run_in_executor(
                    self._packers, self._database.results.snapshot_as, view, held.snapshot if held else None
                )
                held = self._held[view] = _Held(snapshot, begun_at)
            return held.snapshot

    def close(self) -> None:
        self._packers.shutdown(wait=False, cancel_futures=True)


def _size_bytes(held: _Held) -> int:
    snapshot = held.snapshot
    return _BYTES_A_RESULT * snapshot.size + sum(
        len(part.deflated) + _BYTES_A_PART for part in snapshot.parts.values()
    )
