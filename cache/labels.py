"""Which labels want which problems."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, exists, func, select

from gemmtune.cache import limits
from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import chunks, upsert
from gemmtune.cache.distinct import distinct_values
from gemmtune.cache.history import parse_stored_rows
from gemmtune.cache.problems import called_flops, check_untuned_room, ensure_problems, is_tuned
from gemmtune.cache.schema import labels, problems
from gemmtune.cache.targets import lock_target
from gemmtune.model import Problem, StoredResult
from gemmtune.model.flops_share import FlopsShare
from gemmtune.model.labels import LabelSummary, check_label, unknown_label


class Labels:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def add(self, target_id: str, name: str, wanted: Iterable[Problem]) -> None:
        for chunk in chunks((problem.key, problem) for problem in wanted if not problem.is_empty):
            with self._sql.write() as connection:
                lock_target(connection, target_id)
                rows = ensure_problems(connection, target_id, chunk)
                check_untuned_room(connection)
                attach(connection, name, [row.id for row in rows.values()])

    def all(self) -> list[LabelSummary]:
        place = (labels.c.name, problems.c.target_id)
        sums = (
            func.count(),
            func.count(problems.c.result_seq),
            called_flops(is_tuned),
            called_flops(~is_tuned),
        )
        query = select(*place, *sums).join_from(labels, problems).group_by(*place).order_by(*place)
        return [
            LabelSummary(
                name=name,
                target=target_id,
                problems=held,
                results=tuned,
                coverage=FlopsShare(covered_flops=covered, other_flops=other),
            )
            for name, target_id, held, tuned, covered, other in self._sql.read(query)
        ]


def label_names(sql: Sql) -> list[str]:
    return distinct_values(sql, labels.c.name, limit=limits.MAX_LABELS)


def attach(connection: Connection, name: str, problem_ids: Sequence[int]) -> None:
    """Needs the target's lock."""
    name = check_label(name)
    if not connection.scalar(select(exists().where(labels.c.name == name))):
        held = limits.count_rows(connection, select(labels.c.name).distinct().subquery())
        limits.require_room(held + 1, limits.MAX_LABELS, "labels")
    if problem_ids:
        rows = [{"name": name, "problem_id": problem_id} for problem_id in problem_ids]
        connection.execute(upsert(connection, labels).on_conflict_do_nothing(), rows)
        limits.require_room(limits.count_rows(connection, labels), limits.MAX_LABELLED, "labelled problems")


def labelled(
    sql: Sql, name: str | None, problem_id: ColumnElement[Any] = problems.c.id
) -> list[ColumnElement[bool]]:
    """The conditions for an optional filter by label. A label that nothing has is an error."""
    if name is None:
        return []
    require_label(sql, name)
    return [exists(_problems_with(name).where(labels.c.problem_id == problem_id).correlate_except(labels))]


def require_label(sql: Sql, name: str) -> None:
    if not sql.read(_problems_with(name).limit(1)):
        raise unknown_label(name, label_names(sql))


def _problems_with(name: str) -> Select[Any]:
    return select(labels.c.problem_id).where(labels.c.name == name.strip())


def with_labels(sql: Sql, rows: Sequence[Row]) -> Iterator[StoredResult]:
    """As `parse_stored_rows`, each with the labels of its problem."""
    names = defaultdict(list)
    # Format 1 has no labels, and `gemmtune plan` reads it without upgrading it.
    for chunk in chunks({row.problem_id for row in rows}) if sql.format != "1" else ():
        for found in sql.read(select(labels).where(labels.c.problem_id.in_(chunk)).order_by(labels.c.name)):
            names[found.problem_id].append(found.name)
    for row in rows:
        for stored in parse_stored_rows([row]):
            own = tuple(names[row.problem_id])
            yield stored.model_copy(update={"labels": own}) if own else stored
