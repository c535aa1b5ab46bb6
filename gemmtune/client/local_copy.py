"""A service's snapshot on the local disk, from which a client starts and on which it runs in an outage.

It is a folder with a file for each part, so a refresh writes only what changed. Any number of processes may
share it without a lock: a file is replaced whole, and parts of different ages may be mixed.
"""

from contextlib import suppress
from pathlib import Path

from zlib_ng import zlib_ng

from gemmtune.atomic import write_atomically
from gemmtune.client.snapshot_files import read_snapshot_or_warn
from gemmtune.client.stats import WarningLog
from gemmtune.errors import NotUnderstood
from gemmtune.model.snapshot import Snapshot
from gemmtune.model.snapshot_part import Part

_CHECKSUM_BYTES = 4


class LocalCopy:
    """Trouble with the disk costs a warning. For one thread at a time."""

    def __init__(self, folder: Path, warnings: WarningLog) -> None:
        self._folder = folder
        self._warnings = warnings
        self._digests: dict[int, bytes] = {}  # of the parts that are known to be on the disk

    def read(self) -> Snapshot:
        if not self._folder.is_dir():
            return self._read_as_release_0_1_wrote_it()
        parts = [part for path in self._folder.glob("*.part") if (part := self._read_part(path))]
        self._digests = {part.heading.number: part.digest for part in parts}
        return Snapshot.of_parts(parts)

    def write(self, snapshot: Snapshot) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for number in self._digests.keys() - snapshot.parts.keys():
                self._path(number).unlink(missing_ok=True)
                del self._digests[number]
            for number, part in snapshot.parts.items():
                if self._digests.get(number) != part.digest:
                    encoded = part.encode()
                    # The checksum shows a file that a power cut has damaged, so none need be flushed.
                    write_atomically(self._path(number), [_checksum(encoded), encoded], flush=False)
                    self._digests[number] = part.digest
        except OSError as error:
            self._warnings.warn_once("copy", f"cannot keep a local copy of the results: {error}")

    def _path(self, number: int) -> Path:
        return self._folder / f"{number}.part"

    def _read_part(self, path: Path) -> Part | None:
        try:
            content = path.read_bytes()
            checksum, encoded = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum != _checksum(encoded):
                raise ValueError("its checksum does not match")
            [part] = Part.read_all(encoded)
            return part
        except FileNotFoundError:
            return None
        except (OSError, ValueError, NotUnderstood) as error:
            self._warnings.warn_once(
                "damaged", f"cannot read {path}: {str(error)[:200]}; going on without it"
            )
            with suppress(OSError):
                path.unlink()
            return None

    def _read_as_release_0_1_wrote_it(self) -> Snapshot:
        path = self._folder.parent.with_suffix(".jsonl")
        return read_snapshot_or_warn(path, self._warnings) if path.exists() else Snapshot()


def _checksum(encoded: bytes) -> bytes:
    return zlib_ng.crc32(encoded).to_bytes(_CHECKSUM_BYTES)
