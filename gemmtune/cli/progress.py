"""What `tune`, `retune` and `jobs watch` all show while they wait."""

import math
import sys

from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TextColumn
from rich.table import Column

from gemmtune.cli.output import console, warn
from gemmtune.model import Problem


def progress_bar() -> Progress:
    """Bars on stderr, if that is a terminal. Pass descriptions through `printable`.

    A task's field `left_s`, if it has one, replaces Rich's estimate of the time left.
    """
    return Progress(
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        _TimeLeftColumn(),
        TextColumn(" {task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
        expand=True,
        redirect_stdout=sys.stdout.isatty(),  # Rich would otherwise send a piped answer to stderr
    )


def warn_untuned(problem: Problem, why: str, where: str) -> None:
    named = why if why.startswith(str(problem)) else f"{problem}: {why}"
    warn(f"not tuned on {where}: {named}")


class _TimeLeftColumn(ProgressColumn):
    def render(self, task: Task) -> str:
        left_s = task.fields.get("left_s", task.time_remaining)
        return "" if left_s is None else "{}:{:02} left".format(*divmod(math.ceil(left_s), 60))
