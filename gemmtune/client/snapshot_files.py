"""The file that keeps a snapshot: a header with a checksum, then one Result a line."""

import hashlib
import json
import os
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from gemmtune.atomic import write_atomically
from gemmtune.errors import GemmtuneError, NotUnderstood
from gemmtune.model import StoredResult, Value, explain
from gemmtune.model.compatibility import parse
from gemmtune.model.history import current_of
from gemmtune.model.result_lines import barred_by_skipping, format_line, split_line
from gemmtune.model.snapshot import Snapshot, withdrawn_keys


class DamagedSnapshot(GemmtuneError):
    """A snapshot file cannot be read, or is not what was written."""


class _Header(Value):
    sha256: str
    etag: str | None = None
    withdrawn: frozenset[str] = frozenset()


def read_snapshot(path: Path) -> Snapshot:
    """Also reads the lines of `gemmtune list --json` and `gemmtune export --format jsonl`."""
    try:
        content = path.read_bytes()
        lines = [line for line in content.decode(json.detect_encoding(content)).split("\n") if line.strip()]
        header = _Header(sha256="")
        if lines and "sha256" in split_line(lines[0])[1]:
            header = parse(_Header, lines.pop(0))
            if header.sha256 != _digest(lines):
                raise ValueError("its checksum does not match")
        return _snapshot_of(header, lines)
    except (OSError, ValueError) as error:
        why = explain(error) if isinstance(error, ValueError) else error
        raise DamagedSnapshot(f"cannot read the snapshot {path}: {why}") from error


def write_snapshot(snapshot: Snapshot, path: Path) -> None:
    lines = [format_line(result) for result in snapshot.results]
    header = _Header(sha256=_digest(lines), etag=snapshot.etag, withdrawn=snapshot.withdrawn)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, (f"{line}\n" for line in (header.model_dump_json(), *lines)))


def write_snapshot_unless_present(snapshot: Snapshot, path: Path) -> None:
    """Of several processes that try at once, the first wins."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    write_snapshot(snapshot, draft)
    try:
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        draft.unlink()


def _snapshot_of(header: _Header, lines: list[str]) -> Snapshot:
    """A backup holds guesses and whole histories, of which only the current results are served."""
    histories: dict[tuple[str, str], list[StoredResult]] = defaultdict(list)
    barred: set[tuple[str, str]] = set()
    skipped = 0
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
    withdrawn |= header.withdrawn | {key for _, key in barred}
    return Snapshot(results, header.etag, withdrawn, skipped)


def _digest(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(line.strip() for line in lines).encode()).hexdigest()
