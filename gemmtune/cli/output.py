"""What a command prints: its answer on stdout, everything else on stderr.

Names come from files and servers, so no text is read as markup and control characters are escaped.
"""

import json
import logging
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.text import Text

from gemmtune.errors import GemmtuneError
from gemmtune.model import Result, explain
from gemmtune.model.result_lines import mark_if_misread

# Control characters, line separators, marks that reorder text, and the surrogates in a non-UTF-8 file name.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPE_COLUMNS = 10_000
_PARAGRAPH_COLUMNS = 100


def printable(text: object) -> str:
    """One line, with each control character spelled out, as in `\\x1b`."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def print_json(value: BaseModel | Mapping[str, Any], **more: object) -> None:
    """One line of `--json`: the fields of `value`, then `more`. It is flushed, for pipelines."""
    print(json.dumps(_jsonable(value) | _jsonable(more), separators=(",", ":")), flush=True)


def say(line: object = "", style: str | None = None) -> None:
    """A line of the answer, on stdout."""
    console().print(printable(line), style=style, soft_wrap=True)


def say_wrapped(text: str, style: str | None = None, *, indent: str = "") -> None:
    """A paragraph of the answer, broken between words even in a pipe."""
    width = min(console().width, _PARAGRAPH_COLUMNS)
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    for line in textwrap.wrap(
        printable(text), width, initial_indent=indent, subsequent_indent=indent, **options
    ):
        say(line, style)


def note(line: object) -> None:
    _to_stderr("", "", line)


def warn(line: object) -> None:
    _to_stderr("Warning: ", "yellow", line)


def fail(line: object) -> None:
    """Print an error and carry on. To stop the command, raise a GemmtuneError instead."""
    _to_stderr("Error: ", "bold red", line)


def message_for(error: Exception) -> str | None:
    """What to tell the user about an expected error. None for a bug, which should keep its traceback."""
    if isinstance(error, ValidationError):
        return explain(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, GemmtuneError) else None


def console(*, stderr: bool = False) -> Console:
    """In a pipe it is very wide, so that a row stays on one line."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_COLUMNS
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


@contextmanager
def logged_warnings_shown() -> Iterator[None]:
    """Within the block, what the library logs as a warning is printed like `warn`."""
    logger, handler = logging.getLogger("gemmtune"), _WarningHandler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _WarningHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


def _jsonable(value: object) -> Any:
    if isinstance(value, Result):  # a client may be given printed results as its snapshot file
        return mark_if_misread(value, to_jsonable_python(value))
    if isinstance(value, Mapping):
        return {name: _jsonable(item) for name, item in value.items()}
    return list(map(_jsonable, value)) if isinstance(value, list) else to_jsonable_python(value)


def _to_stderr(label: str, style: str, line: object) -> None:
    console(stderr=True).print(Text.assemble((label, style), printable(line)), soft_wrap=True)
