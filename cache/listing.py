"""Pages of current results whose cost does not grow with the table."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import Column, ColumnElement, Select, exists, func, select, tuple_

from gemmtune.cache.connection import Sql
from gemmtune.cache.dialects import unindexed
from gemmtune.cache.distinct import distinct_values
from gemmtune.cache.history import select_stored
from gemmtune.cache.labels import require_label, with_labels
from gemmtune.cache.pagination import check_limit, decode_cursor, encode_cursor
from gemmtune.cache.problems import is_current, is_grouped, is_tuned
from gemmtune.cache.schema import job_items, jobs, labels, problems, targets
from gemmtune.cache.targets import Targets
from gemmtune.errors import NotFound
from gemmtune.model import Page, ResultFilter, StoredResult
from gemmtune.model.groups import row_range

# With fewer matches than this, fetching and sorting them all is quicker than scanning in the sort's order.
_FEW = 2000
# The layers are looked for among this many matches, before the index of all layers is walked.
_SAMPLE = 10_000
_SIZES = {"m", "n", "k", "family"}
_EQUALITIES = ("family", "m", "n", "k", "batch", "dtype", "trans", "is_default", "verified")

Test = Callable[[ColumnElement[Any]], ColumnElement[bool]]


class Matches(NamedTuple):
    counted: int
    has_more: bool = False


def page(sql: Sql, where: ResultFilter, cursor: str | None, limit: int) -> Page[StoredResult]:
    check_limit(limit)
    descending, columns = where.sort.startswith("-"), _sort_columns(where)
    sorted_by = columns[0].name
    chosen: Select[Any] = select(problems.c.id).where(*_conditions(sql, _tests(sql, where), sorted_by))
    if cursor:
        beyond = operator.lt if descending else operator.gt
        chosen = chosen.where(beyond(tuple_(*columns), _place(cursor, where)))
    order = [column.desc() if descending else column.asc() for column in columns]
    # The ids are chosen first, so that only one page of bodies is ever read.
    on_page = problems.c.id.in_(chosen.order_by(*order).limit(limit + 1).correlate(None))
    query = select_stored(evidence=False).add_columns(problems.c[sorted_by].label("sorted_by"))
    rows = sql.read(query.where(on_page, is_current).order_by(*order))
    following = None
    if len(rows) > limit:
        end = rows[limit - 1]
        following = encode_cursor(where.sort, [end.sorted_by, end.seq][: len(columns)])
    return Page[StoredResult].model_construct(items=tuple(with_labels(sql, rows[:limit])), next=following)


def cursor_before(sql: Sql, where: ResultFilter, cursor: str, limit: int) -> str | None:
    """The cursor of the page before the one at `cursor`. The first page has none."""
    descending, columns = where.sort.startswith("-"), _sort_columns(where)
    shown_earlier = operator.ge if descending else operator.le
    query = select(*columns).where(*_conditions(sql, _tests(sql, where), columns[0].name))
    query = query.where(shown_earlier(tuple_(*columns), _place(cursor, where)))
    backwards = [column.asc() if descending else column.desc() for column in columns]
    rows = sql.read(query.order_by(*backwards).offset(limit).limit(1))
    return encode_cursor(where.sort, rows[0]) if rows else None


def count(sql: Sql, where: ResultFilter, most: int) -> Matches:
    """Whole targets have their totals. For any other filter, counting stops after `most`."""
    tests = _tests(sql, where)
    if tests.keys() <= {"target_id"}:
        totals = select(func.sum(targets.c.results)).where(*(test(targets.c.id) for test in tests.values()))
        return Matches(int(sql.read(totals)[0][0] or 0))
    matching = select(problems.c.result_seq).where(*_conditions(sql, tests, "result_seq"))
    [(found,)] = sql.read(select(func.count()).select_from(matching.limit(most + 1).subquery()))
    return Matches(min(found, most), has_more=found > most)


def families(sql: Sql, where: ResultFilter, limit: int) -> list[str]:
    """Up to `limit` of the layers that have a matching result."""
    tests = _tests(sql, where)
    some = select(problems.c.family).where(*_conditions(sql, tests, "result_seq")).limit(_SAMPLE).subquery()
    rows = sql.read(select(some.c.family, func.count().label("results")).group_by(some.c.family))
    if len(rows) >= limit or sum(row.results for row in rows) < _SAMPLE:
        return sorted(row.family for row in rows)[:limit]
    passes = [test(unindexed(_column(name))) for name, test in tests.items()]
    return distinct_values(sql, problems.c.family, is_tuned, *passes, limit=limit)


def _sort_columns(where: ResultFilter) -> list[Column[Any]]:
    sorted_by = where.sort.removeprefix("-").replace("stored", "result_seq")
    return [problems.c[name] for name in dict.fromkeys((sorted_by, "result_seq"))]


def _place(cursor: str, where: ResultFilter) -> tuple[float, ...]:
    return tuple(decode_cursor(cursor, where.sort, [each.type.python_type for each in _sort_columns(where)]))


def _conditions(sql: Sql, tests: dict[str, Test], sorted_by: str) -> list[ColumnElement[bool]]:
    indexed = (_index_columns(sql, tests, sorted_by) if sql.is_sqlite else set(tests)) or {sorted_by}
    operands = {name: _column(name) if name in indexed else unindexed(_column(name)) for name in tests}
    return [is_tuned, *(test(operands[name]) for name, test in tests.items())]


def _column(test_name: str) -> ColumnElement[Any]:
    return problems.c.id if test_name in ("label", "job") else problems.c[test_name]


def _tests(sql: Sql, where: ResultFilter) -> dict[str, Test]:
    """The filter as a test for each column that it names."""
    tests = {name: _equals(value) for name in _EQUALITIES if (value := getattr(where, name)) is not None}
    if where.n and (top := row_range(where.n)[1]) != where.n:
        # A grouped problem's row has the top of its range.
        tests["n"] = lambda column: (
            column.in_([where.n, top]) & ((unindexed(problems.c.n) != top) | is_grouped)
        )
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
    if where.label:
        require_label(sql, where.label)
        tests["label"] = _among(labels.c.problem_id, labels.c.name == where.label)
    if where.job:
        if not sql.read(select(jobs.c.id).where(jobs.c.id == where.job)):
            raise NotFound(f"no job has the id {where.job[:40]!r}")
        tests["job"] = _among(job_items.c.problem_id, job_items.c.job_id == where.job)
    return tests


def _equals(value: object) -> Test:
    return lambda column: column == value


def _among(problem_id: Column[int], condition: ColumnElement[bool]) -> Test:
    """SQLite starts from the list of an IN, which suits a short one. EXISTS suits a scan of another index."""
    members = select(problem_id).where(condition)
    return lambda column: (
        column.in_(members) if column is problems.c.id else exists(members.where(problem_id == column))
    )


def _index_columns(sql: Sql, tests: dict[str, Test], sorted_by: str) -> set[str]:
    """The columns whose index SQLite should use, as it has no statistics. None means the sort's index."""
    if not tests:
        return set()
    probes = (
        select(problems.c.result_seq).where(is_tuned, test(_column(name))).limit(_FEW).subquery()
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
