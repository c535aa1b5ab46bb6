"""Reading a request's body within the limits on its size and structure."""

import re
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import Request
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from gemmtune.service.errors import HttpError
from gemmtune.units import format_bytes

MAX_NESTING = 16
MAX_FIELDS = 64

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b"[]{}:"))
_INNERMOST = re.compile(rb"\[:{0,%d}\]" % MAX_FIELDS)


class LimitedRequest(Request):
    """Refuses a body as soon as it is known to be too large, declared or not."""

    def __init__(self, request: Request, max_bytes: int) -> None:
        super().__init__(request.scope, request.receive)
        self._max_bytes = max_bytes

    async def stream(self) -> AsyncGenerator[bytes, None]:
        self._admit(int(self.headers.get("content-length", 0)))
        received_bytes = 0
        try:
            async for chunk in super().stream():
                received_bytes += len(chunk)
                self._admit(received_bytes)
                yield chunk
        except ClientDisconnect as error:
            raise HttpError(400, "the connection closed before the body ended; send it again") from error

    async def json(self) -> Any:
        body = without_byte_order_mark(await self.body())
        _check_structure(body)
        try:
            return from_json(body)
        except ValueError as error:
            raise HttpError(422, f"the body is not valid JSON in UTF-8: {error}", field="body") from error

    async def require_json(self) -> None:
        media_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        if await self.body() and media_type != "application/json":
            raise HttpError(
                415, "send the body with the header `Content-Type: application/json`", field="Content-Type"
            )

    def _admit(self, size_bytes: int) -> None:
        if size_bytes > self._max_bytes:
            limit = format_bytes(self._max_bytes)
            raise HttpError(413, f"the body is larger than {limit}; send it in parts", field="body")


def without_byte_order_mark(body: bytes) -> bytes:
    return body.removeprefix(b"\xef\xbb\xbf")


def _check_structure(body: bytes) -> None:
    """Without parsing, since describing each of 100,000 unknown fields would stall all other requests."""
    if body.count(b"{") + body.count(b"[") <= MAX_NESTING and body.count(b":") <= MAX_FIELDS:
        return
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    skeleton = outside_strings.translate(_BRACES_AS_BRACKETS, _ALL_BUT_STRUCTURE)
    for _ in range(MAX_NESTING):
        skeleton = _INNERMOST.sub(b"", skeleton)
    if _INNERMOST.search(skeleton):
        raise HttpError(422, f"the body nests more than {MAX_NESTING} levels deep; flatten it", field="body")
    if b":" * (MAX_FIELDS + 1) in skeleton:
        raise HttpError(
            422, f"an object has more than {MAX_FIELDS} fields; see /docs for its own", field="body"
        )
