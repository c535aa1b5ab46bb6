"""What a command prints: its answer on stdout, everything else on stderr.

Names come from files and servers, so no text is read as markup and no control character gets through.
"""

import json
import math
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import BaseModel
    from rich.console import Console
    from rich.progress import Progress

# Controls, line separators, the marks that reorder text, and what an undecodable file name leaves.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPE_COLUMNS = 10_000


def printable(text: object) -> str:
    """One line, with each control character spelled out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def print_json(value: "BaseModel | Mapping[str, Any]") -> None:
    """One line of `--json`, flushed so that a pipeline sees it at once. Models may be nested in a mapping."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), separators=(",", ":")), flush=True)


def say(line: object = "", style: str | None = None) -> None:
    """A line of the answer, on stdout."""
    console().print(printable(line), style=style, soft_wrap=True)


def note(line: object) -> None:
    _tell("", "", line)


def warn(line: object) -> None:
    _tell("Warning: ", "yellow", line)


def fail(line: object) -> None:
    """Report a failure that the command outlives. To stop, raise a GemmtuneError instead."""
    _tell("Error: ", "bold red", line)


def console(*, stderr: bool = False) -> "Console":
    """In a pipe it has no right margin, so that a row stays one whole line."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_COLUMNS
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


@contextmanager
def progress_bar() -> Iterator["Progress"]:
    """Bars on stderr, if that is a terminal. Pass descriptions through `printable`.

    A task's field `left_s` gives its time left, where the caller knows better than Rich's estimate.
    """
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TextColumn
    from rich.table import Column

    class TimeLeftColumn(ProgressColumn):
        def render(self, task: Task) -> str:
            left_s = task.fields.get("left_s", task.time_remaining)
            return "" if left_s is None else "{}:{:02} left".format(*divmod(math.ceil(left_s), 60))

    with Progress(
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeLeftColumn(),
        TextColumn(" {task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
        expand=True,
        redirect_stdout=sys.stdout.isatty(),  # Rich would otherwise send a piped answer to stderr
    ) as progress:
        yield progress


def _tell(label: str, style: str, line: object) -> None:
    from rich.text import Text

    console(stderr=True).print(Text.assemble((label, style), printable(line)), soft_wrap=True)
