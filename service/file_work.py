"""What a child process of `heavy_work` does with files, and how much an uploaded one may hold."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from io import BytesIO

from gemmtune.cache import Database
from gemmtune.errors import GemmtuneError
from gemmtune.formats.exports import (
    Export,
    ExportOptions,
    Imported,
    NotExportable,
    UsersFile,
    export,
    import_file,
)
from gemmtune.formats.readers import Limits, ReadOptions, Workload, read_within
from gemmtune.formats.readers.content import MAX_JSON_CHARS
from gemmtune.model import Target
from gemmtune.model.wire import MAX_JOB_PROBLEMS

# Logs compress very well, so the text may be far larger than a body. A log's lines average over 100 bytes.
WORKLOAD_LIMITS = Limits(
    max_bytes=1 << 30,
    max_lines=10_000_000,
    max_line_chars=MAX_JSON_CHARS,
    max_json_objects=500_000,
    max_problems=MAX_JOB_PROBLEMS,
)
IMPORT_LIMITS = replace(WORKLOAD_LIMITS, max_problems=50_000)
# A file to merge into is held whole. The tables that AITER ships have under 1,000 lines.
MERGE_LIMITS = replace(WORKLOAD_LIMITS, max_bytes=64 << 20, max_lines=250_000)
PREVIEW_ROWS = 100

_UPLOAD = "the uploaded file"


class MayNotRestore(GemmtuneError):
    """The upload is a backup, and the caller may only import guesses."""


@dataclass(frozen=True, slots=True)
class ExportOrder:
    """Without `keeps_rows`, the upload only shows how the tool spells things. It may be empty."""

    name: str
    target: Target
    options: ExportOptions
    upload: bytes
    keeps_rows: bool


@dataclass(frozen=True, slots=True)
class Download:
    content: bytes
    rows: int
    left_out: int


@dataclass(frozen=True, slots=True)
class Preview:
    """`start` has the first PREVIEW_ROWS lines, warnings and omissions. The other fields are of the whole."""

    start: Export
    summary: str
    lines: int
    left_out: int


def read_uploads(uploads: Iterable[bytes], options: ReadOptions) -> Workload:
    return read_within(WORKLOAD_LIMITS, map(BytesIO, uploads), options)


def import_upload(database: Database, upload: bytes, options: ReadOptions, may_restore: bool) -> Imported:
    def before_restoring() -> None:
        if not may_restore:
            raise MayNotRestore

    return import_file(
        database, BytesIO(upload), _UPLOAD, options, limits=IMPORT_LIMITS, before_restoring=before_restoring
    )


def download(database: Database, order: ExportOrder, as_report: bool) -> Download:
    made = _export(database, order)
    content = made.model_dump_json() if as_report else made.text
    return Download(content.encode(), made.rows, len(made.left_out))


def preview(database: Database, order: ExportOrder) -> Preview:
    made = _export(database, order)
    lines = made.text.splitlines()
    shortened = {
        "text": "\n".join(lines[:PREVIEW_ROWS]),
        "warnings": made.warnings[:PREVIEW_ROWS],
        "left_out": made.left_out[:PREVIEW_ROWS],
    }
    return Preview(made.model_copy(update=shortened), made.summary(), len(lines), len(made.left_out))


def _export(database: Database, order: ExportOrder) -> Export:
    # MIGraphX's JSON takes 400 lines for one row, so its objects are counted instead.
    limits = replace(MERGE_LIMITS, max_lines=None) if order.name == "migraphx" else MERGE_LIMITS
    file = UsersFile.read(_UPLOAD, BytesIO(order.upload), limits)
    limits.check_json(file.text)
    options = replace(order.options, merge=file) if order.keeps_rows else replace(order.options, like=[file])
    made = export(database, order.name, order.target, options)
    if not isinstance(made, Export):
        raise NotExportable("a backup leaves nothing out, so it has no preview")
    return made
