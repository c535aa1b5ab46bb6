"""The start of a backup. It runs in the child process of `heavy_work.py`, so it imports no FastAPI."""

from itertools import islice

from gemmtune.cache import Database
from gemmtune.formats.exports.exporting import export_backup
from gemmtune.model import Target

_MOST_LINES = 20
_MAX_LINE_CHARS = 400


def first_lines(database: Database, target: Target | None, label: str | None) -> list[str]:
    lines = (line.rstrip() for line in islice(export_backup(database, target, label), _MOST_LINES))
    return [line if len(line) <= _MAX_LINE_CHARS else f"{line[:_MAX_LINE_CHARS]}…" for line in lines]
