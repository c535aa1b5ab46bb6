"""Reads and transactions, with the drivers' failures turned into errors that a user can act on."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

from sqlalchemy import Connection, CursorResult, Executable, exc, text

from gemmtune import network_disks
from gemmtune.cache import migrations
from gemmtune.cache.location import LOCK_WAIT_S, describe, make_engine, parse_location, spell_out
from gemmtune.cache.read_only import ReadOnlyFile
from gemmtune.cache.write_faults import refusal_in
from gemmtune.errors import DatabaseUnavailable, DatabaseUnusable, GemmtuneError
from gemmtune.model.features import Features

# SQLAlchemy 2.0 and 2.1 give Row different type parameters, and columns are read by name anyway.
Row: TypeAlias = Any

_DAMAGED = ("SQLITE_NOTADB", "SQLITE_CORRUPT")
_READ_ONLY_STANDBY = "25006"
_NOT_WRITABLE = "the file is read-only for this user"

# `Sql.read`, or `reading(connection)` inside a transaction.
Read = Callable[[Executable], Sequence[Row]]


def reading(connection: Connection) -> Read:
    return lambda statement: connection.execute(statement).all()


class Sql:
    def __init__(
        self, location: str | Path | None, *, upgrade: bool = True, lock_wait_s: float = LOCK_WAIT_S
    ) -> None:
        url = parse_location(location)
        self.location = describe(url)
        self.secret_location = spell_out(url)
        self._engine = make_engine(url, lock_wait_s)
        self._lock_wait_s = lock_wait_s
        self._upgrade = upgrade
        self._format: str | None = None  # until it is checked
        self.is_sqlite = self._engine.name == "sqlite"
        # A SQLite writer takes the file's one write lock up front; asking for it midway fails at once.
        self._begin = text("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN")
        # SQLite polls for that lock, so this process's threads queue here instead.
        self._writers = threading.Semaphore(1 if self.is_sqlite else 8)
        self.write_fault: str | None = None
        self._read_only_file = ReadOnlyFile(self.location, upgrade=upgrade, lock_wait_s=lock_wait_s)
        self._why_read_only: str | None = None  # while it is set, reads go to `_read_only_file`

    @property
    def format(self) -> str:
        return self._format or self.prepare()

    @property
    def features(self) -> Features:
        """What this database's format may hold."""
        return migrations.features_of_format(self.format)

    def prepare(self) -> str:
        """Check the format and return it, after creating or upgrading the schema if that is needed."""
        try:
            opened = self._open_for_writing()
            with self._explaining():
                self._format = opened or self._read_only_file.check_format()
            return self._format
        except DatabaseUnusable:
            self._format = None  # a newer release has upgraded it, so from now on every call is refused
            raise

    def has_schema(self) -> bool:
        """Unlike every other call, this does not create one."""
        with self._explaining():
            if self.is_sqlite:
                return os.path.getsize(self.location) > 0
            with self._engine.connect() as connection:
                return migrations.is_usable(connection, self.location, upgrade=False)

    def read(self, statement: Executable, parameters: Mapping[str, Any] | None = None) -> Sequence[Row]:
        if self._format is None:
            self.prepare()
        if self._why_read_only:
            with self._explaining():
                return self._read_only_file.read(lambda reader: reader.execute(statement, parameters).all())
        with self._execute(statement, parameters) as (_, rows):
            return rows.all()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """One transaction, committed unless the block raises."""
        if self._format is None or self._why_read_only:
            self.prepare()
        if why := self._why_read_only:
            raise self._refused(why)
        if not self._writers.acquire(timeout=self._lock_wait_s):
            raise DatabaseUnavailable(f"the database {self.location} is busy with other writes; try again")
        try:
            with self._execute(self._begin) as (connection, _):
                connection.info["format"] = self._format
                yield connection
                connection.commit()
        except (DatabaseUnavailable, exc.DBAPIError) as error:
            if why := refusal_in(error):
                if self.is_sqlite and "readonly" in why:
                    self._engine.dispose()  # a connection that was opened read-only stays so
                raise self._refused(why) from error
            raise
        finally:
            self._writers.release()

    def close(self) -> None:
        self._engine.dispose()
        self._read_only_file.close()

    def _open_for_writing(self) -> str | None:
        """The format, or None for an SQLite file that can at most be read."""
        is_file = self.is_sqlite and os.path.exists(self.location)
        # Ask first: SQLite would open it all the same, and leave side files that its owner cannot write.
        why = _NOT_WRITABLE if is_file and not os.access(self.location, os.W_OK, effective_ids=True) else None
        if not why:
            aside = self._read_only_file.set_aside() if self._why_read_only else nullcontext()
            try:
                with aside, self._execute(text("SELECT 1")) as (connection, probe):
                    probe.close()
                    opened = migrations.open_schema(connection, self.location, upgrade=self._upgrade)
            except DatabaseUnavailable as error:
                if not (is_file and os.path.getsize(self.location) and (why := refusal_in(error))):
                    raise
            else:
                self._why_read_only = None
                self._read_only_file.close()
                return opened
        self._engine.dispose()
        self._why_read_only = self.write_fault = why
        return None

    def _refused(self, why: str) -> GemmtuneError:
        self.write_fault = why
        what = f"the database {self.location} can be read but not written ({why})"
        if why == _NOT_WRITABLE:  # waiting would not help
            return DatabaseUnusable(f"{what}; use a copy of it, or a service with --server")
        check = (
            "it and its folder are writable"
            if self.is_sqlite
            else "it is the primary, and this user may write"
        )
        return DatabaseUnavailable(
            f"{what}; check that its disk has room, and that {check}{self._network_note()}"
        )

    @contextmanager
    def _execute(
        self, first: Executable, parameters: Mapping[str, Any] | None = None
    ) -> Iterator[tuple[Connection, CursorResult[Any]]]:
        """A connection on which `first` has run. Repeating `first` must be harmless."""
        with self._explaining(), self._engine.connect() as connection:
            try:
                rows = connection.execute(first, parameters)
            except exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                # The pooled connection dates from before a restart; rolling back gets a new one.
                connection.rollback()
                rows = connection.execute(first, parameters)
            yield connection, rows

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError) as error:
            if explained := self._explain(error):
                raise explained from error
            raise

    def _explain(self, error: exc.DBAPIError | exc.TimeoutError) -> GemmtuneError | None:
        if isinstance(error, exc.TimeoutError):
            return DatabaseUnavailable(f"every connection to {self.location} is in use; try again")
        cause = str(error.orig).partition("\n")[0]
        if getattr(error.orig, "sqlite_errorname", None) in _DAMAGED:
            return DatabaseUnusable(
                f"{self.location} is damaged or not a database ({cause}); restore it or name another file"
                + self._network_note()
            )
        if (
            isinstance(error, exc.OperationalError | exc.InterfaceError)
            or error.connection_invalidated
            or getattr(error.orig, "sqlstate", None) == _READ_ONLY_STANDBY
        ):
            check = (
                "it and its folder are writable, with room"
                if self.is_sqlite
                else "it is up and the URL is right"
            )
            return DatabaseUnavailable(
                f"the database {self.location} is unavailable ({cause}); check that {check}"
                + self._network_note()
            )
        if self._format is None:
            return DatabaseUnusable(f"cannot set up {self.location} ({cause}); check its URL and privileges")
        return None

    def _network_note(self) -> str:
        warning = network_disks.network_warning(self.location)
        return f". Also, {warning}: {network_disks.ADVICE}" if warning else ""
