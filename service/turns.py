"""Letting a few requests work at once, and a few more wait."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gemmtune.service.errors import HttpError

# Well within the minute that clients and proxies wait for an answer.
_MAX_WAIT_S = 20.0


class Turns:
    """Use it only on the event loop. `count` is of the requests that work or wait."""

    def __init__(self, at_once: int, max_waiting: int) -> None:
        self.count = 0
        self._max_count = at_once + max_waiting
        self._free = asyncio.Semaphore(at_once)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        if self.count >= self._max_count:
            raise busy()
        self.count += 1
        try:
            try:
                async with asyncio.timeout(_MAX_WAIT_S):
                    await self._free.acquire()
            except TimeoutError:
                raise busy() from None
            try:
                yield
            finally:
                self._free.release()
        finally:
            self.count -= 1


def busy() -> HttpError:
    return HttpError(429, "the service is busy with other large requests; try again shortly")
