"""The command line. A command parses its options, calls the library, and prints what comes back."""

import io
import os
import signal
import sys
from collections.abc import Sequence

from gemmtune.cli.app import app
from gemmtune.errors import GemmtuneError


def main(args: Sequence[str] | None = None) -> None:
    """Run one command and exit: 1 after a failure, 2 after wrong usage, 130 after Ctrl-C."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed, as by `>&-`
            setattr(sys, name, io.StringIO())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal's encoding may lack a name's letters
    try:
        try:
            app(args, prog_name="gemmtune")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout again when it exits, and would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        from gemmtune.cli.output import fail, message_for  # too slow to import for `gemmtune --help`

        message = message_for(error)
        if message is None:
            raise
        fail(message)
        sys.exit(error.exit_status if isinstance(error, GemmtuneError) else 1)
