"""The targets that the database knows, and what it holds for each."""

from sqlalchemy import ColumnElement, Connection, case, func, select

from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import now_us, upsert
from gemmtune.cache.schema import targets, tasks, workers
from gemmtune.cache.totals import Totals
from gemmtune.errors import NotFound
from gemmtune.model import Target, TargetSummary
from gemmtune.model.compatibility import parse
from gemmtune.model.jobs import LEASE_S
from gemmtune.model.target import match_target

_REVISIONS = select(targets.c.id, targets.c.revision)

worker_is_live = workers.c.seen_at_us > now_us(-1.5 * LEASE_S)
task_is_held = tasks.c.expires_at_us > now_us()


class Targets:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def add(self, target: Target) -> None:
        if not self._sql.read(select(targets.c.id).where(targets.c.id == target.id)):
            with self._sql.write() as connection:
                insert_target(connection, target)

    def all(self) -> list[Target]:
        return [
            parse_target(row.body) for row in self._sql.read(select(targets.c.body).order_by(targets.c.id))
        ]

    def resolve(self, name: str | None = None) -> Target:
        return match_target(self.all(), name)

    def revisions(self) -> dict[str, int]:
        """For each target, a number that grows whenever what is served for it changes."""
        return {row.id: row.revision for row in self._sql.read(_REVISIONS)}

    def summaries(self) -> list[TargetSummary]:
        of_target = select(func.count()).where(tasks.c.target_id == targets.c.id)
        query = select(
            targets,
            of_target.scalar_subquery().label("tasks"),
            of_target.where(task_is_held).scalar_subquery().label("running"),
            count_live_workers(targets.c.id).label("live_workers"),
        )
        return [
            _summary(row) for row in self._sql.read(query.order_by(targets.c.results.desc(), targets.c.id))
        ]


def parse_target(body: str) -> Target:
    return parse(Target, body)


def count_live_workers(target_id: ColumnElement[str]) -> ColumnElement[int]:
    return select(func.count()).where(workers.c.target_id == target_id, worker_is_live).scalar_subquery()


def insert_target(connection: Connection, target: Target) -> None:
    row = {"id": target.id, "backend": target.backend, "body": target.model_dump_json()}
    connection.execute(upsert(connection, targets).values(row).on_conflict_do_nothing())


def lock_target(connection: Connection, target_id: str) -> Target:
    """Wait for the target's other writers, and keep them waiting until this transaction ends."""
    query = select(targets.c.body).where(targets.c.id == target_id).with_for_update(key_share=True)
    body = connection.scalar(query)
    if body is None:
        raise NotFound(f"no target has the id {target_id[:40]!r}; start a worker on it first")
    return parse_target(body)


def advance_revision(connection: Connection, target_id: str) -> None:
    # A revision is at least the time now. A restored database then never repeats one that a client has seen.
    following = case((targets.c.revision < now_us(), now_us()), else_=targets.c.revision + 1)
    connection.execute(targets.update().where(targets.c.id == target_id).values(revision=following))


def _summary(row: Row) -> TargetSummary:
    totals = Totals(*(getattr(row, name) for name in Totals._fields))
    return TargetSummary(
        target=parse_target(row.body),
        results=totals.results,
        faster=totals.faster,
        mean_speedup=totals.mean_speedup,
        weighted_speedup=totals.weighted_speedup,
        hits=row.hits,
        misses=row.misses,
        queued=row.tasks - row.running,
        running=row.running,
        live_workers=row.live_workers,
    )
