"""A JSON Lines file of counts that many processes share, and that is complete whenever one of them dies.

Each thread appends a line of its own for each thing that it counts, and then overwrites the number in that
line at every call. Nothing waits in a buffer, so neither SIGKILL nor `os._exit` loses a count.
"""

import errno
import json
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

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


class CountFile:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._open()

    def add(self, label: bytes, calls: int = 1) -> None:
        if self._pid != os.getpid():
            self._open()  # a forked child must not write into its parent's lines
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

    def _open(self) -> None:
        # Two descriptors, as Linux appends even a positioned write to a file that was opened for appending.
        self._appending = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._overwriting = os.open(self._path, os.O_WRONLY)
        for descriptor in (self._appending, self._overwriting):
            weakref.finalize(self, os.close, descriptor).atexit = False
        self._pid = os.getpid()
        self._append_lock = threading.Lock()
        self._places: dict[tuple[int, bytes], list[int]] = {}  # the number's offset, and its value
