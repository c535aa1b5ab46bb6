"""How `run` and `bench` set up the processes of the user's command. It all goes by variables."""

import os
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gemmtune import autoload
from gemmtune.cli.options.common import AllowUnverifiedOption, WorkspaceOption
from gemmtune.cli.options.store import StoreOptions
from gemmtune.client.options import read_options
from gemmtune.errors import GemmtuneError
from gemmtune.tuner.devices import parse_device_names

CommandArgument = Annotated[list[str], Argument(metavar="-- COMMAND", help="With its own arguments.")]


class Eager(StrEnum):
    AUTO = "auto"
    ALWAYS = "always"
    NEVER = "never"


@dataclass(frozen=True)
class ApplicationOptions:
    store_options: StoreOptions
    eager: Annotated[
        Eager,
        Option(
            "--eager",
            envvar="GEMMTUNE_EAGER",
            case_sensitive=False,
            help="When calls outside a graph run tuned kernels. auto: while that makes the program faster.",
        ),
    ] = Eager.AUTO
    device: Annotated[
        str | None,
        Option(
            "--device", envvar="GEMMTUNE_DEVICE", metavar="cpu", help="Serve the CPU although there is a GPU."
        ),
    ] = None
    workspace: WorkspaceOption = None
    pin: Annotated[
        str | None,
        Option(
            "--pin",
            envvar="GEMMTUNE_PIN",
            metavar="FILE",
            help="Have all ranks run the snapshot in this file.",
        ),
    ] = None
    borrow: Annotated[
        bool,
        Option(
            "--borrow", envvar="GEMMTUNE_BORROW", help="Run a neighbour's winner at untuned token counts."
        ),
    ] = False
    allow_unverified: AllowUnverifiedOption = False
    refresh_s: Annotated[
        float | None,
        Option("--refresh", envvar="GEMMTUNE_REFRESH_S", metavar="SECONDS", help="Fetch results this often."),
    ] = None
    timeout_s: Annotated[
        float | None,
        Option(
            "--timeout",
            envvar="GEMMTUNE_TIMEOUT_S",
            metavar="SECONDS",
            help="Wait this long for the results.",
        ),
    ] = None
    no_report: Annotated[
        bool, Option("--no-report", help="Report neither misses nor counts to the service or the database.")
    ] = False

    def variables(self, outcomes: Path, record: Path | None = None) -> dict[str, str]:
        """Our own environment, and all that makes a process under it use tuned solutions."""
        if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
            raise GemmtuneError("TORCH_DEVICE_BACKEND_AUTOLOAD keeps PyTorch from loading gemmtune; unset it")
        server = self.store_options.chosen_server
        given: dict[str, object] = {
            "server": server,
            "db": None if server else self.store_options.db,
            "token": self.store_options.token,
            "device": self.device,
            "workspace": self.workspace,
            "pin": self.pin,
            "borrow": self.borrow,
            "allow_unverified": self.allow_unverified,
            "refresh_s": self.refresh_s,
            "timeout_s": self.timeout_s,
        }
        if self.no_report:
            given["report"] = 0
        options = read_options(**given)
        parse_device_names(options.device)
        # A process may change its folder, so every path is made absolute.
        given["db"] = given["db"] and _absolute_db(str(given["db"]))
        given["pin"] = options.pin
        given |= {
            "run": 1,
            "eager": self.eager,
            "outcomes_file": outcomes,
            "record": record and record.absolute(),
        }
        ours = {f"GEMMTUNE_{name.upper()}": value for name, value in given.items()}
        inherited = {name: value for name, value in os.environ.items() if name not in ours}
        paths = filter(None, [os.environ.get("PYTHONPATH"), *autoload.__path__])
        chosen = {
            name: str(value) for name, value in ours.items() if value is not None and value is not False
        }
        return {**inherited, **chosen, "PYTHONPATH": os.pathsep.join(paths)}


def _absolute_db(location: str) -> str:
    if ":" not in location and "=" not in location:  # the usual case, for which SQLAlchemy need not be loaded
        return os.path.abspath(os.path.expanduser(location))
    from gemmtune.cache.location import parse_location

    url = parse_location(location)
    return os.path.abspath(str(url.database)) if url.drivername == "sqlite" else location
