"""The command line. Each command is a module, and imports what it works with only when it runs."""

import os
import signal
import sys
from collections.abc import Sequence

from gemmtune.cli.app import app
from gemmtune.cli.output import fail
from gemmtune.errors import GemmtuneError


def main(args: Sequence[str] | None = None) -> None:
    """Run one command and exit: 1 after a failure, 2 after wrong usage, 130 after Ctrl-C."""
    try:
        try:
            app(args, prog_name="gemmtune")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout once more on the way out, and would report that too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        sentence = _sentence(error)
        if sentence is None:
            raise
        fail(sentence)
        sys.exit(1)


def _sentence(error: Exception) -> str | None:
    """What to tell the user; None for a fault of ours, which keeps its traceback."""
    from pydantic import ValidationError

    from gemmtune.model import explain

    if isinstance(error, ValidationError):
        return explain(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, GemmtuneError) else None
