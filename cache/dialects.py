"""The little SQL that SQLite and PostgreSQL spell differently, and the limits that both have."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from more_itertools import chunked
from sqlalchemy import BigInteger, ColumnElement, Connection, Dialect, Table, Text, TypeDecorator, func
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.expression import FunctionElement

from gemmtune.model.value import UNSTORABLE

T = TypeVar("T")

MAX_TEXT_CHARS = 4000
_CHUNK = 1000


def chunks(items: Iterable[T]) -> Iterator[list[T]]:
    """Lists short enough for one statement's parameters and one brief transaction."""
    return chunked(items, _CHUNK)


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that offers `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


class UserText(TypeDecorator[str]):
    """Text from outside, such as an id in a URL or a failure's reason: no character makes a driver fail."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and UNSTORABLE.sub("\N{REPLACEMENT CHARACTER}", value[:MAX_TEXT_CHARS])


class _Now(FunctionElement[int]):
    type = BigInteger()
    inherit_cache = True


@compiles(_Now, "sqlite")
def _sqlite_now(element: _Now, compiler: SQLCompiler, **options: Any) -> str:
    return "CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER)"


@compiles(_Now)
def _postgres_now(element: _Now, compiler: SQLCompiler, **options: Any) -> str:
    return "CAST(EXTRACT(EPOCH FROM statement_timestamp()) * 1000000 AS BIGINT)"


def now_us(plus_s: float = 0) -> ColumnElement[int]:
    """The database's clock, which all replicas share, in microseconds since 1970."""
    return _Now() + round(plus_s * 1e6)


def unindexed(column: ColumnElement[T]) -> ColumnElement[T]:
    """The column's value, written so that the database cannot use an index on it.

    A planner without statistics (SQLite's, or PostgreSQL's just after an import) takes any equality to be
    selective, and would walk a million rows of one target rather than look up one key.
    """
    return func.coalesce(column, column)
