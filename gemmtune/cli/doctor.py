"""`gemmtune doctor`: what this machine has, and what it lacks."""

from functools import partial
from typing import Annotated

from typer import Exit, Option

from gemmtune.cli.options.common import JsonOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import print_json
from gemmtune.cli.tables import print_table
from gemmtune.worker.diagnosis import diagnose


@expand_groups
def doctor(
    *,
    timeout_s: Annotated[
        float, Option("--timeout", min=0.1, max=3600, metavar="SECONDS", help="How long a library may take.")
    ] = 60,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Say what was found on this machine and what is missing.

    The exit status is 1 if something that is present does not work.
    """
    store_kind = "server" if store_options.chosen_server else "database"
    diagnosis = diagnose(partial(store_options.open, create=True, upgrade=False), store_kind, timeout_s)
    if as_json:
        for finding in diagnosis.findings:
            print_json(finding)
    else:
        print_table(
            {
                "check": each.check,
                "status": each.status,
                "found": "; ".join(filter(None, (each.detail, each.advice))),
            }
            for each in diagnosis.findings
        )
    if diagnosis.failed:
        raise Exit(1)
