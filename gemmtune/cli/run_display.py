"""What `tune` and `retune` share: their devices, and showing a run as it goes."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from gemmtune.cli.budget_options import settings_from
from gemmtune.cli.output import fail, note, printable, progress_bar, warn
from gemmtune.cli.signals import stoppable
from gemmtune.errors import GemmtuneError
from gemmtune.units import counted, ratio

if TYPE_CHECKING:
    from rich.progress import Progress

    from gemmtune.model import Demand, Problem
    from gemmtune.model.schedule import Effort
    from gemmtune.worker.outcome import Failed, Solved
    from gemmtune.worker.protocols import DeviceTuner
    from gemmtune.worker.run import Run

RayOption = Annotated[
    str | None,
    Option(
        "--ray",
        envvar="GEMMTUNE_RAY",
        metavar="ADDRESS",
        help="Tune on the GPUs of a running Ray cluster: HOST:PORT or auto.",
    ),
]


def effort_from(
    budget_s: float | None,
    total_budget_s: float | None,
    exhaustive: bool,
    workspace: int | None,
    no_verify: bool,
    force: bool,
) -> "Effort":
    from gemmtune.model.schedule import Effort

    settings = settings_from(budget_s, exhaustive, workspace, no_verify)
    # Otherwise no result of such a run would count as cached for the next one like it.
    if total_budget_s and total_budget_s < settings.budget_s:
        settings = settings_from(total_budget_s, exhaustive, workspace, no_verify)
    return Effort(settings, force=force, quick_sweeps=budget_s is None, total_budget_s=total_budget_s)


@contextmanager
def open_tuners(device: str, ray_address: str | None) -> Iterator[Sequence["DeviceTuner"]]:
    """Ready to tune. A signal ends the block, and with it every tuner's process."""
    with _warnings_shown(), stoppable():
        if ray_address is None:
            from gemmtune.tuner.devices import find_devices
            from gemmtune.worker.local_tuners import local_tuners

            with local_tuners(find_devices(device)) as tuners:
                yield tuners
        elif find_spec("ray"):
            from gemmtune.worker.ray_tuners import ray_tuners

            # Connecting installs Ray's own handler for SIGTERM.
            with ray_tuners(ray_address, device) as remote_tuners, stoppable():
                yield remote_tuners
        else:
            raise GemmtuneError("--ray needs Ray: install gemmtune with its `ray` extra")


def follow(
    run: "Run",
    *,
    each: Callable[["Solved"], None] | None,
    summary: Callable[[Sequence["Solved"]], None] | None,
) -> None:
    """Execute a run. `each` gets every result at once, and `summary` all of them, also after Ctrl-C."""
    if each:
        for cached in run.solved:
            each(cached)
    try:
        with progress_bar() as bar:
            run.execute(_Display(run, bar, each))
    finally:
        if summary and run.solved:
            summary(run.solved)
        if run.unfinished:
            note(f"Stopped with {counted(run.unfinished, 'problem')} to go; every finished result is stored.")
    if run.failed:
        fail(f"{counted(len(run.failed), 'problem')} could not be tuned; the reasons are above")
        raise Exit(1)


def warn_untuned(problem: "Problem", why: str, where: str) -> None:
    named = why if why.startswith(str(problem)) else f"{problem}: {why}"
    warn(f"not tuned on {where}: {named}")


class _Display:
    """A bar in a terminal; elsewhere a line for each problem."""

    def __init__(self, run: "Run", bar: "Progress", each: Callable[["Solved"], None] | None) -> None:
        self._run = run
        self._bar = bar
        self._each = each
        self._total = run.unfinished
        self._task = bar.add_task("", total=self._total, left_s=run.left_s)
        self._by_lines = not sys.stderr.isatty()
        if self._by_lines and self._total:
            cached = f", besides {len(run.solved):,} cached" if run.solved else ""
            note(f"Tuning {counted(self._total, 'problem')}{cached}{self._time_left()}")

    def started(self, demand: "Demand") -> None:
        self._bar.update(self._task, description=printable(demand.problem))

    def ended(self, outcome: "Solved | Failed") -> None:
        from gemmtune.worker.outcome import Failed

        done = self._total - self._run.unfinished
        self._bar.update(self._task, completed=done, left_s=self._run.left_s)
        if isinstance(outcome, Failed):
            warn_untuned(outcome.demand.problem, outcome.why, outcome.target.device_name)
            return
        result = outcome.result
        if self._by_lines:
            gain = "the default is best" if result.is_default else ratio(result.speedup)
            where = f" on {result.target.device_name}" if len(self._run.targets) > 1 else ""
            line = f"[{done}/{self._total}] {result.problem}{where}: {gain} ({result.tuning_s:.1f} s)"
            note(line + self._time_left())
        if self._each:
            self._each(outcome)

    def _time_left(self) -> str:
        left_s = self._run.left_s
        if not left_s:
            return ""
        return (
            f"; about {max(left_s, 1):.0f} s left" if left_s < 120 else f"; about {left_s / 60:.0f} min left"
        )


class _WarningLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


@contextmanager
def _warnings_shown() -> Iterator[None]:
    logger, handler = logging.getLogger("gemmtune"), _WarningLines(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
