"""A snapshot as one file, such as a pin: a header with a checksum, then one Result a line."""

import hashlib
import json
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path

from more_itertools import intersperse

from gemmtune.atomic import write_atomically
from gemmtune.errors import GemmtuneError, NotUnderstood
from gemmtune.model import StoredResult, Value, explain
from gemmtune.model.compatibility import parse
from gemmtune.model.features import FEATURES, format_features
from gemmtune.model.history import current_of
from gemmtune.model.result_lines import barred_by_skipping, format_json_line, split_line
from gemmtune.model.snapshot import Snapshot, withdrawn_keys
from gemmtune.model.snapshot_part import PARTS, Entry, Part


class DamagedSnapshot(GemmtuneError):
    """A snapshot file cannot be read, or is not what was written."""


class _Header(Value):
    sha256: str
    etag: str | None = None
    withdrawn: frozenset[str] = frozenset()
    skipped: int = 0
    # Its writer's features, and each line's `Entry` without the text. With these, no line need be parsed.
    features: str | None = None
    index: list[tuple[int, int, int]] | None = None


def read_snapshot(path: Path) -> Snapshot:
    """Also reads the lines of `gemmtune list --json` and `gemmtune export --format jsonl`."""
    try:
        if indexed := _read_indexed(path):
            return indexed
        content = path.read_bytes()
        lines = [line for line in content.decode(json.detect_encoding(content)).split("\n") if line.strip()]
        header = _Header(sha256="")
        if lines and "sha256" in split_line(lines[0])[1]:
            header = parse(_Header, lines.pop(0))
            if header.sha256 != _digest(line.encode() for line in lines):
                raise ValueError("its checksum does not match")
        return _snapshot_of(header, lines)
    except (OSError, ValueError) as error:
        why = explain(error) if isinstance(error, ValueError) else error
        raise DamagedSnapshot(f"cannot read the snapshot {path}: {why}") from error


def write_snapshot(snapshot: Snapshot, path: Path) -> None:
    # The lines are needed twice, and are kept compressed in between.
    parts = [
        Part.pack(number, (entry._replace(line=format_json_line(entry.line)) for entry in part.entries()))
        for number, part in snapshot.parts.items()
    ]

    def lines() -> Iterator[bytes]:
        return (entry.line for part in parts for entry in part.entries())

    header = _Header(
        sha256=_digest(lines()),
        etag=snapshot.etag,
        withdrawn=snapshot.withdrawn,
        skipped=snapshot.skipped,
        features=format_features(FEATURES),
        index=[row for part in parts for row in part.rows()],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, (line + b"\n" for line in chain([header.model_dump_json().encode()], lines())))


def _read_indexed(path: Path) -> Snapshot | None:
    """None unless the file is just as `write_snapshot` left it, in a release with no more features."""
    with path.open("rb") as file, suppress(NotUnderstood, ValueError, struct.error):
        first = file.readline()
        if not first.startswith(b'{"sha256"'):
            return None
        header = parse(_Header, first)
        if header.index is None or not set(filter(None, (header.features or "").split(","))) <= FEATURES:
            return None
        entries = (Entry(*row, line.strip()) for row, line in zip(header.index, file, strict=True))
        by_part = ((number, list(own)) for number, own in groupby(entries, lambda each: each.key % PARTS))
        snapshot = Snapshot.of_entries(by_part, header.etag, header.withdrawn, header.skipped)
        # In the order of the file, since `write_snapshot` keeps that of the parts.
        if header.sha256 == _digest(
            entry.line for part in snapshot.parts.values() for entry in part.entries()
        ):
            return snapshot
    return None


def _snapshot_of(header: _Header, lines: list[str]) -> Snapshot:
    """A backup holds guesses and whole histories, of which only the current results are served."""
    histories: dict[tuple[str, str], list[StoredResult]] = defaultdict(list)
    barred: set[tuple[str, str]] = set()
    skipped = header.skipped
    # A checksum rules out damage, so a line that is refused all the same is a newer release's.
    newer = (NotUnderstood, ValueError) if header.sha256 else (NotUnderstood,)
    for kind, fields in map(split_line, lines):
        try:
            record = parse(kind, fields)
        except newer:
            skipped += 1
            barred |= barred_by_skipping(fields)
        else:
            if isinstance(record, StoredResult):
                histories[record.target.id, record.problem.key].append(record)
    usable = (history for place, history in histories.items() if place not in barred)
    results = tuple(current.result for current in map(current_of, usable) if current)
    withdrawn = withdrawn_keys(stored for history in histories.values() for stored in history)
    withdrawn += header.withdrawn | {key for _, key in barred}
    return Snapshot.of(results, header.etag, withdrawn, skipped)


def _digest(lines: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in intersperse(b"\n", map(bytes.strip, lines)):
        digest.update(piece)
    return digest.hexdigest()
