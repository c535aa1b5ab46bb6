"""`gemmtune export`: write results in a form that another tool loads."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from gemmtune.atomic import write_atomically
from gemmtune.cli.options import (
    AllowUnverifiedOption,
    DbOption,
    DeviceOption,
    JsonOption,
    ServerOption,
    TargetOption,
    TokenOption,
    WorkspaceOption,
)
from gemmtune.cli.output import note, print_json, warn
from gemmtune.cli.store import choose_target, chosen_server, open_store
from gemmtune.errors import DeviceUnavailable, GemmtuneError
from gemmtune.units import counted

if TYPE_CHECKING:
    from gemmtune.formats.exports import Export, UsersFile
    from gemmtune.model import Target
    from gemmtune.tuner.backends.protocols import Library

_STDOUT = Path("-")
_JUDGED_CHARS = 1 << 20
_SQLITE_MAGIC = b"SQLite format 3"

FormatOption = Annotated[
    str,
    Option(
        "--format",
        envvar="GEMMTUNE_FORMAT",
        metavar="FORMAT",
        help="jsonl, tunableop, hipblaslt-override, aiter or migraphx.",
    ),
]
OutputOption = Annotated[
    Path,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Where to write; - is standard output. Another tool's file that is there keeps its other rows.",
    ),
]
MergeOption = Annotated[
    Path | None,
    Option(
        "--merge", envvar="GEMMTUNE_MERGE", metavar="FILE", help="Keep this file's rows, not the output's."
    ),
]
LikeOption = Annotated[
    list[Path] | None,
    Option(
        "--like",
        envvar="GEMMTUNE_LIKE",
        metavar="FILE",
        help="Take validators, columns and keys from this file, but no rows. May be repeated.",
    ),
]
ReplaceOption = Annotated[
    bool,
    Option("--replace", envvar="GEMMTUNE_REPLACE", help="Also replace rows that choose another library."),
]
OverwriteOption = Annotated[
    bool, Option("--overwrite", envvar="GEMMTUNE_OVERWRITE", help="Discard what the output file holds.")
]


def export(
    format_name: FormatOption,
    output: OutputOption = _STDOUT,
    merge: MergeOption = None,
    like: LikeOption = None,
    replace: ReplaceOption = False,
    overwrite: OverwriteOption = False,
    workspace: WorkspaceOption = None,
    allow_unverified: AllowUnverifiedOption = False,
    target: TargetOption = None,
    device: DeviceOption = "auto",
    db: DbOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the results as a file that another tool loads, or as a backup.

    For another tool it takes the results for this machine's GPU and library, and has that library confirm
    each row. Every result that gives no row is reported.
    """
    from more_itertools import peekable

    from gemmtune.formats.exports import (
        ExportOptions,
        UnsuitableFile,
        export_backup,
        export_rows,
        format_named,
    )
    from gemmtune.formats.exports.pytorch import ask_installed_pytorch

    format_name = format_name.lower()
    chosen = format_named(format_name)
    exists = output != _STDOUT and output.is_file()
    if exists and _is_database(output):
        raise GemmtuneError(f"{output} is a database, which an export must not replace; name another file")
    if chosen.consumer is None:
        if merge or like:
            raise BadParameter("a backup takes nothing from other files; add them with `gemmtune import`")
        with open_store(db, server, token) as store:
            only = choose_target(store.targets.all(), target) if target else None
            lines = peekable(export_backup(store, only))
            if exists and not overwrite and output.stat().st_size:
                _refuse_to_lose(output, has_records=bool(lines))
            _back_up(lines, output, as_json)
        return
    if as_json and output == _STDOUT:
        raise BadParameter("--json prints the report, so the file needs -o FILE")
    if exists and merge is None and not overwrite:
        merge = output
    with open_store(db, server, token) as store, _own_library(device, needed=not target) as (library, index):
        if library is None and not target and chosen_server(db, server):
            raise GemmtuneError(
                "this machine shows no GPU whose library could confirm the rows; run the export where the "
                "application runs, or choose with --target"
            )
        wanted = _choose(store.targets.all(), target, library, chosen.backends)
        options = ExportOptions(
            merge=_read(merge) if merge else None,
            like=[_read(path) for path in like or ()],
            replace=replace,
            workspace_bytes=workspace,
            allow_unverified=allow_unverified,
            environ=os.environ,
            ask_pytorch=partial(ask_installed_pytorch, index),
        )
        try:
            made = export_rows(store, format_name, wanted, options, library)
        except UnsuitableFile as error:
            if merge != output:
                raise
            raise UnsuitableFile(f"{error}. The output is merged into unless you add --overwrite") from error
    _write([made.text], output)
    if as_json:
        print_json({"file": str(output), **made.model_dump(exclude={"text"})})
    else:
        _report(made, output, chosen.usage)


