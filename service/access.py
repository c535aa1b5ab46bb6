"""Who is calling, and whether the request may be heard at all."""

import binascii
from base64 import b64decode
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address
from time import monotonic
from urllib.parse import urlsplit

from cachetools import LRUCache
from starlette.types import Scope

from gemmtune.model import Role, Token
from gemmtune.service.errors import HttpError
from gemmtune.service.response_cache import STALE_AFTER_S

_PROBES = ("/healthz", "/readyz")
_REMEMBERED_TOKENS = 10_000


@dataclass(frozen=True, slots=True)
class Identity:
    """The holder of a token or, without one, a user of this machine, who may do everything."""

    token: Token | None = None

    @property
    def name(self) -> str:
        return self.token.name if self.token else "local"

    def may(self, *roles: Role) -> bool:
        """Whether it has any of the roles."""
        return self.token is None or any(map(self.token.allows, roles))

    def require(self, *roles: Role, action: str = "this") -> None:
        if not self.may(*roles):
            raise HttpError(
                403,
                f"{action} needs the role {' or '.join(roles)}, which the token {self.name!r} lacks; "
                "an operator can make another with `gemmtune token create`",
                field="Authorization",
            )


class Access:
    def __init__(
        self, authenticate: Callable[[str], Awaitable[Token | None]], *, require_token: bool
    ) -> None:
        self._authenticate = authenticate
        self._require_token = require_token
        self._recent: LRUCache[bytes, tuple[float, Identity]] = LRUCache(_REMEMBERED_TOKENS)

    async def admit(self, scope: Scope) -> Identity | None:
        """The caller, or None for a probe, which anyone may ask and which has no role."""
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"").decode("latin-1")
        # The socket's own address decides, so the app stays closed however it is hosted.
        is_open = not self._require_token and is_loopback((scope.get("server") or [""])[0])
        if is_open and not is_loopback(_split(host)[0]):
            # A web page can point its own name at 127.0.0.1, and would then count as the same origin.
            raise HttpError(
                403,
                "without tokens the service answers only to localhost, 127.0.0.1 and [::1]; "
                "behind a proxy, start it with --require-token",
                field="Host",
            )
        if b"origin" in headers and not _is_own(headers[b"origin"].decode("latin-1"), host):
            raise HttpError(
                403,
                "requests from other sites' pages are refused; a proxy must pass on the Host header",
                field="Origin",
            )
        if scope["path"] in _PROBES:
            return None
        if b"authorization" in headers:
            return await self._identify(headers[b"authorization"])
        if is_open:
            return Identity()
        raise _unauthorized("this service needs a token")

    async def _identify(self, authorization: bytes) -> Identity:
        asked_at = monotonic()
        recent = self._recent.get(authorization)
        if recent and asked_at < recent[0]:
            return recent[1]
        secret = _secret(authorization)
        token = await self._authenticate(secret) if secret else None
        if token is None:
            raise _unauthorized("the token is expired, unknown or revoked")
        identity = Identity(token)
        self._recent[authorization] = (asked_at + STALE_AFTER_S, identity)
        return identity


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@lru_cache(maxsize=64)
def _split(authority: str) -> tuple[str, int | None]:
    """The host and port of `host:port`. Anything else has no host."""
    try:
        parts = urlsplit(f"//{authority}")
        if parts.netloc == authority and parts.hostname and "@" not in authority:
            return parts.hostname, parts.port
    except ValueError:
        pass
    return "", None


def _is_own(origin: str, host: str) -> bool:
    (their_name, their_port), (name, port) = _split(origin.partition("://")[2]), _split(host)
    same_machine = their_name == name != "" or (is_loopback(their_name) and is_loopback(name))
    return same_machine and their_port == port


def _secret(authorization: bytes) -> str:
    """A Bearer token, or the password of Basic, which is how a browser can send one."""
    scheme, _, credentials = authorization.strip().partition(b" ")
    if scheme.lower() == b"basic":
        try:
            credentials = b64decode(credentials).partition(b":")[2]
        except binascii.Error:
            return ""
    elif scheme.lower() != b"bearer":
        return ""
    return credentials.strip().decode("latin-1")


def _unauthorized(cause: str) -> HttpError:
    return HttpError(
        401,
        f"{cause}; give one from `gemmtune token create` as --token, as `Authorization: Bearer TOKEN`, "
        "or as the password in a browser",
        field="Authorization",
        headers={"WWW-Authenticate": 'Basic realm="gemmtune", Bearer realm="gemmtune"'},
    )
