"""Storing results and getting them back."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, literal_column, select, true

from gemmtune.cache import hints, listing, misses, task_planning, withdrawals
from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import chunks, unindexed
from gemmtune.cache.history import append, elect, parse_result, parse_stored, result_body, select_stored
from gemmtune.cache.problems import has_key, is_current, is_tuned
from gemmtune.cache.schema import problems, results, targets
from gemmtune.cache.targets import insert_target, lock_target
from gemmtune.errors import NotFound, Refused
from gemmtune.model import Guidance, Miss, Page, Problem, Result, ResultFilter, StoredResult, Target

_CHECKED = unindexed(problems.c.verified) == true()
_MOST_USED = (problems.c.calls.desc(), problems.c.key)
_LOOKUP = (
    select(problems.c.key, *results.c["brief", "verified", "workspace_bytes"])
    .join_from(problems, results, is_current)
    .where(has_key)
)


class Snapshot(NamedTuple):
    """All that is served for a target, exactly as it stood at one revision."""

    revision: int
    results_json: list[str]


class Results:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def add(self, result: Result) -> StoredResult:
        """Commit a result that has just been measured. Adding it again changes nothing."""
        with self._sql.write() as connection:
            insert_target(connection, result.target)
            target = lock_target(connection, result.target.id)
            problem_id, stored = append(connection, result)
            if stored.current:
                task_planning.satisfy_with_outside_result(connection, target, problem_id, stored)
            return stored

    def lookup(
        self,
        target_id: str,
        problems: Sequence[Problem],
        *,
        workspace_bytes: int | None = None,
        allow_unverified: bool = False,
    ) -> list[Result | None]:
        """For each problem the fastest solution that fits the workspace, without the bulky evidence."""
        keys = [problem.key for problem in problems]
        found = self.lookup_json(
            target_id, keys, workspace_bytes=workspace_bytes, allow_unverified=allow_unverified
        )
        return [None if body is None else parse_result(body) for body in found]

    def lookup_json(
        self,
        target_id: str,
        keys: Sequence[str],
        *,
        workspace_bytes: int | None = None,
        allow_unverified: bool = False,
    ) -> list[str | None]:
        """As `lookup`, by key, and without parsing anything where the winner fits."""
        found = {
            row.key: _within(row, workspace_bytes)
            for chunk in chunks(keys)
            for row in self._sql.read(_LOOKUP, {"target": target_id, "keys": chunk})
            if row.verified or allow_unverified
        }
        return [found.get(key) for key in keys]

    def explain_misses(
        self, target_id: str, problems: Sequence[Problem], *, workspace_bytes: int | None = None
    ) -> list[Miss]:
        """Why `lookup` did not serve each of these problems."""
        return [
            miss
            for chunk in chunks(problems)
            for miss in misses.explain(self._sql, target_id, chunk, workspace_bytes)
        ]

    def snapshot(self, target_id: str, *, allow_unverified: bool = False, evidence: bool = False) -> Snapshot:
        served = (
            (problems.c.target_id == targets.c.id) & is_tuned & (true() if allow_unverified else _CHECKED)
        )
        query = (  # one statement, so that the revision is that of these very rows
            select(targets.c.revision, result_body(evidence=evidence))
            .select_from(targets.outerjoin(problems, served).outerjoin(results, is_current))
            .where(targets.c.id == target_id)
            .order_by(problems.c.result_seq)
        )
        rows = self._sql.read(query)
        return Snapshot(rows[0].revision if rows else 0, [row.body for row in rows if row.body])

    def current(self, target_id: str, *, allow_unverified: bool = False) -> Iterator[StoredResult]:
        """A target's current results without the bulky evidence, most used first."""
        order = select(problems.c.id).where(problems.c.target_id == target_id, is_tuned)
        for chunk in chunks(row.id for row in self._sql.read(order.order_by(*_MOST_USED))):
            query = select_stored(evidence=False).where(problems.c.id.in_(chunk), is_current)
            query = query if allow_unverified else query.where(_CHECKED)
            yield from map(parse_stored, self._sql.read(query.order_by(*_MOST_USED)))

    def page(
        self, where: ResultFilter | None = None, *, cursor: str | None = None, limit: int = 100
    ) -> Page[StoredResult]:
        """Current results, unchecked ones included, without the bulky evidence."""
        return listing.page(self._sql, where or ResultFilter(), cursor, limit)

    def get(self, id_or_prefix: str) -> StoredResult:
        return parse_stored(self._find(id_or_prefix))

    def history(self, target_id: str, problem: Problem) -> list[StoredResult]:
        """Every result that the problem has had on the target, newest first."""
        query = select_stored(evidence=True).where(has_key)
        query = query.order_by(results.c.ranked_at_us.desc(), results.c.id.desc())
        rows = self._sql.read(query, {"target": target_id, "keys": [problem.key]})
        return [parse_stored(row) for row in rows]

    def neighbours(self, target_id: str, problem: Problem, *, allow_unverified: bool = False) -> list[Result]:
        """The same layer's current results at the nearest token counts on both sides, with their evidence."""
        found = (
            parse_result(row.body)
            for row in hints.family_neighbours(self._sql, target_id, problem, evidence=True)
        )
        return [result for result in found if result.verified or allow_unverified]

    def guidance(self, target: Target, problem: Problem) -> Guidance:
        return hints.gather(self._sql, target, problem)

    def withdrawn(self, limit: int = 100) -> list[StoredResult]:
        """Quarantined and rolled-back results, the latest decision first."""
        query = select_stored(evidence=False).where(results.c.standing != literal_column("'active'"))
        rows = self._sql.read(query.order_by(results.c.decided_at_us.desc()).limit(limit))
        return [parse_stored(row) for row in rows]

    def quarantine(self, id_or_prefix: str, reason: str = "") -> StoredResult | None:
        """Stop serving this result's solution for its problem. Returns what is current afterwards."""
        return self._decide(
            id_or_prefix, lambda db, _, found: withdrawals.set_standing(db, [found], "quarantined", reason)
        )

    def release(self, id_or_prefix: str) -> StoredResult | None:
        """Undo a quarantine or a rollback of this result. Returns what is current afterwards."""
        return self._decide(id_or_prefix, withdrawals.release)

    def rollback(self, id_or_prefix: str, reason: str = "") -> StoredResult | None:
        """Make this earlier result the current one again, and return it."""
        return self._decide(
            id_or_prefix, lambda db, problem, found: withdrawals.roll_back(db, problem, found, reason)
        )

    def _decide(
        self, id_or_prefix: str, decide: Callable[[Connection, int, str], None]
    ) -> StoredResult | None:
        row = self._find(id_or_prefix)
        stored = parse_stored(row)
        with self._sql.write() as connection:
            lock_target(connection, stored.target.id)
            decide(connection, row.problem_id, stored.id)
            elect(connection, stored.target.id, [row.problem_id])
            query = select_stored(evidence=True).where(problems.c.id == row.problem_id, is_current)
            return next(map(parse_stored, connection.execute(query).all()), None)

    def _find(self, id_or_prefix: str) -> Row:
        prefix = id_or_prefix.strip().lower()
        query = select_stored(evidence=True).where(results.c.id.between(prefix, prefix + "f" * 20)).limit(2)
        rows = self._sql.read(query) if re.fullmatch("[0-9a-f]{1,20}", prefix) else []
        if not rows:
            raise NotFound(f"no result has the id {prefix[:40]!r}; `gemmtune list` shows the ids")
        if len(rows) > 1:
            raise Refused(f"several results have an id that starts with {prefix!r}; give more of it", "id")
        return rows[0]


def _within(row: Row, workspace_bytes: int | None) -> str | None:
    if workspace_bytes is None or row.workspace_bytes <= workspace_bytes:
        return str(row.brief)
    smaller = parse_result(row.brief).within(workspace_bytes)
    return None if smaller is None else smaller.model_dump_json()
