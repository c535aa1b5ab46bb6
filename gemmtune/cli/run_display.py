"""Showing a run of `tune` or `retune` as it goes."""

import sys
from collections.abc import Callable

from rich.progress import Progress
from typer import Exit

from gemmtune import evidence
from gemmtune.cli.output import fail, note, printable
from gemmtune.cli.progress import progress_bar, warn_untuned
from gemmtune.model import Demand
from gemmtune.units import counted, rough_duration
from gemmtune.worker.outcome import Failed, Solved
from gemmtune.worker.run import Run


def run_with_progress(
    run: Run, *, as_json: bool, print_line: Callable[[Solved], None], print_summary: Callable[[], None]
) -> None:
    """With `as_json`, print each result as it comes. Otherwise print a summary, even after Ctrl-C."""
    on_solved = print_line if as_json else lambda _: None
    for cached in run.solved:
        on_solved(cached)
    try:
        with progress_bar() as bar:
            run.execute(_Display(run, bar, on_solved))
    finally:
        if not as_json:
            print_summary()
        if run.unfinished:
            note(f"Stopped with {counted(run.unfinished, 'problem')} to go; every finished result is stored.")
    if run.failed:
        fail(f"{counted(len(run.failed), 'problem')} could not be tuned; the reasons are above")
        raise Exit(1)


class _Display:
    """A bar in a terminal; elsewhere a line for each problem."""

    def __init__(self, run: Run, bar: Progress, on_solved: Callable[[Solved], None]) -> None:
        self._run = run
        self._bar = bar
        self._on_solved = on_solved
        self._total = run.unfinished
        self._task = bar.add_task("", total=self._total, left_s=run.left_s)
        self._prints_lines = not sys.stderr.isatty()
        if self._prints_lines and self._total:
            cached = f", besides {len(run.solved):,} cached" if run.solved else ""
            note(f"Tuning {counted(self._total, 'problem')}{cached}{self._time_left()}")

    def started(self, demand: Demand) -> None:
        self._bar.update(self._task, description=printable(demand.problem))

    def ended(self, outcome: Solved | Failed) -> None:
        done = self._total - self._run.unfinished
        self._bar.update(self._task, completed=done, left_s=self._run.left_s)
        if isinstance(outcome, Failed):
            warn_untuned(outcome.demand.problem, outcome.why, outcome.target.device_name)
            return
        result = outcome.result
        if self._prints_lines:
            gain = "the default is best" if evidence.keeps_default(result) else evidence.gain(result)
            where = f" on {result.target.device_name}" if len(self._run.targets) > 1 else ""
            line = f"[{done}/{self._total}] {result.problem}{where}: {gain} ({result.tuning_s:.1f} s)"
            note(line + self._time_left())
        self._on_solved(outcome)

    def _time_left(self) -> str:
        left_s = self._run.left_s
        return f"; about {rough_duration(left_s)} left" if left_s else ""
