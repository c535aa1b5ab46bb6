"""Work whose cost the caller chooses: reading an upload, exporting, a slow query.

It waits for a turn (429 if too many wait), and runs in a child process. That is killed when it passes the
limit on memory or time (413), or when the caller hangs up. A route is a plain `def` that takes `Heavy`:

    def submit(heavy: Heavy, service: Served, form: Posted) -> Response:
        workload = heavy.read_workload(upload.read(), b"64x8x32", options=options)
        rows = heavy.run(compare, service.database, first_id, second_id)

For exports, give `heavy` to `export_download` or `export_preview` in `routes/files.py`.

`run` takes a function at the top level of a module, best one that does not import FastAPI. Its arguments and
its result are pickled, so keep the result small. A `Database` among the arguments is opened again in the
child. A `GemmtuneError` reaches the route as it was raised, except that `TooLarge` becomes a 413 `HttpError`.
Read the request's body first, since watching for a hang-up discards what is left of it.
"""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from time import monotonic
from typing import Annotated, Any, TypeVar, cast

from anyio import from_thread, to_thread
from fastapi import Depends, Request

from gemmtune.errors import GemmtuneError
from gemmtune.formats.readers import ReadOptions, TooLarge, Workload
from gemmtune.service import file_work
from gemmtune.service.errors import HttpError
from gemmtune.service.heavy_child import Child
from gemmtune.service.routing import state_of
from gemmtune.service.streaming import while_wanted
from gemmtune.service.turns import busy
from gemmtune.units import format_bytes

Made = TypeVar("Made")

# For work that grows with the database. An upload alone gets the setting `max_reading_s`.
MAX_WORK_S = 600.0
_WATCH_S = 0.02


class HeavyWork:
    """Serves one request. Its methods block, so call them from the route's thread."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.service = state_of(request)

    def read_workload(self, *uploads: bytes, options: ReadOptions) -> Workload:
        """The problems in the files, merged, and no more than a job can hold."""
        return self.run(file_work.read_uploads, uploads, options, max_s=self.service.settings.max_reading_s)

    def run(self, function: Callable[..., Made], *arguments: object, max_s: float = MAX_WORK_S) -> Made:
        try:
            work = self._run_in_turn(function, arguments, max_s)
            return cast(Made, from_thread.run(while_wanted, self._request, work))
        except TooLarge as error:
            raise HttpError(413, str(error), field="body") from error

    async def _run_in_turn(
        self, function: Callable[..., Any], arguments: tuple[object, ...], max_s: float
    ) -> Any:
        caller = self._request.user
        own_turn = self.service.own_heavy_turns[caller.name].take() if caller.token else nullcontext()
        async with own_turn, self.service.heavy_turns.take():
            child, answered = Child.take(), False
            call = asyncio.create_task(to_thread.run_sync(child.call, function, arguments))
            try:
                await self._watch(child, call, max_s)
                answered = isinstance(call.exception(), GemmtuneError | None)
                return call.result()
            finally:
                call.cancel()
                child.give_back(answered=answered)

    async def _watch(self, child: Child, call: asyncio.Task[Any], max_s: float) -> None:
        """Return when the call has ended, or raise when it passes a limit."""
        deadline, max_bytes = monotonic() + max_s, self.service.settings.max_work_bytes
        advice = "send less at once, or use the command line, which has no such limit"
        while not call.done():
            own_bytes, others_bytes = child.resident_bytes, child.others_bytes
            if own_bytes > max_bytes:
                raise TooLarge(f"this needs more than {format_bytes(max_bytes)} of memory; {advice}")
            # The largest gives way. Alone, it might have fitted.
            if own_bytes + sum(others_bytes) > max_bytes and own_bytes >= max(others_bytes):
                raise busy()
            if monotonic() > deadline:
                raise TooLarge(f"this takes longer than {max_s:g} s; {advice}")
            await asyncio.wait([call], timeout=_WATCH_S)


async def _heavy_work(request: Request) -> HeavyWork:
    return HeavyWork(request)


Heavy = Annotated[HeavyWork, Depends(_heavy_work)]
