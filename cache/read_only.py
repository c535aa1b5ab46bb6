"""Reading an SQLite file that this process cannot write, or cannot make the -wal and -shm files for.

Nothing is created beside the file: side files of ours would lock its owner out. There are three ways:

- While another process has it open, its side files exist, and SQLite's own locking works through them.
- With no side files, all is in the file itself, which is then read without locks. Someone may start to write
  at any moment, so a read counts only if the files are the same after it as before.
- A -wal without its -shm, and a format that must be upgraded, are read from a temporary copy.
"""

import os
import shutil
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection, Engine, StaticPool, create_engine, exc

from gemmtune.cache import migrations
from gemmtune.errors import DatabaseUnavailable

Found = TypeVar("Found")

# A copy is slow to make, so under a busy writer each is used for this long.
COPY_LIFE_S = 2.0
_ATTEMPTS = 10


class _Version(NamedTuple):
    inode: int
    size_bytes: int
    changed_at_ns: int


class _Files(NamedTuple):
    main: _Version | None
    wal: _Version | None
    has_shm: bool
    has_journal: bool

    @property
    def can_lock(self) -> bool:
        return self.has_journal or (self.wal is not None and self.has_shm)


@dataclass(frozen=True, slots=True)
class _View:
    """The database as it was when `files` were seen, or, if it `has_locks`, as it is."""

    engine: Engine
    files: _Files
    has_locks: bool = False
    copied_at: float | None = None


class ReadOnlyFile:
    """Safe to share between threads, which take turns."""

    def __init__(self, location: str, *, upgrade: bool, lock_wait_s: float) -> None:
        self._location = location
        self._path = Path(location).resolve()  # the side files lie beside a link's target
        self._upgrade = upgrade
        self._lock_wait_s = lock_wait_s
        self._lock = threading.Lock()
        self._view: _View | None = None

    def check_format(self) -> str:
        return self.read(lambda connection: migrations.check_format(connection, self._location))

    def read(self, query: Callable[[Connection], Found]) -> Found:
        with self._lock:
            for _ in range(_ATTEMPTS):
                files = self._look()
                try:
                    view = self._view_of(files)
                    with view.engine.connect() as connection:
                        found = query(connection)
                    if view.has_locks or view.copied_at is not None or self._look() == files:
                        return found
                except (exc.DBAPIError, sqlite3.Error, OSError) as error:
                    self._drop_view()
                    self._remove_own_wal(files)
                    # A half-written file can give any error.
                    if self._look() == files:
                        if isinstance(error, exc.DBAPIError):
                            raise
                        raise exc.OperationalError(None, None, error) from error
        raise DatabaseUnavailable(f"the database {self._location} keeps changing as it is read; try again")

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """For opening it to write. A process's connections share one -shm, and ours would be read-only."""
        with self._lock:
            if self._view and self._view.has_locks:
                self._drop_view()
            yield

    def close(self) -> None:
        with self._lock:
            self._drop_view()

    def _look(self) -> _Files:
        main, wal, shm, journal = (_version(f"{self._path}{end}") for end in ("", "-wal", "-shm", "-journal"))
        return _Files(main, wal, shm is not None, journal is not None)

    def _remove_own_wal(self, before: _Files) -> None:
        """If the last writer leaves just as we open the file, SQLite makes a new -wal in our name."""
        wal = Path(f"{self._path}-wal")
        with suppress(OSError):
            status = wal.stat()
            is_ours = status.st_uid == os.geteuid() != self._path.stat().st_uid
            if before.can_lock and is_ours and not status.st_size and not self._look().has_shm:
                wal.unlink()

    def _view_of(self, files: _Files) -> _View:
        if view := self._view:
            is_recent = view.copied_at is not None and time.monotonic() - view.copied_at < COPY_LIFE_S
            if view.files == files or is_recent:
                return view
            self._drop_view()
        self._view = self._open(files)
        return self._view

    def _open(self, files: _Files) -> _View:
        if files.wal and files.wal.size_bytes and not files.can_lock:
            return self._upgraded(self._copy_with_wal(), files)
        options = "mode=ro&readonly_shm=1" if files.can_lock else "immutable=1"
        raw = self._connect(f"{self._path.as_uri()}?{options}")
        self._view = view = _View(_engine_over(raw), files, has_locks=files.can_lock)
        with view.engine.connect() as connection:
            if migrations.is_usable(connection, self._location, upgrade=self._upgrade):
                return view
        copy = self._copy_of(raw)
        self._drop_view()
        return self._upgraded(copy, files, is_consistent=files.can_lock)

    def _upgraded(self, copy: sqlite3.Connection, files: _Files, *, is_consistent: bool = False) -> _View:
        self._view = view = _View(_engine_over(copy), files)
        if not is_consistent and self._look() != files:
            raise sqlite3.OperationalError("it changed while it was copied")
        with view.engine.connect() as connection:
            migrations.open_schema(connection, self._location, upgrade=self._upgrade, is_copy=True)
        return _View(view.engine, files, copied_at=time.monotonic())

    def _copy_with_wal(self) -> sqlite3.Connection:
        with tempfile.TemporaryDirectory(prefix="gemmtune-") as folder:
            for end in ("", "-wal"):
                shutil.copyfile(f"{self._path}{end}", f"{folder}/db{end}")
            with closing(sqlite3.connect(f"{folder}/db")) as recovered:
                return self._copy_of(recovered)

    def _copy_of(self, source: sqlite3.Connection) -> sqlite3.Connection:
        # A database without a name stays in memory while it fits the cache, so a full disk does not stop it.
        copy = self._connect("")
        copy.execute("PRAGMA cache_size = -262144")
        source.backup(copy)
        return copy

    def _connect(self, uri: str) -> sqlite3.Connection:
        return sqlite3.connect(uri, timeout=self._lock_wait_s, check_same_thread=False, uri=True)

    def _drop_view(self) -> None:
        if self._view:
            self._view.engine.dispose()
            self._view = None


def _engine_over(raw: sqlite3.Connection) -> Engine:
    return create_engine(
        "sqlite://",
        creator=lambda: raw,
        poolclass=StaticPool,
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
    )


def _version(path: str) -> _Version | None:
    with suppress(OSError):
        status = os.stat(path)
        return _Version(status.st_ino, status.st_size, status.st_ctime_ns)
    return None
