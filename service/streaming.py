"""Long answers that are sent as they are read: a few at once, and only while the caller takes them."""

import asyncio
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from fastapi import Request
from fastapi.responses import StreamingResponse
from more_itertools import chunked
from starlette.concurrency import run_in_threadpool
from starlette.types import Message, Receive, Scope, Send

from gemmtune.service.errors import HttpError

Made = TypeVar("Made")

MAX_STALL_S = 120.0
_LINES_A_CHUNK = 200


async def hung_up(request: Request) -> None:
    """Return when the caller closes its connection."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def while_wanted(request: Request, work: Coroutine[Any, Any, Made]) -> Made:
    """The work's result. If the caller hangs up first, the work is cancelled and this raises."""
    working, gone = asyncio.create_task(work), asyncio.create_task(hung_up(request))
    try:
        await asyncio.wait((working, gone), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise HungUp(400, "the connection closed before the answer, so the work was stopped")
        return working.result()
    finally:
        working.cancel()
        gone.cancel()


class HungUp(HttpError):
    """Nobody reads this answer. It only ends the request."""


class StreamedLines(StreamingResponse):
    """`lines` must be lazy, since reading them waits for a turn. Each has its own line end."""

    media_type = "application/jsonl"

    def __init__(
        self, lines: Iterable[str], status_code: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__((), status_code, headers)
        self._chunks: Iterator[str] = map("".join, chunked(lines, _LINES_A_CHUNK))
        self._has_begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            await while_wanted(request, self._send_in_turn(request, send))
        except (HungUp, TimeoutError):
            # The server closes a connection whose answer is left unfinished, so the caller sees the cut.
            if not self._has_begun:
                raise
        finally:
            self._chunks = iter(())  # or the rows that were read ahead would wait for a garbage collection

    def _next_body(self) -> bytes:
        return next(self._chunks, "").encode()

    async def _send_in_turn(self, request: Request, send: Send) -> None:
        async def send_unless_stalled(message: Message) -> None:
            async with asyncio.timeout(MAX_STALL_S):
                await send(message)

        async with request.app.state.service.stream_turns[request.user.name].take():
            # The first rows are read while a failure can still choose the status.
            body = await run_in_threadpool(self._next_body)
            self._has_begun = True
            await send(
                {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
            )
            while body:
                await send_unless_stalled({"type": "http.response.body", "body": body, "more_body": True})
                body = await run_in_threadpool(self._next_body)
        await send_unless_stalled({"type": "http.response.body"})
