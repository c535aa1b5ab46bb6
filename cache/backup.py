"""Every result with its standing, out of one database and into another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, select, text

from gemmtune.cache.connection import Sql
from gemmtune.cache.demand import raise_calls
from gemmtune.cache.dialects import chunks, unindexed
from gemmtune.cache.history import (
    check_storable,
    insert_results,
    result_row,
    select_stored,
    update_current,
)
from gemmtune.cache.labels import attach, labelled, with_labels
from gemmtune.cache.problems import ensure_problems
from gemmtune.cache.schema import problems, results
from gemmtune.cache.targets import Targets, lock_target
from gemmtune.cache.task_planning import note_quarantine
from gemmtune.model import Result, StoredResult
from gemmtune.units import to_us

_PROBLEMS_AT_ONCE = 200
_MANY = 10_000


class Backup:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def dump(self, target_id: str | None = None, *, label: str | None = None) -> Iterator[StoredResult]:
        wanted = labelled(self._sql, label)
        for each in [target_id] if target_id else sorted(Targets(self._sql).revisions()):
            keys = select(problems.c.id, problems.c.key).where(unindexed(problems.c.target_id) == each)
            keys = keys.where(*wanted).order_by(problems.c.key).limit(_PROBLEMS_AT_ONCE)
            last_key = ""
            while found := self._sql.read(keys.where(problems.c.key > last_key)):
                query = select_stored(evidence=True).where(problems.c.id.in_([row.id for row in found]))
                query = query.order_by(problems.c.key, results.c.ranked_at_us, results.c.id)
                yield from with_labels(self._sql, self._sql.read(query))
                last_key = found[-1].key

    def restore(self, results: Iterable[Result]) -> int:
        """Commits as it goes; after an interruption, restore the same results again."""
        added = 0
        for chunk in chunks(results):
            by_target = defaultdict(list)
            for result in chunk:
                check_storable(result)
                by_target[result.target.id].append(result)
            for group in by_target.values():
                with self._sql.write() as connection:
                    added += _merge(connection, group)
        if added >= _MANY and not self._sql.is_sqlite:
            # Until autovacuum comes by, PostgreSQL would plan for the tables as they were.
            with self._sql.write() as connection:
                connection.execute(text("ANALYZE problems, results"))
        return added


def _merge(connection: Connection, group: Sequence[Result]) -> int:
    target = lock_target(connection, group[0].target)
    keyed = [(result.problem.key, result) for result in group]
    states = ensure_problems(connection, target.id, ((key, result.problem) for key, result in keyed))
    calls = {key: result.calls for key, result in keyed if isinstance(result, StoredResult) and result.calls}
    raise_calls(connection, target.id, [(states[key], count) for key, count in calls.items()])
    labelled_ids = defaultdict(set)
    for key, result in keyed:
        for name in result.labels if isinstance(result, StoredResult) else ():
            labelled_ids[name].add(states[key].id)
    for name, problem_ids in labelled_ids.items():
        attach(connection, name, list(problem_ids))

    rows = sorted((_row(result, states[key].id) for key, result in keyed), key=_decided_at_us)
    by_id = {row["id"]: row for row in rows}
    known = select(results.c.id, results.c.decided_at_us).where(results.c.id.in_(by_id))
    changed = []
    for stored in connection.execute(known).all():
        row = by_id.pop(stored.id)
        # The later standing wins: a new backup brings its quarantines, and an old one undoes none.
        if _decided_at_us(row) > (stored.decided_at_us or 0):
            decision = {name: row[name] for name in ("standing", "reason", "decided_at_us")}
            connection.execute(results.update().where(results.c.id == stored.id).values(decision))
            changed.append(row)
    if by_id:
        insert_results(connection, list(by_id.values()))
    written = [*changed, *by_id.values()]
    update_current(connection, target.id, list({row["problem_id"] for row in written}))
    note_quarantine(connection, [row["problem_id"] for row in written if row["standing"] == "quarantined"])
    return len(by_id)


def _row(result: Result, problem_id: int) -> dict[str, Any]:
    row = result_row(result, problem_id)
    if isinstance(result, StoredResult):
        row["standing"], row["reason"] = result.standing, result.reason
        row["decided_at_us"] = result.decided_at and to_us(result.decided_at)
        row["ranked_at_us"] = to_us(result.ranked_at or result.created_at)
    return row


def _decided_at_us(row: dict[str, Any]) -> int:
    return row["decided_at_us"] or 0
