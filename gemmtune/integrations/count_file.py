"""A JSON Lines file of counts that many processes share, and that is complete whenever one of them dies.

Each thread appends a line of its own for each thing that it counts, and then overwrites the number in that
line at every call. Nothing waits in a buffer, so neither SIGKILL nor `os._exit` loses a count.
"""

import errno
import fcntl
import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gemmtune.integrations.signal_handlers import reraise_from_handler

_NUMBER = b"%19d"  # wide enough for any 64-bit count
_LINE_END = b"}\n"


def label_of(fields: Mapping[str, object]) -> bytes:
    """The start of the line that counts calls with these fields."""
    return json.dumps({**fields, "calls": 0}).encode().removesuffix(b"0}")


def read_counts(path: Path) -> Iterator[dict[str, Any]]:
    """Each line's fields, with its count as `calls`."""
    with path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):  # the disk filled up in the middle of this line
                yield json.loads(line)


def lock(descriptor: int, *, alone: bool) -> bool:
    """Writers share a lock, and rewriting the file takes it alone. False if that cannot be had now."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
    except OSError as error:  # a file system without locks has to do without
        reraise_from_handler(error)
        return not isinstance(error, BlockingIOError)
    return True


class CountFile:
    """It is opened at the first count, so that a process with nothing to count holds no lock."""

    def __init__(self, path: Path) -> None:
        self._writer: _Writer | None = None
        self._path = path.absolute()
        self._path.open("ab").close()

    def add(self, label: bytes, calls: int = 1) -> None:
        writer = self._writer
        if writer is None or not writer.is_usable():
            writer = self._writer = _Writer(self._path)
        writer.add(label, calls)

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer and writer.is_usable():
            writer.close()


class _Writer:
    def __init__(self, path: Path) -> None:
        # Two descriptors, as Linux appends even a positioned write to a file that was opened for appending.
        self._appending = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        self._overwriting = os.open(path, os.O_WRONLY)
        self._path, self._pid, self._file = path, os.getpid(), os.fstat(self._appending)
        lock(self._appending, alone=False)
        self._append_lock = threading.Lock()
        self._places: dict[tuple[int, bytes], list[int]] = {}  # the number's offset, and its value

    def is_usable(self) -> bool:
        """Not in a forked child, nor once a daemon has closed every descriptor and reused the numbers."""
        try:
            return self._pid == os.getpid() and os.path.samestat(os.fstat(self._overwriting), self._file)
        except OSError as error:
            reraise_from_handler(error)
            return False

    def add(self, label: bytes, calls: int) -> None:
        key = (threading.get_ident(), label)
        if place := self._places.get(key):
            place[1] += calls
            os.pwrite(self._overwriting, _NUMBER % place[1], place[0])
            return
        line = label + _NUMBER % calls + _LINE_END
        with self._append_lock:
            written_bytes = os.write(self._appending, line)
            start = os.lseek(self._appending, 0, os.SEEK_CUR) - written_bytes
        if written_bytes < len(line):
            os.pwrite(self._overwriting, b"\n" * written_bytes, start)  # or the fragment spoils the next line
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._path))
        self._places[key] = [start + len(label), calls]

    def close(self) -> None:
        os.close(self._appending)
        os.close(self._overwriting)
