"""Who is there to do the work."""

from sqlalchemy import Connection, select

from gemmtune.cache import limits
from gemmtune.cache.connection import Read, Sql
from gemmtune.cache.dialects import now_us, upsert
from gemmtune.cache.schema import problems, targets, tasks, workers
from gemmtune.cache.targets import lock_target, parse_target, task_is_held, worker_is_live
from gemmtune.model import Worker, WorkerStatus
from gemmtune.model.compatibility import parse
from gemmtune.model.providers import DeviceProviders
from gemmtune.units import from_us

# A silent worker stays in the list for this long, so that its loss is noticed.
KEPT_S = 86_400


class Workers:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def register(self, worker: Worker) -> None:
        """Make the worker and its target known, or note that it is still there."""
        row = {
            "target_id": worker.target.id,
            "host": worker.host,
            "device": worker.device,
            "seen_at_us": now_us(),
            "providers": worker.providers and worker.providers.model_dump_json(),
        }
        # Every claim comes through here, so a known worker must not wait for the target's lock.
        known = (workers.c.id == worker.id) & (workers.c.target_id == worker.target.id)
        with self._sql.write() as connection:
            if not connection.execute(workers.update().where(known).values(row)).rowcount:
                lock_target(connection, worker.target)
                insert = upsert(connection, workers).values(id=worker.id, **row)
                connection.execute(insert.on_conflict_do_update(index_elements=[workers.c.id], set_=row))
                _forget_silent(connection)

    def leave(self, worker_id: str) -> None:
        with self._sql.write() as connection:
            connection.execute(workers.delete().where(workers.c.id == worker_id))

    def all(self) -> list[WorkerStatus]:
        held = select(tasks.c.worker_id, problems.c.key).join_from(tasks, problems).where(task_is_held)
        # A key is its version and the problem's text.
        working_on = {row.worker_id: row.key.partition(" ")[2] for row in self._sql.read(held)}
        query = select(workers, targets.c.body, worker_is_live.label("live")).join_from(workers, targets)
        return [
            WorkerStatus(
                id=row.id,
                host=row.host,
                device=row.device,
                target=parse_target(row.body),
                providers=row.providers and parse(DeviceProviders, row.providers),
                live=row.live,
                seen_at=from_us(row.seen_at_us),
                working_on=working_on.get(row.id),
            )
            for row in self._sql.read(query.order_by(*workers.c["host", "device", "id"]))
        ]

    def forget_silent(self) -> None:
        silent = workers.c.seen_at_us < now_us(-KEPT_S)
        if self._sql.read(select(workers.c.id).where(silent).limit(1)):
            with self._sql.write() as connection:
                _forget_silent(connection)


def live_providers(read: Read, target_id: str) -> list[DeviceProviders]:
    """What the target's live workers have. Workers that are alike count once."""
    query = select(workers.c.providers).where(workers.c.target_id == target_id, worker_is_live).distinct()
    return [parse(DeviceProviders, row.providers or "{}") for row in read(query)]


def _forget_silent(connection: Connection) -> None:
    limits.forget_silent(connection, workers.c.seen_at_us, kept_s=KEPT_S, most=limits.MAX_WORKERS)
