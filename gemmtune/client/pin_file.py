"""The snapshot file that the ranks of a job share, so that all run the same kernels."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from gemmtune.client.snapshot_files import DamagedSnapshot, read_snapshot, write_snapshot
from gemmtune.client.stats import WarningLog
from gemmtune.model.snapshot import Snapshot


def shared_pin(path: Path, own: Snapshot | None, warnings: WarningLog) -> Snapshot:
    """What all ranks run. The first that has fetched its `own` snapshot writes it. Raises DamagedSnapshot."""
    if own is not None and not os.path.exists(path):
        try:
            write_snapshot_unless_present(own, path)
        except OSError as error:
            warnings.warn_once("pin", f"cannot write {path} ({error}), so other ranks may run other kernels")
            return own
    with suppress(OSError):  # the reading explains it
        if not path.stat().st_size:
            raise DamagedSnapshot(f"the pin {path} is empty (name a file that does not exist yet)")
    return read_snapshot(path)


def write_snapshot_unless_present(snapshot: Snapshot, path: Path) -> None:
    """Of several processes that try at once, the first wins."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    write_snapshot(snapshot, draft)
    try:
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        draft.unlink()
