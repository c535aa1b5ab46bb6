"""Writing a file that other programs may be reading."""

import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path


def write_atomically(path: Path, chunks: Iterable[str | bytes], *, flush: bool = True) -> None:
    """Readers see the old file or the whole new one. A link is followed, and a file keeps its permissions.

    Without `flush` that holds only until a power cut, but nothing waits for the disk.
    """
    encoded = (chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("wb") as stream:
            stream.writelines(encoded)
        return
    real = Path(os.path.realpath(path))
    draft = real.with_name(f".gemmtune-{uuid.uuid4().hex}")
    try:
        file = draft.open("xb")
    except OSError as error:
        error.filename = str(path)  # the user has never heard of the draft
        raise
    try:
        with file:
            file.writelines(encoded)
            if flush:
                file.flush()
                os.fsync(file.fileno())
        if real.exists():
            shutil.copymode(real, draft)
        draft.replace(real)
    finally:
        draft.unlink(missing_ok=True)
