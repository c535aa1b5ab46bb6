"""Bringing a database to this release's format, however many processes try at once."""

import logging
import threading
from pathlib import Path

from sqlalchemy import Connection, exc, inspect, text
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

from gemmtune.cache.location import LOCK_WAIT_S
from gemmtune.cache.schema import metadata
from gemmtune.errors import DatabaseUnusable
from gemmtune.model.features import Features

# The revisions in versions/, oldest first. Listed here so that an ordinary start need not import Alembic.
FORMATS: tuple[str, ...] = ("1", "2")

# The first format that may hold each feature. Release 0.1 opens format 1, so that holds only what 0.1 can
# safely ignore. It would fail on a new enum value, and misread a problem or a solution with a new field.
FIRST_FORMAT_WITH = {
    "Result.best": "1",
    "Result.check_version": "1",
    "Result.providers": "1",
    "Result.pytorch": "1",
    "Result.pytorch_fast_accum": "1",
    "Settings.providers": "1",
    "Problem.groups": "2",
    "Problem.scale_a=block": "2",
    "Problem.scale_a=block2d": "2",
    "Problem.scale_b=block": "2",
    "Problem.scale_b=block2d": "2",
    "Solution.provider": "1",
    "JobRequest.quick_sweeps": "1",
    "JobRequest.label": "2",
    "StoredResult.labels": "2",
}

_ADVISORY_LOCK = int.from_bytes(b"gemmtune")
_log = logging.getLogger(__name__)
_alembic_is_global = threading.Lock()


def open_schema(connection: Connection, location: str, *, upgrade: bool, is_copy: bool = False) -> str:
    """Create the tables if there are none, or upgrade older ones if that is allowed. Returns the format."""
    is_sqlite = connection.dialect.name == "sqlite"
    accepted = _accepted(upgrade)
    found = _stored_format(connection, location)
    if is_sqlite:
        _use_write_ahead_log(connection)
    if found in accepted:
        return found
    with _alembic_is_global:
        connection.execute(text("BEGIN IMMEDIATE" if is_sqlite else "BEGIN"))
        if not is_sqlite:
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"))
        found = _stored_format(connection, location)  # another process may have been first
        if found not in accepted:
            _upgrade(connection)
        connection.commit()
    if found and found not in accepted and not is_copy:
        _log.warning(
            "%s now has format %s, which older releases of gemmtune cannot open", location, FORMATS[-1]
        )
    return found if found in accepted else FORMATS[-1]


def is_format_1(connection: Connection) -> bool:
    """For a transaction that a `Client` may run. It never upgrades, so the later tables may be missing."""
    return bool(connection.info["format"] == "1")


def is_usable(connection: Connection, location: str, *, upgrade: bool) -> bool:
    """Whether `open_schema` would leave the tables as they are."""
    return _stored_format(connection, location) in _accepted(upgrade)


def check_format(connection: Connection, location: str) -> str:
    """The format of a database that has its tables. This changes nothing."""
    return _stored_format(connection, location) or FORMATS[-1]


def features_of_format(name: str) -> Features:
    so_far = FORMATS[: FORMATS.index(name) + 1]
    return frozenset(feature for feature, first in FIRST_FORMAT_WITH.items() if first in so_far)


def _accepted(upgrade: bool) -> tuple[str, ...]:
    return FORMATS[-1:] if upgrade else FORMATS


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
    retrying = Retrying(
        retry=retry_if_exception(lambda error: _sqlite_error(error).startswith("SQLITE_BUSY")),
        wait=wait_fixed(0.02),
        stop=stop_after_delay(LOCK_WAIT_S),
        reraise=True,
    )
    try:
        retrying(connection.execute, text("PRAGMA journal_mode = WAL")).close()
    except exc.OperationalError as error:
        if not _sqlite_error(error).startswith("SQLITE_READONLY"):
            raise


def _sqlite_error(error: BaseException) -> str:
    return getattr(getattr(error, "orig", None), "sqlite_errorname", "")


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, "head")
