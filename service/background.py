"""What a replica does between requests, from its start to its stop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from time import monotonic

from gemmtune.errors import DatabaseUnavailable, DatabaseUnusable
from gemmtune.service import write_watch
from gemmtune.service.response_cache import STALE_AFTER_S
from gemmtune.service.state import ServiceState

_WATCH_S = STALE_AFTER_S / 4
_WAKE_S = 0.1
_SAVE_COUNTS_S = 1.0
_CLEAN_UP_S = 10.0

logger = logging.getLogger(__name__)


@asynccontextmanager
async def running_background_tasks(service: ServiceState) -> AsyncIterator[None]:
    work = _Tasks(service)
    schedule = (
        (work.watch_revisions, _WATCH_S),
        (work.wake_waiters, _WAKE_S),
        (work.save_counts, _SAVE_COUNTS_S),
        (work.clean_up, _CLEAN_UP_S),
        (write_watch.WriteWatch(service.database).watch, write_watch.WATCH_S),
    )
    running = [asyncio.create_task(_repeat(task, rest_s)) for task, rest_s in schedule]
    try:
        yield
    finally:
        for each in running:
            each.cancel()
        await asyncio.wait(running)
        await _attempt(work.save_counts)


class _Tasks:
    def __init__(self, service: ServiceState) -> None:
        self._service = service
        self._database = service.database
        self._is_down = False

    async def watch_revisions(self) -> None:
        asked_at = monotonic()
        try:
            revisions = await asyncio.to_thread(self._database.targets.revisions)
        except (DatabaseUnavailable, DatabaseUnusable) as error:
            self._service.responses.forget()
            if not self._is_down:
                logger.error("database is down", extra={"cause": str(error)})
            self._is_down = True
        else:
            self._service.responses.note_revisions(revisions, asked_at)
            if self._is_down:
                logger.info("database is back")
            self._is_down = False

    async def wake_waiters(self) -> None:
        if job_ids := self._service.waiters.job_ids:
            self._service.waiters.wake(await asyncio.to_thread(self._database.jobs.finished, job_ids))

    async def save_counts(self) -> None:
        await self._service.usage.save()

    async def clean_up(self) -> None:
        await asyncio.to_thread(self._database.clean_up)


async def _repeat(task: Callable[[], Awaitable[None]], rest_s: float) -> None:
    while True:
        await _attempt(task)
        await asyncio.sleep(rest_s)


async def _attempt(task: Callable[[], Awaitable[None]]) -> None:
    try:
        with suppress(DatabaseUnavailable, DatabaseUnusable):  # `watch_revisions` logs these, once
            await task()
    except Exception:
        logger.exception("a background task failed", extra={"task": task.__name__})