def _refuse_to_lose(output: Path, *, has_records: bool) -> None:
    """A backup replaces only an earlier backup, and never with nothing."""
    from gemmtune.formats.exports.jsonl import holds_records

    with output.open(encoding="utf-8-sig", errors="replace") as file:
        is_backup = holds_records(iter(partial(file.readline, _JUDGED_CHARS), ""))
    if not (is_backup and has_records):
        cause = "there is nothing to back up" if is_backup else "it is not a backup"
        raise GemmtuneError(f"{output} was not replaced: {cause}; name another file, or add --overwrite")


def _back_up(lines: Iterable[str], output: Path, as_json: bool) -> None:
    written = 0

    def counting() -> Iterator[str]:
        nonlocal written
        for line in lines:
            written += 1
            yield line

    _write(counting(), output)
    if as_json and output != _STDOUT:
        print_json({"file": str(output), "format": "jsonl", "rows": written})
    else:
        note(f"Wrote {counted(written, 'record')} to {_name(output)}.")


@contextmanager
def _own_library(spelling: str, *, needed: bool) -> Iterator[tuple["Library | None", int]]:
    """The GPU library that this machine would load, if it has one, and that GPU's number."""
    from gemmtune.tuner.devices import find_devices, open_library

    library, index = None, 0
    try:
        device = find_devices(spelling)[0]
        if device.kind != "cpu":
            library, index = open_library(device), device.index
    except DeviceUnavailable:
        if needed or spelling != "auto":
            raise
    if library is None:
        yield None, index
        return
    with closing(library):
        yield library, index


def _choose(
    targets: Sequence["Target"], wanted: str | None, library: "Library | None", backends: Sequence[str]
) -> "Target":
    if wanted or library is None:
        suitable = [target for target in targets if target.backend in backends]
        return choose_target(targets if wanted else suitable or targets, wanted)
    own = library.target
    relatives = [target for target in targets if target.backend == own.backend]
    if relatives and own not in relatives:
        nearest = min(relatives, key=lambda target: len(own.differences(target)))
        raise GemmtuneError(
            f"the results are stale here: none is for this machine's {own}. Those of {nearest.id} were tuned "
            f"with {'; '.join(own.differences(nearest))}. Run `gemmtune retune` here, or export for other "
            "machines with --target"
        )
    return own


def _is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _read(path: Path) -> "UsersFile":
    from gemmtune.formats.exports import UsersFile

    with path.open("rb") as stream:
        return UsersFile.read(str(path), stream)


def _write(chunks: Iterable[str], output: Path) -> None:
    if output == _STDOUT:
        sys.stdout.buffer.writelines(chunk.encode() for chunk in chunks)
    else:
        write_atomically(output, chunks)


def _name(output: Path) -> str:
    return "standard output" if output == _STDOUT else str(output)


def _report(made: "Export", output: Path, usage: str) -> None:
    for omission in made.left_out:
        note(f"Left out {omission.problem}: {omission.detail}")
    for warning in made.warnings:
        warn(warning)
    if not made.confirmed:
        warn("this machine does not have the target's GPU and library, so it could not confirm the rows")
    note(f"Wrote {_name(output)}: {made.summary()}.")
    note(usage)
