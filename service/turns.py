"""Letting a few requests work at once, and a few more wait."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gemmtune.service.errors import HttpError

MAX_WAITING = 8
# Well within the minute that clients and proxies wait for an answer.
_MAX_WAIT_S = 20.0


class Turns:
    """Use it only on the event loop. `count` is of the requests that work or wait."""

    def __init__(self, at_once: int) -> None:
        self.count = 0
        self._at_once = at_once
        self._free = asyncio.Semaphore(at_once)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        if self.count >= self._at_once + MAX_WAITING:
            raise _busy()
        self.count += 1
        try:
            try:
                async with asyncio.timeout(_MAX_WAIT_S):
                    await self._free.acquire()
            except TimeoutError:
                raise _busy() from None
            try:
                yield
            finally:
                self._free.release()
        finally:
            self.count -= 1


def _busy() -> HttpError:
    return HttpError(429, "the service is busy with other uploads, exports or comparisons; try again shortly")
