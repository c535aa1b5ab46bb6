"""Requests that wait for jobs. They hold no thread, and one query a round serves them all."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from weakref import WeakValueDictionary

from gemmtune.service.errors import HttpError


class Waiters:
    def __init__(self, limit: int) -> None:
        self.count = 0
        self._limit = limit
        # An entry lasts as long as a request waits on it.
        self._finished: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._stopped = asyncio.Event()

    @property
    def job_ids(self) -> list[str]:
        return list(self._finished)

    async def wait(
        self, job_ids: Iterable[str], wait_s: float, hung_up: Callable[[], Awaitable[object]]
    ) -> None:
        """Return once the jobs have ended, the time is up, the caller has gone or the service is stopping."""
        if self.count >= self._limit:
            raise HttpError(
                429,
                f"{self._limit} requests are waiting already; the problem is queued, so ask again later",
                field="wait_s",
            )
        events = [self._finished.setdefault(job_id, asyncio.Event()) for job_id in job_ids]
        endings = [asyncio.ensure_future(end) for end in (_all_set(events), self._stopped.wait(), hung_up())]
        self.count += 1
        try:
            await asyncio.wait(endings, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.count -= 1
            for ending in endings:
                ending.cancel()

    def wake(self, job_ids: Iterable[str]) -> None:
        for job_id in job_ids:
            if finished := self._finished.pop(job_id, None):
                finished.set()

    def stop(self) -> None:
        """End every wait, now and from now on."""
        self._stopped.set()


async def _all_set(events: Iterable[asyncio.Event]) -> None:
    for event in events:
        await event.wait()
