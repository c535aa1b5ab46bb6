"""Listening on an address until SIGTERM or Ctrl-C."""

import gc
import logging
import socket
from collections.abc import Callable
from types import FrameType

import uvicorn
from fastapi import FastAPI

from gemmtune.cache import Database
from gemmtune.errors import DatabaseUnavailable, GemmtuneError

# Longer than clients and load balancers keep an idle connection, so that they never reuse a closing one.
_KEEP_ALIVE_S = 75
_GRACE_S = 10

logger = logging.getLogger(__name__)


def bind(host: str, port: int) -> socket.socket:
    """A listening socket, made before anything slow so that a taken port is reported at once."""
    try:
        choices = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, _, protocol, _, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
        dual = address[0] == "::" and socket.has_dualstack_ipv6()
        with socket.create_server(address, family=family, dualstack_ipv6=dual) as listener:
            # asyncio turns Nagle's delay off only on sockets that say they are TCP.
            return socket.socket(family, socket.SOCK_STREAM, protocol, listener.detach())
    except (OSError, UnicodeError) as error:
        raise GemmtuneError(
            f"cannot listen on {host} port {port} ({error}); choose another --host or --port"
        ) from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def check_database(database: Database, *, needs_tokens: bool) -> None:
    """Refuse a database that can never work. One that is only down may come up later."""
    try:
        has_tokens = database.tokens.any_active()
    except DatabaseUnavailable:
        return  # the service logs the outage, and admits nobody until it can check a token
    if needs_tokens and not has_tokens:
        raise GemmtuneError(
            "off loopback, or with --require-token, the service needs tokens, and this database has none; "
            "make one with `gemmtune token create NAME --role admin`"
        )


def run(app: FastAPI, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serve until a signal, finish the requests under way, and return."""
    config = uvicorn.Config(
        app,
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=_GRACE_S,
    )
    _Server(config, on_ready, app.state.service.waiters.stop).run([listener])
    logger.info("stopped")


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, on_ready: Callable[[], None], on_stopping: Callable[[], None]
    ) -> None:
        super().__init__(config)
        self._on_ready = on_ready
        self._on_stopping = on_stopping

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # A large batch sets off full collections, which need not walk the imported modules each time.
        gc.freeze()
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        logger.info("stopping")
        self._on_stopping()
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn would raise the signal again afterwards, and so kill workers before they hand work back.
        self.force_exit = self.should_exit
        self.should_exit = True
