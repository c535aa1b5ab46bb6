"""Setting up the process: where solutions come from, and whether every product is reached."""

import os
import sys
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator
from pydantic_settings import BaseSettings

from gemmtune.client import Client
from gemmtune.client.options import Options, read_variables
from gemmtune.client.stats import MISS, PAUSE
from gemmtune.integrations.exiting import at_exit
from gemmtune.integrations.payoff import Mode
from gemmtune.integrations.summary import summary_lines
from gemmtune.integrations.torch import clients, graphs, operators, tuned_calls
from gemmtune.integrations.torch.gate import gates
from gemmtune.integrations.torch.reporting import Reporter
from gemmtune.integrations.torch.routes import forget_routes

_chosen_mode: Mode | None = None  # by `use`
_reporter: Reporter | None = None


class _RunOptions(BaseSettings):
    model_config = Options.model_config

    eager: Annotated[Mode, BeforeValidator(lambda text: str(text).lower())] = "auto"
    record: Path | None = None
    quiet: bool = False
    outcomes_file: Path | None = None  # set by `gemmtune run`, which then prints the summary


def use(source: Client | str | Path | None = None, *, eager: Mode | None = None, **options: Any) -> None:
    """Take solutions from a Client, or from `Client(source, **options)` on each device that is met."""
    global _chosen_mode
    read_variables(_RunOptions, eager=eager)  # a mistake is raised before anything changes
    clients.choose(source, options)
    _chosen_mode = eager
    start_afresh()


def start_afresh() -> None:
    """Decide anew where each call goes, and whether eager calls gain."""
    forget_routes()
    gates.reset(read_variables(_RunOptions, eager=_chosen_mode).eager, is_pinned=clients.is_pinned())


def install(
    source: Client | str | Path | None = None,
    *,
    record: str | Path | None = None,
    **options: Any,
) -> None:
    """Make every product in this process use tuned solutions, as `gemmtune run` does.

    `record` names a workload file that the calls are added to. The other arguments are those of `use`.
    """
    run = read_variables(_RunOptions, record=record)
    if source is not None or options:
        use(source, **options)
    if clients.switched_off():
        return
    reporter = Reporter(run.record, run.outcomes_file) if run.record or run.outcomes_file else None
    graphs.watch_captures()
    _set_up(is_installed=True, reporter=reporter, is_recording=run.record is not None)
    operators.register()
    start_afresh()


def uninstall() -> None:
    """Undo `install`. No other thread may be multiplying just then."""
    _set_up(is_installed=False)
    start_afresh()


@cache
def install_from_variables() -> None:
    """For GEMMTUNE_RUN."""
    install()
    clients.silenced_warnings.add(MISS)  # the summary counts them
    run = read_variables(_RunOptions)
    if not (run.quiet or run.outcomes_file or clients.switched_off()):
        at_exit(_print_summary)


def _print_summary() -> None:
    if (stats := clients.stats()).calls:  # launchers and data loaders multiply nothing, and stay silent
        print(*summary_lines(stats, f"process {os.getpid()}"), sep="\n", file=sys.stderr)


def _set_up(*, is_installed: bool, reporter: Reporter | None = None, is_recording: bool = False) -> None:
    global _reporter
    if _reporter:
        _reporter.close()
    _reporter = reporter

    def note_pause() -> None:
        clients.count(None, PAUSE)
        if reporter:
            reporter.note(PAUSE)

    tuned_calls.observers[:] = [reporter.observe] if reporter else []
    gates.is_installed, gates.is_recording, gates.on_pause = is_installed, is_recording, note_pause


_set_up(is_installed=False)
