"""Reading a request's body within the limits on its size, pace and structure."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable
from typing import Any

from fastapi import Request
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from gemmtune.service.errors import HttpError
from gemmtune.units import format_bytes

MAX_NESTING = 16
MAX_FIELDS = 64
# The largest body that gemmtune sends is 200 results with all their evidence: under half of each of these.
MAX_OBJECTS = 100_000
MAX_VALUES = 1_000_000
# Each STEP_BYTES of a body, and its end, must come within MAX_STEP_S.
STEP_BYTES = 256 << 10
MAX_STEP_S = 30.0

# Roughly what each takes in memory once it is parsed and validated.
_OBJECT_BYTES, _VALUE_BYTES = 1200, 60
# Validating more values than this, or describing more faults, would hold up all other requests.
_MANY_VALUES = 20_000
_MANY_FAULTS = 1000

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b"[]{}:"))
_INNERMOST = re.compile(rb"\[:{0,%d}\]" % MAX_FIELDS)


class LimitedRequest(Request):
    """Refuses a body as soon as it is known to be too large, declared or not.

    `hold` is told how much memory the body takes. `model` is what a JSON body should be.
    """

    def __init__(
        self, request: Request, max_bytes: int, hold: Callable[[int], None], model: type[BaseModel] | None
    ) -> None:
        super().__init__(request.scope, request.receive)
        self._max_bytes = max_bytes
        self._hold = hold
        self._model = model

    async def stream(self) -> AsyncGenerator[bytes, None]:
        declared_bytes = int(self.headers.get("content-length", -1))
        self._admit(declared_bytes)
        chunks, now = super().stream(), asyncio.get_running_loop().time
        received_bytes, deadline = 0, now() + MAX_STEP_S
        # Stopping at the declared size saves every lookup a second timer.
        while received_bytes != declared_bytes and (chunk := await _next_chunk(chunks, deadline)):
            if received_bytes % STEP_BYTES + len(chunk) >= STEP_BYTES:
                deadline = now() + MAX_STEP_S
            received_bytes += len(chunk)
            self._admit(received_bytes)
            self._hold(received_bytes)
            yield chunk
        yield b""  # the form parsers take this for the end

    async def json(self) -> Any:
        body = without_byte_order_mark(await self.body())
        objects, values = _count_parts(body)
        self._hold(2 * len(body) + objects * _OBJECT_BYTES + values * _VALUE_BYTES)
        if self._model and values > _MANY_VALUES:
            return await run_in_threadpool(_parse_large, body, self._model)
        return _parse(body)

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


async def _next_chunk(chunks: AsyncGenerator[bytes, None], deadline: float) -> bytes:
    try:
        async with asyncio.timeout_at(deadline):
            return await anext(chunks)
    except ClientDisconnect as error:
        raise HttpError(400, "the connection closed before the body ended; send it again") from error
    except TimeoutError as error:
        pace = f"{format_bytes(STEP_BYTES)} in {MAX_STEP_S:g} s"
        detail = f"the body came more slowly than {pace}; send it again"
        raise HttpError(408, detail, field="body", headers={"Connection": "close"}) from error


def _count_parts(body: bytes) -> tuple[int, int]:
    """At least as many as there are objects and lists, and about as many as there are values."""
    objects = body.count(b"{") + body.count(b"[")
    values = max(body.count(b","), body.count(b":"), body.count(b'"') // 4)
    for count, most, what in ((objects, MAX_OBJECTS, "objects and lists"), (values, MAX_VALUES, "values")):
        if count > most:
            raise HttpError(413, f"the body has more than {most:,} {what}; send it in parts", field="body")
    return objects, values


def _parse(body: bytes) -> Any:
    _check_structure(body)
    try:
        return from_json(body)
    except ValueError as error:
        raise HttpError(422, f"the body is not valid JSON in UTF-8: {error}", field="body") from error


def _parse_large(body: bytes, model: type[BaseModel]) -> Any:
    """FastAPI takes a validated model as it is. Given the plain data, it names the faults."""
    data = _parse(body)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = error.error_count()
    if faults > _MANY_FAULTS:
        raise HttpError(422, f"the body has {faults:,} invalid values; see /docs for its form", field="body")
    return data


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
