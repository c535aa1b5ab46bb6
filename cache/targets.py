"""The targets that the database knows, and what it holds for each."""

from sqlalchemy import ColumnElement, Connection, case, exists, func, select

from gemmtune.cache import limits
from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import now_us, upsert
from gemmtune.cache.migrations import is_format_1
from gemmtune.cache.problems import called_flops, is_tuned
from gemmtune.cache.schema import clients, problems, targets, tasks, workers
from gemmtune.cache.totals import Totals
from gemmtune.errors import NotFound
from gemmtune.model import Target, TargetSummary
from gemmtune.model.clients import HEARTBEAT_S
from gemmtune.model.compatibility import parse
from gemmtune.model.flops_share import FlopsShare
from gemmtune.model.jobs import LEASE_S
from gemmtune.model.target import match_description, match_target
from gemmtune.model.value import INT64_MAX
from gemmtune.units import from_us

_REVISIONS = select(targets.c.id, targets.c.revision)

worker_is_live = workers.c.seen_at_us > now_us(-1.5 * LEASE_S)
client_is_live = ~clients.c.closed & (clients.c.seen_at_us > now_us(-3 * HEARTBEAT_S))
task_is_held = tasks.c.expires_at_us > now_us()


class Targets:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def add(self, target: Target) -> None:
        if not self._sql.read(select(targets.c.id).where(targets.c.id == target.id)):
            with self._sql.write() as connection:
                _insert(connection, target)

    def all(self) -> list[Target]:
        return [
            parse_target(row.body) for row in self._sql.read(select(targets.c.body).order_by(targets.c.id))
        ]

    def resolve(self, name: str | None = None) -> Target:
        known = self.all()
        if not name:  # any miss makes its target known, and a stray machine must not make this ambiguous
            in_use = self._in_use()
            known = [each for each in known if each.id in in_use] or known
        return match_target(known, name)

    def described(self, description: Target) -> Target:
        """The one target that is like `description` in all but its build's digest."""
        alike = [each for each in self.all() if each.is_like(description)]
        bare = next((each for each in alike if not each.build_digest), None)
        # A description that was once taken for a whole target must not hide the real ones.
        if bare and bare.id not in self._in_use():
            alike = [each for each in alike if each != bare] or alike
        return bare if bare and bare in alike else match_description(alike, description)

    def revisions(self) -> dict[str, int]:
        """For each target, a number that grows whenever what is served for it changes."""
        return {row.id: row.revision for row in self._sql.read(_REVISIONS)}

    def revision(self, target_id: str) -> int | None:
        """None for an unknown target."""
        return next(
            (row.revision for row in self._sql.read(_REVISIONS.where(targets.c.id == target_id))), None
        )

    def summaries(self) -> list[TargetSummary]:
        of_target = select(func.count()).where(tasks.c.target_id == targets.c.id)
        live_clients = select(func.count()).where(clients.c.target_id == targets.c.id, client_is_live)
        untuned_flops = select(called_flops()).where(problems.c.target_id == targets.c.id, ~is_tuned)
        query = select(
            targets,
            untuned_flops.scalar_subquery().label("untuned_flops"),
            of_target.scalar_subquery().label("tasks"),
            of_target.where(task_is_held).scalar_subquery().label("running"),
            count_live_workers(targets.c.id).label("live_workers"),
            live_clients.scalar_subquery().label("live_clients"),
        )
        return [
            _summary(row) for row in self._sql.read(query.order_by(targets.c.results.desc(), targets.c.id))
        ]

    def _in_use(self) -> set[str]:
        """The ids of those with a result or a worker."""
        has_worker = exists().where(workers.c.target_id == targets.c.id)
        return {
            row.id for row in self._sql.read(select(targets.c.id).where((targets.c.results > 0) | has_worker))
        }


def parse_target(body: str) -> Target:
    return parse(Target, body)


def count_live_workers(target_id: ColumnElement[str]) -> ColumnElement[int]:
    return select(func.count()).where(workers.c.target_id == target_id, worker_is_live).scalar_subquery()


def _insert(connection: Connection, target: Target) -> None:
    row = {"id": target.id, "backend": target.backend, "body": target.model_dump_json()}
    insert = upsert(connection, targets).values(row).on_conflict_do_nothing()
    if connection.scalar(insert.returning(targets.c.id)):
        limits.require_room(limits.count_rows(connection, targets), limits.MAX_TARGETS, "targets")


def lock_target(connection: Connection, target: Target | str) -> Target:
    """Wait for the target's other writers, and keep them waiting until this transaction ends.

    A prune may remove a target at any moment until it is locked, so adding it beforehand is not enough.
    Pass the whole Target, and it is added here if it is missing. An id that is missing raises NotFound.
    """
    target_id = target if isinstance(target, str) else target.id
    while not (locked := lock_if_known(connection, target_id)):
        if isinstance(target, str):
            raise NotFound(f"no target has the id {target_id[:40]!r}; start a worker on it first")
        _insert(connection, target)
    return locked


def lock_if_known(connection: Connection, target_id: str) -> Target | None:
    """As `lock_target`, for a writer that has nothing to do once the target is pruned."""
    query = select(targets.c.body).where(targets.c.id == target_id).with_for_update(key_share=True)
    body = connection.scalar(query)
    return None if body is None else parse_target(body)


def count_lookups(connection: Connection, target_id: str, *, hits: int = 0, misses: int = 0) -> None:
    """Add to the target's counts, and note that it is in use."""
    values = {"hits": _plus(targets.c.hits, hits), "misses": _plus(targets.c.misses, misses)}
    if not is_format_1(connection):
        values["used_at_us"] = now_us()
    connection.execute(targets.update().where(targets.c.id == target_id).values(values))


def _plus(counter: ColumnElement[int], more: int) -> ColumnElement[int]:
    more = min(more, INT64_MAX)
    return case((counter < INT64_MAX - more, counter + more), else_=INT64_MAX)


def _summary(row: Row) -> TargetSummary:
    totals = Totals(*(getattr(row, name) for name in Totals._fields))
    return TargetSummary(
        target=parse_target(row.body),
        results=totals.results,
        faster=totals.faster,
        mean_speedup=totals.mean_speedup,
        weighted_speedup=totals.weighted_speedup,
        coverage=FlopsShare(covered_flops=totals.tuned_flops, other_flops=row.untuned_flops),
        hits=row.hits,
        misses=row.misses,
        queued=row.tasks - row.running,
        running=row.running,
        live_workers=row.live_workers,
        live_clients=row.live_clients,
        used_at=row.used_at_us and from_us(row.used_at_us),
    )
