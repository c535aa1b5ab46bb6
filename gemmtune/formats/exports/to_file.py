"""Exporting to a file on this machine: what is merged, what may be replaced, and the writing itself."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from more_itertools import countable, peekable

from gemmtune.atomic import write_atomically
from gemmtune.formats.exports.exporter import ExportOptions, NotExportable, UnsuitableFile, UsersFile
from gemmtune.formats.exports.exporting import export, format_named
from gemmtune.formats.exports.jsonl import holds_records
from gemmtune.formats.exports.local import choose_export_target, open_gpu
from gemmtune.formats.exports.pytorch import ask_installed_pytorch
from gemmtune.formats.exports.report import Export
from gemmtune.model.store import Store
from gemmtune.model.target import match_target

_MAX_LINE_CHARS = 1 << 20
_SQLITE_SIGNATURE = b"SQLite format 3"


@dataclass(frozen=True, slots=True)
class FileExport:
    """What to export, and where. With no `output` the file goes to standard output.

    With `needs_gpu`, a machine that has no GPU must name its target.
    """

    format: str
    output: Path | None = None
    merge: Path | None = None
    like: Sequence[Path] = ()
    overwrite: bool = False
    target: str | None = None
    device: str = "auto"
    needs_gpu: bool = False


@dataclass(frozen=True, slots=True)
class BackupWritten:
    records: int


def export_to_file(store: Store, request: FileExport, options: ExportOptions) -> Export | BackupWritten:
    """Write the file; a failure leaves it as it was. The files in `request` replace those in `options`."""
    existing = request.output if request.output and request.output.is_file() else None
    if existing and _is_database(existing):
        raise NotExportable(f"{existing} is a database, which an export must not replace; name another file")
    to_keep = None if request.overwrite else existing
    if format_named(request.format).exporter is None:
        target = match_target(store.targets.all(), request.target) if request.target else None
        made = export(store, request.format, target, options)
    else:
        made = _export_here(store, replace(request, merge=request.merge or to_keep), options)
    if not isinstance(made, Export):
        return _write_backup(made, request.output, to_keep)
    _write([made.text], request.output)
    return made


def _export_here(store: Store, request: FileExport, options: ExportOptions) -> Export | Iterator[str]:
    """Export with this machine's GPU, PyTorch, environment and files."""
    with open_gpu(request.device, must_work=not request.target) as gpu:
        if gpu is None and request.needs_gpu and not request.target:
            raise NotExportable(
                "this machine shows no GPU whose library could confirm the rows; run the export where the "
                "application runs, or choose with --target"
            )
        backends = format_named(request.format).backends
        target = choose_export_target(
            store.targets.all(), request.target, gpu.target if gpu else None, backends
        )
        options = replace(
            options,
            merge=_read(request.merge) if request.merge else None,
            like=[_read(path) for path in request.like],
            environ=os.environ,
            ask_pytorch=partial(ask_installed_pytorch, gpu.device.index if gpu else 0),
        )
        try:
            return export(store, request.format, target, options, gpu)
        except UnsuitableFile as error:
            if request.merge is None or request.merge != request.output:
                raise
            raise UnsuitableFile(f"{error}. The output is merged into unless you add --overwrite") from error


def _write_backup(lines: Iterable[str], output: Path | None, to_keep: Path | None) -> BackupWritten:
    """`to_keep` is replaced only if it is an earlier backup, and never by an empty one."""
    lines = peekable(lines)
    if to_keep and to_keep.stat().st_size:
        is_backup = _is_backup(to_keep)
        if not (is_backup and lines):
            cause = "there is nothing to back up" if is_backup else "it is not a backup"
            raise NotExportable(f"{output} was not replaced: {cause}; name another file, or add --overwrite")
    written = countable(lines)
    _write(written, output)
    return BackupWritten(written.items_seen)


def _is_backup(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return holds_records(iter(partial(file.readline, _MAX_LINE_CHARS), ""))


def _is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_SQLITE_SIGNATURE)) == _SQLITE_SIGNATURE


def _read(path: Path) -> UsersFile:
    with path.open("rb") as stream:
        return UsersFile.read(str(path), stream)


def _write(chunks: Iterable[str], output: Path | None) -> None:
    if output is None:
        sys.stdout.buffer.writelines(chunk.encode() for chunk in chunks)
    else:
        write_atomically(output, chunks)
