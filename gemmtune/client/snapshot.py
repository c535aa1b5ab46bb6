"""A target's results at one moment, and the file that keeps them: a header, then one Result a line."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gemmtune.atomic import write_atomically
from gemmtune.errors import GemmtuneError
from gemmtune.model import Result, StoredResult, Value, explain


class DamagedSnapshot(GemmtuneError):
    """A snapshot file cannot be read, or is not what was written."""


class _Header(Value):
    sha256: str
    etag: str | None = None
    withdrawn: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Snapshot:
    results: tuple[Result, ...] = ()
    etag: str | None = None
    withdrawn: frozenset[str] = frozenset()  # the keys of problems with a quarantined result

    @classmethod
    def read(cls, path: Path) -> Self:
        """Also reads the lines of `gemmtune list --json` and `gemmtune export --format jsonl`."""
        try:
            lines = [line for line in _decode(path.read_bytes()).split("\n") if line.strip()]
            header = _Header(sha256="")
            if lines and "sha256" in _parse(lines[0]):
                header = _Header.model_validate_json(lines.pop(0), extra="ignore")
                if header.sha256 != _digest(lines):
                    raise ValueError("its checksum does not match")
            # A backup also holds withdrawn results, and guesses, which name a backend in place of a target.
            rows = (row for row in map(_parse, lines) if "backend" not in row)
            stored = [StoredResult.model_validate(row, extra="ignore") for row in rows]
            active = tuple(each.result for each in stored if each.standing == "active")
            return cls(active, header.etag, header.withdrawn | withdrawn_keys(stored))
        except (OSError, ValueError, RecursionError) as error:
            why = explain(error) if isinstance(error, ValueError) else error
            raise DamagedSnapshot(f"cannot read the snapshot {path}: {why}") from error

    def write(self, path: Path) -> None:
        lines = [result.model_dump_json() for result in self.results]
        header = _Header(sha256=_digest(lines), etag=self.etag, withdrawn=self.withdrawn).model_dump_json()
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, (f"{line}\n" for line in (header, *lines)))

    def write_unless_present(self, path: Path) -> None:
        """Of several processes that try at once, the first wins."""
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
        self.write(draft)
        try:
            with suppress(FileExistsError):
                os.link(draft, path)
        finally:
            draft.unlink()


def withdrawn_keys(stored: Iterable[StoredResult]) -> frozenset[str]:
    return frozenset(each.problem.key for each in stored if each.standing != "active")


def _decode(content: bytes) -> str:
    return content.decode(json.detect_encoding(content))


def _parse(line: str) -> dict[str, object]:
    row = json.loads(line)
    if not isinstance(row, dict):
        raise ValueError("each line must be a JSON object")
    return row


def _digest(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(line.strip() for line in lines).encode()).hexdigest()
