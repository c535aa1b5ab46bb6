"""`gemmtune import`: restore a backup, or take another tool's winners as first guesses."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, BinaryIO

from typer import Argument

from gemmtune.cli.options.common import JsonOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.options.workload import DTypeOption, Fp8Option, TableOption
from gemmtune.cli.output import note, print_json, say
from gemmtune.formats.exports import import_file
from gemmtune.formats.readers import ReadOptions

_STDIN = Path("-")


@expand_groups
def import_(
    *,
    files: Annotated[list[Path], Argument(metavar="FILE", help="Files to import; - is standard input.")],
    dtype: DTypeOption = None,
    table: TableOption = None,
    fp8: Fp8Option = None,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Restore a jsonl backup, or take another tool's winners as first guesses.

    A guess is never served. It is measured early when its problem is tuned.
    """
    options = ReadOptions.model_validate({"dtype": dtype, "table": table, "fp8": fp8})
    with store_options.open(create=True) as store:
        for path in files:
            name = "standard input" if path == _STDIN else str(path)
            with _seekable(path) as file:
                imported = import_file(store, file, name, options)
            for line in imported.notes:
                note(line)
            if as_json:
                print_json({"file": str(path), **imported.model_dump()})
                continue
            say(f"{imported.summary()} from {name}.")
            if imported.guesses_in_file and not imported.results_in_file:
                note(
                    "Guesses are never served. Give the same file to `gemmtune tune` to measure them, "
                    "with --force if its problems are tuned already."
                )


@contextmanager
def _seekable(path: Path) -> Iterator[BinaryIO]:
    """Importing reads a file several times, so a pipe is first copied to a temporary file."""
    with sys.stdin.buffer if path == _STDIN else path.open("rb") as stream:
        if stream.seekable():
            yield stream
            return
        with TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            yield copy
