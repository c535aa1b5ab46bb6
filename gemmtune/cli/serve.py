"""`gemmtune serve`: the service, and beside it this machine's workers."""

from contextlib import ExitStack, suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gemmtune.cli.budget_options import BudgetOption, settings_from
from gemmtune.cli.options import AllowUnverifiedOption, DbOption, DeviceOption, JsonOption, WorkspaceOption
from gemmtune.cli.output import print_json, say
from gemmtune.cli.signals import stoppable
from gemmtune.cli.store import choose_target

if TYPE_CHECKING:
    from gemmtune.service.state import ServiceState


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def serve(
    host: Annotated[
        str, Option(envvar="GEMMTUNE_HOST", metavar="ADDRESS", help="Any but loopback needs tokens.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(envvar="GEMMTUNE_PORT", min=0, max=65535, help="0 takes a free one.")] = 8000,
    db: DbOption = None,
    device: DeviceOption = "auto",
    no_worker: Annotated[
        bool, Option("--no-worker", envvar="GEMMTUNE_NO_WORKER", help="Leave all tuning to other workers.")
    ] = False,
    budget: BudgetOption = None,
    workspace: WorkspaceOption = None,
    default_target: Annotated[
        str | None,
        Option(
            envvar="GEMMTUNE_DEFAULT_TARGET",
            metavar="ID",
            help="For requests that name no target: an id, or part of a device's name.",
        ),
    ] = None,
    allow_unverified: AllowUnverifiedOption = False,
    require_token: Annotated[
        bool,
        Option(
            "--require-token", envvar="GEMMTUNE_REQUIRE_TOKEN", help="Also on loopback, as behind a proxy."
        ),
    ] = False,
    log_level: Annotated[
        LogLevel, Option(envvar="GEMMTUNE_LOG_LEVEL", case_sensitive=False, help="debug logs every request.")
    ] = LogLevel.INFO,
    as_json: JsonOption = False,
) -> None:
    """Serve results over HTTP, and tune what is missing on this machine's devices."""
    from gemmtune.cache import Database
    from gemmtune.logs import configure_logging
    from gemmtune.service import server
    from gemmtune.service.access import is_loopback
    from gemmtune.service.app import create_app
    from gemmtune.service.settings import ServiceSettings

    with stoppable(), ExitStack() as stack:
        listener = stack.enter_context(server.bind(host, port))
        url, (bound_host, bound_port, *_) = server.url_of(listener), listener.getsockname()
        settings = ServiceSettings(
            allow_unverified=allow_unverified,
            require_token=require_token or not is_loopback(bound_host),
            tuning=settings_from(budget, exhaustive=False, workspace=workspace, no_verify=False),
        )
        database = stack.enter_context(Database(db, max_queued=settings.max_queued, lazy=True))
        server.check_database(database, needs_tokens=settings.require_token)
        configure_logging(log_level)
        app = create_app(database, settings)
        service: ServiceState = app.state.service
        if not no_worker:
            _start_workers(stack, service, device, on_loopback=is_loopback(bound_host))
        # An id may be that of a target whose first worker is yet to start; a name must be known by now.
        is_name = default_target and not default_target.startswith("t1-")
        service.default_target = (
            choose_target(database.targets.all(), default_target).id if is_name else default_target
        )

        def announce() -> None:
            if as_json:
                print_json({"url": url, "port": bound_port})
            else:
                say(f"Serving {database.location} at {url} (Ctrl-C stops it)")

        server.run(app, listener, announce)


def _start_workers(stack: ExitStack, service: "ServiceState", device: str, *, on_loopback: bool) -> None:
    import logging

    from gemmtune.errors import DatabaseUnavailable
    from gemmtune.tuner.devices import Device, find_devices
    from gemmtune.worker.pool import WorkerPool

    devices = find_devices(device)
    # A shared service's CPU would become a target that nobody wants, and slow its lookups.
    if not on_loopback and devices == [Device("cpu")] and "cpu" not in device.lower():
        logging.getLogger(__name__).info("no GPU here, so no worker; --device cpu would start one")
        return
    pool = stack.enter_context(WorkerPool(service.queue, service.database.workers, devices))
    service.on_queued = pool.wake
    with suppress(DatabaseUnavailable):  # the workers' first claims do the same, but a request may be quicker
        for target in pool.targets:
            service.register_target(target)
