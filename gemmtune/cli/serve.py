"""`gemmtune serve`: the service, and beside it this machine's workers."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from gemmtune.cli.options.common import AllowUnverifiedOption, DeviceOption, JsonOption
from gemmtune.cli.options.effort import SearchOptions
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import DbOption
from gemmtune.cli.output import print_json, say
from gemmtune.cli.signals import stoppable


class _LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@expand_groups
def serve(
    *,
    host: Annotated[
        str, Option(envvar="GEMMTUNE_HOST", metavar="ADDRESS", help="Off loopback, callers need tokens.")
    ] = "127.0.0.1",
    port: Annotated[
        int, Option(envvar="GEMMTUNE_PORT", min=0, max=65535, metavar="NUMBER", help="0 takes a free one.")
    ] = 8000,
    require_token: Annotated[
        bool,
        Option(
            "--require-token",
            envvar="GEMMTUNE_REQUIRE_TOKEN",
            help="Ask for tokens on loopback too, as behind a proxy.",
        ),
    ] = False,
    db: DbOption = None,
    default_target: Annotated[
        str | None,
        Option(
            envvar="GEMMTUNE_DEFAULT_TARGET",
            metavar="ID",
            help="For requests that name no target: an id, or part of a device's name.",
        ),
    ] = None,
    allow_unverified: AllowUnverifiedOption = False,
    device: DeviceOption = "auto",
    no_worker: Annotated[
        bool, Option("--no-worker", envvar="GEMMTUNE_NO_WORKER", help="Leave all tuning to other workers.")
    ] = False,
    search_options: SearchOptions,
    log_level: Annotated[
        _LogLevel, Option(envvar="GEMMTUNE_LOG_LEVEL", case_sensitive=False, help="debug logs every request.")
    ] = _LogLevel.INFO,
    as_json: JsonOption = False,
) -> None:
    """Serve results over HTTP, and tune what is missing on this machine's devices."""
    # Imported here, since FastAPI would make `serve --help` take over a second.
    from gemmtune.service.server import Listening, Startup, run_service
    from gemmtune.service.settings import ServiceSettings

    def announce(listening: Listening) -> None:
        if as_json:
            print_json({"url": listening.url, "port": listening.port})
        else:
            say(f"Serving {listening.database} at {listening.url} (Ctrl-C stops it)")

    startup = Startup(
        host=host,
        port=port,
        db=db,
        device=None if no_worker else device,
        default_target=default_target,
        log_level=log_level,
    )
    settings = ServiceSettings(
        allow_unverified=allow_unverified, require_token=require_token, tuning=search_options.settings
    )
    with stoppable():
        run_service(startup, settings, announce)
