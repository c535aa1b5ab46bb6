"""Running the service, with this machine's workers beside it, until SIGTERM or Ctrl-C."""

import gc
import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from types import FrameType

import uvicorn
from fastapi import FastAPI

from gemmtune.cache import Database
from gemmtune.errors import DatabaseUnavailable, GemmtuneError
from gemmtune.logs import configure_logging
from gemmtune.model.providers import check_provider_names
from gemmtune.model.target import ID_PREFIX
from gemmtune.service.access import is_loopback
from gemmtune.service.app import create_app
from gemmtune.service.settings import ServiceSettings
from gemmtune.service.state import ServiceState
from gemmtune.tuner.devices import Device, find_devices
from gemmtune.worker.pool import WorkerPool

# Clients and load balancers close an idle connection sooner, so they never reuse one that we are closing.
_KEEP_ALIVE_S = 75
_GRACE_S = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Startup:
    """With no `device` there are no workers. With no `log_level`, logging is left as it is."""

    host: str
    port: int
    db: str | None = None
    device: str | None = None
    default_target: str | None = None
    log_level: str | None = None


@dataclass(frozen=True, slots=True)
class Listening:
    """Where a service that has started can be reached, and where its database is."""

    host: str
    port: int
    database: str

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"


def run_service(startup: Startup, settings: ServiceSettings, on_ready: Callable[[Listening], None]) -> None:
    """Serve until a signal, finish the requests under way, and return. Off loopback, tokens are required."""
    check_provider_names(settings.tuning)
    with ExitStack() as stack:
        listener = stack.enter_context(_bind(startup.host, startup.port))
        host, port = listener.getsockname()[:2]
        if not is_loopback(host):
            settings = settings.model_copy(update={"require_token": True})
        database = stack.enter_context(Database(startup.db, max_queued=settings.max_queued, lazy=True))
        _check_database(database, needs_tokens=settings.require_token)
        if startup.log_level:
            configure_logging(startup.log_level)
        app = create_app(database, settings)
        service: ServiceState = app.state.service
        if startup.device is not None:
            stack.enter_context(_workers(service, startup.device, on_loopback=is_loopback(host)))
        service.default_target = _default_target_id(database, startup.default_target)
        _serve(app, listener, lambda: on_ready(Listening(host, port, database.location)))


def _bind(host: str, port: int) -> socket.socket:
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


def _check_database(database: Database, *, needs_tokens: bool) -> None:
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


@contextmanager
def _workers(service: ServiceState, device: str, *, on_loopback: bool) -> Iterator[None]:
    devices = find_devices(device)
    # On a shared service without a GPU, nobody wants the CPU tuned, and doing so would slow the lookups.
    if not on_loopback and devices == [Device("cpu")] and "cpu" not in device.lower():
        logger.info("no GPU here, so no worker; --device cpu would start one")
        yield
        return
    with WorkerPool(service.queue, service.database.workers, devices, service.settings.tuning) as pool:
        service.on_queued = pool.wake
        # A worker's first claim also registers its target, but a request may come before that.
        with suppress(DatabaseUnavailable):
            for target in pool.targets:
                service.register_target(target)
        yield


def _default_target_id(database: Database, name: str | None) -> str | None:
    """An id is taken as it is, since that target's first worker may start later. A name must be known now."""
    return database.targets.resolve(name).id if name and not name.startswith(ID_PREFIX) else name


def _serve(app: FastAPI, listener: socket.socket, on_ready: Callable[[], None]) -> None:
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
        # Large requests set off full garbage collections. Freezing lets those skip all that was imported.
        gc.freeze()
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        logger.info("stopping")
        self._on_stopping()
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own handler raises the signal again at the end, before workers have handed work back.
        self.force_exit = self.should_exit
        self.should_exit = True
