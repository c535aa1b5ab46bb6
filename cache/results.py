"""Storing results and getting them back."""

import re
from collections.abc import Callable, Iterator, Sequence

from sqlalchemy import Connection, select

from gemmtune.cache import hints, listing, misses, task_planning, withdrawals
from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import chunks, unindexed
from gemmtune.cache.history import (
    append,
    parse_stored,
    parse_stored_rows,
    select_stored,
    update_current,
)
from gemmtune.cache.labels import labelled, with_labels
from gemmtune.cache.problems import has_key, is_checked, is_current, is_tuned, is_withdrawn
from gemmtune.cache.restriction import restricted_json, stored_format
from gemmtune.cache.schema import problems, results
from gemmtune.cache.snapshots import ReadSnapshot, View, read_snapshot
from gemmtune.cache.targets import lock_if_known, lock_target
from gemmtune.errors import NotFound, Refused
from gemmtune.model import Guidance, Miss, Page, Problem, Result, ResultFilter, StoredResult, Target
from gemmtune.model.compatibility import (
    parse_each,
    parse_if_understood,
    restrict_value,
)
from gemmtune.model.features import FEATURES, Features, as_json_text
from gemmtune.model.snapshot import Snapshot

_HAS_BEST = as_json_text("Result.best")
_MOST_USED = (problems.c.calls.desc(), problems.c.key)
_LOOKUP = (
    select(problems.c.key, stored_format, *results.c["brief", "verified", "workspace_bytes"])
    .join_from(problems, results, is_current)
    .where(has_key)
)
_WITHDRAWN = select_stored(evidence=False).where(is_withdrawn).order_by(results.c.decided_at_us.desc())


