"""Requests to one service, with its refusals raised as the errors that the database itself raises."""

import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from gemmtune import __version__
from gemmtune.client.pacing import pace_new_connections
from gemmtune.client.unpacking import MAX_ANSWER_BYTES, limit_body
from gemmtune.errors import (
    DatabaseUnavailable,
    GemmtuneError,
    LeaseLost,
    NotFound,
    NotUnderstood,
    QueueFull,
    Refused,
)
from gemmtune.model import explain
from gemmtune.model.compatibility import parse
from gemmtune.model.features import FEATURES, HEADER, format_features
from gemmtune.model.wire import ProblemDetails
from gemmtune.units import format_bytes

Reply = TypeVar("Reply", bound=BaseModel)

_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")
_MAX_CONNECT_S = 5.0
_MAX_REFUSAL_BYTES = 1 << 20
# One result, which reached the service in a body of at most this size.
MAX_LINE_BYTES = 64 << 20


class ServiceUnavailable(DatabaseUnavailable):
    """The service, or the database behind it, does not answer just now. The same call may work later."""


class Denied(GemmtuneError):
    """The token is missing, unknown or revoked, or its role does not allow the call."""


_ERRORS: dict[int, type[GemmtuneError]] = {
    401: Denied,
    403: Denied,
    404: NotFound,
    409: LeaseLost,
    429: QueueFull,
}


def segment(text: str) -> str:
    """An id as one segment of a path, whatever characters it holds."""
    if not text:
        raise NotFound("an id cannot be empty")
    return quote(text, safe="", errors="replace").replace(".", "%2E")


class Connection:
    """Safe to share between threads."""

    def __init__(self, url: str, token: str | None, timeout_s: float, max_lag_s: float | None = None) -> None:
        address = _parse_address(url)
        self.url = str(address).rstrip("/")
        self._timeout_s = timeout_s
        self._extensions = {"trace": partial(pace_new_connections, max_lag_s or timeout_s)}
        self._http = httpx.Client(
            base_url=address,
            headers={
                "User-Agent": f"gemmtune/{__version__}",
                "Accept-Encoding": "gzip",
                HEADER: format_features(FEATURES),
                **_authorization(token),
            },
            # A proxy named in the environment cannot reach this machine's loopback.
            trust_env=address.host not in _LOOPBACK_HOSTS,
            # Loading the root certificates is slow, and plain HTTP has no use for them.
            verify=True if address.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    def close(self) -> None:
        self._http.close()

    def get(self, reply: type[Reply], path: str, **params: Any) -> Reply:
        return self.parse(reply, self.send("GET", path, params=params).content)

    def post(self, reply: type[Reply], path: str, body: BaseModel | None = None, wait_s: float = 0) -> Reply:
        return self.parse(reply, self.send("POST", path, body, wait_s=wait_s).content)

    def lines(self, reply: type[Reply], path: str, **params: Any) -> Iterator[Reply]:
        """The values of a JSON Lines answer, as they arrive, without those that need a newer release."""
        with self.stream("GET", path, params=params, max_bytes=None) as response:
            # httpx's own iter_lines would also split at the Unicode line separators within a name.
            rest = bytearray()
            for chunk in response.iter_bytes():
                *whole, unfinished = chunk.split(b"\n")
                if whole:
                    whole[0], rest = bytes(rest) + whole[0], bytearray()
                rest += unfinished
                if len(rest) > MAX_LINE_BYTES:
                    raise httpx.DecodingError(f"it has a line of over {format_bytes(MAX_LINE_BYTES)}")
                for line in whole:
                    with suppress(NotUnderstood):
                        yield self.parse(reply, line)

    def send(self, method: str, path: str, body: BaseModel | None = None, **options: Any) -> httpx.Response:
        """Make a request and read its answer. Takes the options of `stream`."""
        if body is not None:
            # Defaults are left out, since an older service refuses fields that it does not know.
            options["content"] = body.model_dump_json(exclude_defaults=True)
            options["headers"] = {"Content-Type": "application/json"}
        with self.stream(method, path, **options) as response:
            response.read()
        return response

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, Any] = {},
        wait_s: float = 0,
        max_bytes: int | None = MAX_ANSWER_BYTES,
        **options: Any,
    ) -> Iterator[httpx.Response]:
        """A successful answer whose body is yet to be read. Further options go to httpx."""
        given = {name: value for name, value in params.items() if value is not None}
        timeout = httpx.Timeout(self._timeout_s + wait_s, connect=min(self._timeout_s, _MAX_CONNECT_S))
        try:
            with self._http.stream(
                method, path, params=given, timeout=timeout, extensions=self._extensions, **options
            ) as response:
                if not response.is_success and response.status_code != httpx.codes.NOT_MODIFIED:
                    limit_body(response, _MAX_REFUSAL_BYTES)
                    raise self._refusal(response)
                limit_body(response, max_bytes)
                yield response
        except httpx.DecodingError as error:
            raise self.foreign_answer(str(error)) from error
        except httpx.RequestError as error:
            raise ServiceUnavailable(
                f"no answer from the service at {self.url} ({str(error) or type(error).__name__}); "
                "check the address, and that `gemmtune serve` is running"
            ) from error

    def parse(self, reply: type[Reply], content: bytes) -> Reply:
        try:
            return parse(reply, content)
        except ValueError as error:
            raise self.foreign_answer(explain(error)[:200]) from error

    def foreign_answer(self, why: str) -> ServiceUnavailable:
        return ServiceUnavailable(
            f"the answer from {self.url} is not a gemmtune service's ({why}); check the address"
        )

    def _refusal(self, response: httpx.Response) -> GemmtuneError:
        status = response.status_code
        try:
            refusal = parse(ProblemDetails, response.read())
        except ValueError:
            # This came from something else, such as a proxy, whose 404 does not mean "no such job".
            cause = f"{self.url} answered {status} {response.reason_phrase}"
            if status in (401, 403):
                return Denied(f"{cause}; check the address and the token")
            if status == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
                return Refused(f"{cause}; raise the body limit of the proxy in front of the service")
            return ServiceUnavailable(f"{cause}; check that a gemmtune service is running at that address")
        if response.is_server_error:
            return ServiceUnavailable(refusal.detail)
        if status in _ERRORS:
            return _ERRORS[status](refusal.detail)
        return Refused(refusal.detail, refusal.field or "")


class Routes:
    """A group of routes that stands for one part of a `Store`."""

    def __init__(self, connection: Connection) -> None:
        self._http = connection


def _parse_address(url: str) -> httpx.URL:
    advice = "write it like http://127.0.0.1:8000"
    try:
        address = httpx.URL(url.strip() if "://" in url else f"http://{url.strip()}")
    except (httpx.InvalidURL, UnicodeError) as error:
        raise GemmtuneError(f"the service's address is not a URL; {advice}") from error
    if address.scheme not in ("http", "https") or not address.host or not 0 <= (address.port or 0) < 2**16:
        raise GemmtuneError(f"the service's address is not an HTTP URL; {advice}")
    if address.userinfo or address.query:
        raise GemmtuneError(
            f"the service's address takes no password or query; {advice}, and give the token apart"
        )
    return address


def _authorization(token: str | None) -> dict[str, str]:
    secret = (token or "").strip()
    # httpx would quote the secret in its own error.
    if not re.fullmatch("[!-~]*", secret):
        raise Denied("the token holds characters that no token has; copy it again")
    return {"Authorization": f"Bearer {secret}"} if secret else {}
