"""A service's snapshot on the local disk, from which a client starts and on which it runs in an outage.

It is a folder with a file for each part, named by its number and digest, so a refresh writes only what the
folder lacks. Any number of processes may share it without a lock: a file appears whole, parts of different
ages may be mixed, and every refresh puts right what a slower process has left.
"""

import os
from contextlib import suppress
from pathlib import Path

from zlib_ng import zlib_ng

from gemmtune.atomic import write_atomically
from gemmtune.client.snapshot_files import DamagedSnapshot, read_snapshot
from gemmtune.client.stats import WarningLog
from gemmtune.errors import NotUnderstood
from gemmtune.model.snapshot import Snapshot
from gemmtune.model.snapshot_part import Part

_CHECKSUM_BYTES = 4
_SUFFIX = ".part"


class LocalCopy:
    """Trouble with the disk costs a warning. For one thread at a time."""

    def __init__(self, folder: Path, warnings: WarningLog) -> None:
        self._folder = folder
        self._warnings = warnings

    def read(self) -> Snapshot:
        if not self._folder.is_dir():
            return Snapshot()
        found = filter(None, map(self._read_part, self._folder.glob(f"*{_SUFFIX}")))
        # A part has two files if its writer was stopped in between. The later one counts.
        return Snapshot.of_parts(part for _, part in sorted(found, key=lambda each: each[0]))

    def read_from_release_0_1(self) -> Snapshot | None:
        """The one file that it kept, unless there is a newer copy. It is slow to read, and never updated."""
        path = self._folder.parent.with_suffix(".jsonl")
        if self._folder.exists() or not path.exists():
            return None
        try:
            return read_snapshot(path)
        except DamagedSnapshot as error:
            self._warnings.warn_once("damaged", f"{error}; going on without it")
            return Snapshot()

    def write(self, snapshot: Snapshot) -> None:
        wanted = {
            f"{number}-{part.digest.hex()[:16]}{_SUFFIX}": part for number, part in snapshot.parts.items()
        }
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            present = {name for name in os.listdir(self._folder) if name.endswith(_SUFFIX)}
            for name in wanted.keys() - present:
                encoded = wanted[name].encode()
                # The checksum shows a file that a power cut has damaged, so none need be flushed.
                write_atomically(self._folder / name, [_checksum(encoded), encoded], flush=False)
            for name in present - wanted.keys():
                (self._folder / name).unlink(missing_ok=True)
        except OSError as error:
            self._warnings.warn_once("copy", f"cannot keep a local copy of the results: {error}")

    def _read_part(self, path: Path) -> tuple[int, Part] | None:
        """With the time when it was written."""
        try:
            written_ns = path.stat().st_mtime_ns
            content = path.read_bytes()
            checksum, encoded = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum != _checksum(encoded):
                raise ValueError("its checksum does not match")
            [part] = Part.read_all(encoded)
            return written_ns, part
        except FileNotFoundError:
            return None
        except (OSError, ValueError, NotUnderstood) as error:
            self._warnings.warn_once(
                "damaged", f"cannot read {path}: {str(error)[:200]}; going on without it"
            )
            with suppress(OSError):
                path.unlink()
            return None


def _checksum(encoded: bytes) -> bytes:
    return zlib_ng.crc32(encoded).to_bytes(_CHECKSUM_BYTES)
