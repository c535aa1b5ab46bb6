"""Pages of current results whose cost does not grow with the table."""

import operator
from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select, tuple_

from gemmtune.cache.connection import Sql
from gemmtune.cache.dialects import unindexed
from gemmtune.cache.history import parse_stored_rows, select_stored
from gemmtune.cache.pagination import check_limit, decode_cursor, encode_cursor
from gemmtune.cache.problems import is_current, is_tuned
from gemmtune.cache.schema import problems, targets
from gemmtune.cache.targets import Targets
from gemmtune.model import Page, ResultFilter, StoredResult

# With fewer matches than this, fetching and sorting them all is quicker than scanning in the sort's order.
_FEW = 2000
_SIZES = {"m", "n", "k", "family"}
_EQUALITIES = ("family", "m", "n", "k", "batch", "dtype", "trans", "is_default", "verified")

Test = Callable[[ColumnElement[Any]], ColumnElement[bool]]


def page(sql: Sql, where: ResultFilter, cursor: str | None, limit: int) -> Page[StoredResult]:
    check_limit(limit)
    descending = where.sort.startswith("-")
    sorted_by = where.sort.removeprefix("-").replace("stored", "result_seq")
    columns = [problems.c[name] for name in dict.fromkeys((sorted_by, "result_seq"))]
    tests = _tests(sql, where)
    indexed = _index_columns(sql, tests, sorted_by) if sql.is_sqlite else set(tests)

    def operand(name: str) -> ColumnElement[Any]:
        return problems.c[name] if name in (indexed or {sorted_by}) else unindexed(problems.c[name])

    chosen: Select[Any] = select(problems.c.id)
    chosen = chosen.where(is_tuned, *(test(operand(name)) for name, test in tests.items()))
    if cursor:
        last = decode_cursor(cursor, where.sort, [column.type.python_type for column in columns])
        beyond = operator.lt if descending else operator.gt
        chosen = chosen.where(beyond(tuple_(*columns), tuple(last)))
    order = [column.desc() if descending else column.asc() for column in columns]
    # The ids are chosen first, so that only one page of bodies is ever read.
    on_page = problems.c.id.in_(chosen.order_by(*order).limit(limit + 1).correlate(None))
    query = select_stored(evidence=False).add_columns(problems.c[sorted_by].label("sorted_by"))
    rows = sql.read(query.where(on_page, is_current).order_by(*order))
    following = None
    if len(rows) > limit:
        end = rows[limit - 1]
        following = encode_cursor(where.sort, [end.sorted_by, end.seq][: len(columns)])
    return Page[StoredResult].model_construct(items=tuple(parse_stored_rows(rows[:limit])), next=following)


def _tests(sql: Sql, where: ResultFilter) -> dict[str, Test]:
    """The filter as a test for each column that it names."""
    tests = {name: _equals(value) for name in _EQUALITIES if (value := getattr(where, name)) is not None}
    if where.min_speedup is not None:
        tests["speedup"] = lambda column: column >= where.min_speedup
    if where.target or where.backend:
        query = select(targets.c.id)
        if where.target:
            query = query.where(targets.c.id == Targets(sql).resolve(where.target).id)
        if where.backend:
            query = query.where(targets.c.backend == where.backend)
        target_ids = [row.id for row in sql.read(query)]
        tests["target_id"] = lambda column: column.in_(target_ids)
    return tests


def _equals(value: object) -> Test:
    return lambda column: column == value


def _index_columns(sql: Sql, tests: dict[str, Test], sorted_by: str) -> set[str]:
    """The columns whose index SQLite should use, as it has no statistics. None means the sort's index."""
    if not tests:
        return set()
    probes = (
        select(problems.c.result_seq).where(is_tuned, test(problems.c[name])).limit(_FEW).subquery()
        for name, test in tests.items()
    )
    counts = sql.read(select(*(select(func.count()).select_from(each).scalar_subquery() for each in probes)))
    matches, narrowest = min(zip(counts[0], tests, strict=True))
    if matches < _FEW:
        return {narrowest}
    sizes = _SIZES & set(tests)
    if (
        len(sizes) > 1 or "family" in sizes
    ):  # several sizes together match few rows, even if each matches many
        return sizes
    if sorted_by == "result_seq":  # a filter's index lists its matches in that order already
        return sizes or {"target_id"} & set(tests)
    return set()
