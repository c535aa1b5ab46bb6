"""Bringing a database to this release's format, however many processes try at once."""

import threading
import time
from pathlib import Path

from sqlalchemy import Connection, exc, inspect, text

from gemmtune.cache.location import LOCK_WAIT_S
from gemmtune.cache.schema import metadata
from gemmtune.errors import DatabaseUnusable

# The revisions in versions/, oldest first. Listed here so that an ordinary start need not import Alembic.
FORMATS = ("1",)

_ADVISORY_LOCK = int.from_bytes(b"gemmtune")
_alembic_is_global = threading.Lock()


def bring_up_to_date(connection: Connection, location: str) -> None:
    is_sqlite = connection.dialect.name == "sqlite"
    is_current = _stored_format(connection, location) == FORMATS[-1]
    if is_sqlite:
        _use_write_ahead_log(connection)
    if is_current:
        return
    with _alembic_is_global:
        connection.execute(text("BEGIN IMMEDIATE" if is_sqlite else "BEGIN"))
        if not is_sqlite:
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"))
        if _stored_format(connection, location) != FORMATS[-1]:  # another process may have been first
            _upgrade(connection)
        connection.commit()


def _stored_format(connection: Connection, location: str) -> str | None:
    """None if there is nothing yet. Refuses what is not ours to change."""
    tables = set(inspect(connection).get_table_names())
    if "alembic_version" not in tables:
        # A PostgreSQL database may be shared; a SQLite file with other tables was named by mistake.
        foreign = tables if connection.dialect.name == "sqlite" else tables & set(metadata.tables)
        if foreign:
            raise DatabaseUnusable(
                f"{location} holds another program's table {min(foreign)!r}; give gemmtune its own database"
            )
        return None
    found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if found not in FORMATS:
        raise DatabaseUnusable(
            f"{location} has format {found!r}, from a newer release of gemmtune or another program, and was "
            f"left untouched. This release knows format {FORMATS[-1]}: upgrade gemmtune, or use another --db"
        )
    return found


def _use_write_ahead_log(connection: Connection) -> None:
    """Lets readers go on while another process writes. SQLite does not wait for the lock that this takes."""
    deadline = time.monotonic() + LOCK_WAIT_S
    while True:
        try:
            connection.execute(text("PRAGMA journal_mode = WAL")).close()
            return
        except exc.OperationalError as error:
            name = getattr(error.orig, "sqlite_errorname", "")
            if name.startswith("SQLITE_READONLY"):
                return
            if not name.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
        time.sleep(0.02)


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