class Results:
    """A ResultStore, and what only the service asks for."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def add(self, result: Result) -> StoredResult:
        result = restrict_value(result, self._sql.features)
        with self._sql.write() as connection:
            target = lock_target(connection, result.target)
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
        keys = [problem.key for problem in problems]
        found = self.lookup_json(
            target_id, keys, workspace_bytes=workspace_bytes, allow_unverified=allow_unverified
        )
        return [None if body is None else parse_if_understood(Result, body) for body in found]

    def lookup_json(
        self,
        target_id: str,
        keys: Sequence[str],
        *,
        known: Features = FEATURES,
        workspace_bytes: int | None = None,
        allow_unverified: bool = False,
    ) -> list[str | None]:
        """As `lookup`, by key, for a reader with these features. A plain winner that fits is never parsed."""
        found = {}
        for chunk in chunks(keys):
            rows = self._sql.read(_LOOKUP, {"target": target_id, "keys": chunk})
            for key, database_format, brief, verified, needed_bytes in rows:  # faster than by name
                if (verified or allow_unverified) and (body := _within(brief, needed_bytes, workspace_bytes)):
                    found[key] = restricted_json(body, database_format, known)
        return [found.get(key) for key in keys]

    def explain_misses(
        self, target_id: str, problems: Sequence[Problem], *, workspace_bytes: int | None = None
    ) -> list[Miss]:
        return misses.explain_misses(self._sql, target_id, problems, workspace_bytes)

    def snapshot(self, target_id: str, held: Snapshot | None = None, *, evidence: bool = False) -> Snapshot:
        """With the unchecked results too: whoever holds the database decides whether to run those."""
        return self.snapshot_as(View(target_id, evidence=evidence, allow_unverified=True), held)

    def snapshot_as(self, view: View, held: Snapshot | None = None) -> ReadSnapshot:
        return read_snapshot(self._sql, view, held)

    def current(
        self, target_id: str, *, allow_unverified: bool = False, label: str | None = None
    ) -> Iterator[StoredResult]:
        order = select(problems.c.id).where(problems.c.target_id == target_id, is_tuned)
        order = order.where(*labelled(self._sql, label))
        for chunk in chunks(row.id for row in self._sql.read(order.order_by(*_MOST_USED))):
            query = select_stored(evidence=False).where(problems.c.id.in_(chunk), is_current)
            query = query if allow_unverified else query.where(is_checked)
            yield from with_labels(self._sql, self._sql.read(query.order_by(*_MOST_USED)))

    def page(
        self, where: ResultFilter | None = None, *, cursor: str | None = None, limit: int = 100
    ) -> Page[StoredResult]:
        return listing.page(self._sql, where or ResultFilter(), cursor, limit)

    def get(self, id_or_prefix: str) -> StoredResult:
        row = self._find(id_or_prefix)
        return next(with_labels(self._sql, [row]), None) or parse_stored(row)  # the latter raises why not

    def history(self, target_id: str, problem: Problem) -> list[StoredResult]:
        query = select_stored(evidence=True).where(has_key)
        query = query.order_by(results.c.ranked_at_us.desc(), results.c.id.desc())
        rows = self._sql.read(query, {"target": target_id, "keys": [problem.key]})
        return list(parse_stored_rows(rows))

    def neighbours(self, target_id: str, problem: Problem, *, allow_unverified: bool = False) -> list[Result]:
        """The same layer's current results at the nearest token counts on both sides, with their evidence."""
        rows = hints.family_neighbours(self._sql, target_id, problem, evidence=True)
        found, _ = parse_each(Result, (row.body for row in rows))
        return [result for result in found if result.verified or allow_unverified]

    def guidance(self, target: Target, problem: Problem) -> Guidance:
        return hints.gather(self._sql, target, problem)

    def withdrawn(self, limit: int = 100) -> list[StoredResult]:
        return list(parse_stored_rows(self._sql.read(_WITHDRAWN.limit(limit))))

    def withdrawn_on(self, target_id: str) -> list[StoredResult]:
        of_target = _WITHDRAWN.where(unindexed(problems.c.target_id) == target_id)
        return list(parse_stored_rows(self._sql.read(of_target)))

    def quarantine(self, id_or_prefix: str, reason: str = "") -> StoredResult | None:
        return self._decide(
            id_or_prefix, lambda db, problem, found: withdrawals.quarantine(db, problem, found, reason)
        )

    def release(self, id_or_prefix: str) -> StoredResult | None:
        return self._decide(id_or_prefix, withdrawals.release)

    def rollback(self, id_or_prefix: str, reason: str = "") -> StoredResult | None:
        return self._decide(
            id_or_prefix, lambda db, problem, found: withdrawals.roll_back(db, problem, found, reason)
        )

    def _decide(
        self, id_or_prefix: str, decide: Callable[[Connection, int, str], None]
    ) -> StoredResult | None:
        stored = parse_stored(self._find(id_or_prefix))
        # A prune may remove the result until the target is locked, so look for it again after that.
        its_problem = select(results.c.problem_id).where(results.c.id == stored.id)
        with self._sql.write() as connection:
            problem_id = (
                connection.scalar(its_problem) if lock_if_known(connection, stored.target.id) else None
            )
            if problem_id is None:
                raise NotFound(f"result {stored.id} has just been pruned, so nothing was changed")
            decide(connection, problem_id, stored.id)
            update_current(connection, stored.target.id, [problem_id])
            query = select_stored(evidence=True).where(problems.c.id == problem_id, is_current)
            return next(parse_stored_rows(connection.execute(query).all()), None)

    def _find(self, id_or_prefix: str) -> Row:
        prefix = id_or_prefix.strip().lower()
        query = select_stored(evidence=True).where(results.c.id.between(prefix, prefix + "f" * 20)).limit(2)
        rows = self._sql.read(query) if re.fullmatch("[0-9a-f]{1,20}", prefix) else []
        if not rows:
            raise NotFound(f"no result has the id {prefix[:40]!r}; `gemmtune list` shows the ids")
        if len(rows) > 1:
            raise Refused(f"several results have an id that starts with {prefix!r}; give more of it", "id")
        return rows[0]


def _within(brief: str, needed_bytes: int, workspace_bytes: int | None) -> str | None:
    # The column holds the Lt winner's workspace only, so a result with a `best` has to be parsed.
    if workspace_bytes is None or (needed_bytes <= workspace_bytes and _HAS_BEST not in brief):
        return brief
    result = parse_if_understood(Result, brief)
    smaller = result and result.within(workspace_bytes)
    return None if smaller is None else smaller.model_dump_json()
