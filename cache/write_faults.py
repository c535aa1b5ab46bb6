"""Telling when a database refuses writes, as on a full disk, and when it takes them again."""

import os
from typing import TYPE_CHECKING

from sqlalchemy import exc

from gemmtune.cache.schema import guesses

if TYPE_CHECKING:
    from gemmtune.cache.connection import Sql

_SQLITE_REFUSALS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")
# A full disk, an I/O error, a standby or a read-only setting, and a missing privilege.
_POSTGRES_REFUSALS = ("53100", "58030", "25006", "42501")
# A full disk still takes small writes now and then, into space that the database has already.
_TRIAL_BYTES, _TRIAL_BYTES_AFTER_FAULT = 16 << 10, 2 << 20


def refusal_in(error: BaseException | None) -> str | None:
    """The driver's words, if the error or its cause says that the database cannot be written to."""
    if not isinstance(error, exc.DBAPIError):
        return refusal_in(error.__cause__) if error else None
    name = getattr(error.orig, "sqlite_errorname", "")
    if name == "SQLITE_IOERR_SHMSIZE":  # its own words are only "disk I/O error"
        return "the disk has no room for its -shm file"
    is_refusal = (
        name.startswith(_SQLITE_REFUSALS) or getattr(error.orig, "sqlstate", "") in _POSTGRES_REFUSALS
    )
    return str(error.orig).partition("\n")[0] if is_refusal else None


class WriteHealth:
    def __init__(self, sql: "Sql") -> None:
        self._sql = sql

    @property
    def fault(self) -> str | None:
        """Why a write was last refused. Only `try_writing` clears it: a write may succeed by luck."""
        return self._sql.write_fault

    def try_writing(self) -> None:
        """Write a row and remove it in one transaction, so that nobody sees it. Raises as any write does."""
        # Random, or PostgreSQL would pack it into nothing.
        filler = os.urandom((_TRIAL_BYTES_AFTER_FAULT if self.fault else _TRIAL_BYTES) // 2).hex()
        row = {"key": "", "digest": filler[:20], "backend": "", "body": filler}
        with self._sql.write() as connection:
            connection.execute(guesses.insert(), row)
            connection.execute(guesses.delete().where(guesses.c.key == "", guesses.c.digest == row["digest"]))
        self._sql.write_fault = None
