"""What a replica does between requests, from its start to its stop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from time import monotonic

from gemmtune.errors import DatabaseUnavailable, DatabaseUnusable
from gemmtune.service.response_cache import STALE_AFTER_S
from gemmtune.service.state import ServiceState

_WATCH_S = STALE_AFTER_S / 4
_WAKE_S = 0.1
_SAVE_COUNTS_S = 1.0
_SWEEP_S = 10.0

logger = logging.getLogger(__name__)


@asynccontextmanager
async def running_background_tasks(replica: ServiceState) -> AsyncIterator[None]:
    chores = _Chores(replica)
    schedule = (
        (chores.watch_revisions, _WATCH_S),
        (chores.wake_waiters, _WAKE_S),
        (chores.save_counts, _SAVE_COUNTS_S),
        (chores.sweep, _SWEEP_S),
    )
    tasks = [asyncio.create_task(_repeat(chore, rest_s)) for chore, rest_s in schedule]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await _attempt(chores.save_counts)


class _Chores:
    def __init__(self, replica: ServiceState) -> None:
        self._replica = replica
        self._database = replica.database
        self._is_down = False

    async def watch_revisions(self) -> None:
        asked_at = monotonic()
        try:
            revisions = await asyncio.to_thread(self._database.targets.revisions)
        except (DatabaseUnavailable, DatabaseUnusable) as error:
            # It may come back restored from a backup, where the same revisions mean other results.
            self._replica.memory.forget()
            self._replica.snapshots.forget()
            if not self._is_down:
                logger.error("database is down", extra={"cause": str(error)})
            self._is_down = True
        else:
            self._replica.memory.confirm(revisions, asked_at)
            if self._is_down:
                logger.info("database is back")
            self._is_down = False

    async def wake_waiters(self) -> None:
        if job_ids := self._replica.waiters.job_ids:
            self._replica.waiters.wake(await asyncio.to_thread(self._database.jobs.finished, job_ids))

    async def save_counts(self) -> None:
        await self._replica.usage.save()

    async def sweep(self) -> None:
        await asyncio.to_thread(self._database.sweep)


async def _repeat(chore: Callable[[], Awaitable[None]], rest_s: float) -> None:
    while True:
        await _attempt(chore)
        await asyncio.sleep(rest_s)


async def _attempt(chore: Callable[[], Awaitable[None]]) -> None:
    try:
        with suppress(DatabaseUnavailable, DatabaseUnusable):  # the watch reports these, once
            await chore()
    except Exception:
        logger.exception("a chore failed", extra={"chore": chore.__name__})
