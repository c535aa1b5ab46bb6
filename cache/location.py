"""From what a user gave as `--db` to an engine. No message here repeats a password."""

import re
from pathlib import Path
from typing import Any

from platformdirs import user_data_path
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from gemmtune.errors import DatabaseUnusable

LOCK_WAIT_S = 30

_ADVICE = "give a file's path, or postgresql://USER:PASSWORD@HOST/NAME (write an @ in the password as %40)"
_LOOKS_LIKE_A_URL = re.compile(r"[\w+:]+://|postgres(ql)?:|(.* )?(host|dbname|password)=")
# An outage must show as an error within seconds, even where packets vanish without an answer.
_POSTGRES_DEFAULTS = {
    "application_name": "gemmtune",
    "client_encoding": "utf8",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}
_SESSION_SETTINGS = {
    "sqlite": (
        "PRAGMA foreign_keys = ON",
        "PRAGMA cache_size = -16000",
        "PRAGMA journal_size_limit = 67108864",
    ),
    "postgresql": (
        "SET lock_timeout = {lock_wait_ms}",
        # A replica that freezes in a transaction must not hold its locks against the others.
        "SET idle_in_transaction_session_timeout = '60s'",
        "SET default_transaction_isolation = 'read committed'",
        # Every query has an index. A plan that was cached while a table was small must use it too.
        "SET enable_seqscan = off",
        "SET jit = off",
    ),
}


def parse_location(location: str | Path | None, *, make_folder: bool = True) -> URL:
    if not location:
        return _file(user_data_path("gemmtune") / "gemmtune.db", make_folder)
    if isinstance(location, Path) or not _LOOKS_LIKE_A_URL.match(location.strip()):
        return _file(location, make_folder)
    try:
        url = make_url(location.strip())
    except (ArgumentError, ValueError):
        raise DatabaseUnusable(f"the database URL is malformed; {_ADVICE}") from None
    kind = url.get_backend_name().lower()
    if kind == "sqlite":
        return _file(url.database or ":memory:", make_folder)
    if kind not in ("postgresql", "postgres"):
        raise DatabaseUnusable(f"{kind} is not a database that gemmtune can use; {_ADVICE}")
    if "@" in f"{url.host}{url.database}":
        raise DatabaseUnusable(f"the database URL has a second @; {_ADVICE}")
    return url.set(drivername="postgresql")


def describe(url: URL) -> str:
    if url.drivername == "sqlite":
        return str(url.database)
    secret_options = [name for name in url.query if "password" in name.lower()]
    return url.difference_update_query(secret_options).render_as_string(hide_password=True)


def spell_out(url: URL) -> str:
    """The location with its password, for another process to open. Never show it."""
    return str(url.database) if url.drivername == "sqlite" else url.render_as_string(hide_password=False)


def make_engine(url: URL, lock_wait_s: float = LOCK_WAIT_S) -> Engine:
    """An engine in autocommit, so that a read is one round trip. Writers say BEGIN themselves."""
    options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "hide_parameters": True, "pool_timeout": 10}
    if url.drivername == "sqlite":
        waiting = {"timeout": lock_wait_s}
        engine = create_engine(url, connect_args=waiting, pool_size=16, max_overflow=-1, **options)
    else:
        url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
        try:
            engine = create_engine(url, pool_size=10, max_overflow=5, **options)
        except ImportError as error:
            raise DatabaseUnusable(
                "PostgreSQL needs psycopg 3: install gemmtune with its `postgres` extra"
            ) from error

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        for statement in _SESSION_SETTINGS[engine.name]:
            connection.execute(statement.format(lock_wait_ms=round(lock_wait_s * 1000)))

    return engine


def _file(location: str | Path, make_folder: bool) -> URL:
    if location == ":memory:":
        raise DatabaseUnusable(f"a database in memory would lose every result; {_ADVICE}")
    path = Path(location).expanduser().absolute()
    try:
        if make_folder:
            path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DatabaseUnusable(
            f"cannot create the database's folder {path.parent} ({error.strerror}); choose another with --db"
        ) from error
    if path.is_dir():
        raise DatabaseUnusable(f"{path} is a folder; name a file, such as {path / 'gemmtune.db'}")
    return URL.create("sqlite", database=str(path))
