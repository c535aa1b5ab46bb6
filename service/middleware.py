"""The middleware that admits, counts and logs every request. Plain ASGI, since every lookup pays for it."""

import logging
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gemmtune.errors import GemmtuneError
from gemmtune.service.access import Access
from gemmtune.service.errors import HttpError, as_http_error
from gemmtune.service.metrics import Metrics

logger = logging.getLogger(__name__)


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app = app
        self._access = access
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started_at = perf_counter()
        status = 500

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            handler = await self._handler_for(scope)
            await handler(scope, receive, send_noting_status)
        finally:
            self._record(scope, status, perf_counter() - started_at)

    async def _handler_for(self, scope: Scope) -> ASGIApp:
        try:
            scope["user"] = await self._access.admit(scope)
        except (HttpError, GemmtuneError) as error:
            return as_http_error(error).response_for(scope)
        # PostgreSQL's text cannot hold a NUL, so no id or filter does.
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            return HttpError(422, "the URL holds a NUL character; remove it", field="url").response_for(scope)
        return self._app

    def _record(self, scope: Scope, status: int, duration_s: float) -> None:
        # Only the route's pattern: a path or a query may hold anything, a misplaced token included.
        route = getattr(scope.get("route"), "path", "")
        self._metrics.count_request(route, status, duration_s)
        level = logging.DEBUG if status < 400 or status == 404 else logging.INFO
        if logger.isEnabledFor(level):
            fields = {
                "method": scope["method"],
                "route": route,
                "status": status,
                "duration_ms": round(duration_s * 1000, 2),
                "caller": getattr(scope.get("user"), "name", None),
                "peer": (scope.get("client") or [None])[0],
            }
            logger.log(level, "request", extra=fields)
