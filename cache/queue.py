"""Handing tasks to workers under leases. A lease's random name is the fence: only its holder can write."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, case, select

from gemmtune.cache import hints, task_planning
from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import now_us
from gemmtune.cache.history import append, eligible, parse_stored, read_histories, select_stored
from gemmtune.cache.problems import parse_problem
from gemmtune.cache.schema import problems, results, tasks, workers
from gemmtune.cache.targets import lock_target, task_is_held
from gemmtune.cache.workers import Workers
from gemmtune.errors import LeaseLost, Refused
from gemmtune.model import Assignment, Result, Settings, StoredResult, Target, Worker
from gemmtune.model.jobs import LEASE_S, MAX_ATTEMPTS
from gemmtune.model.stored import result_id
from gemmtune.model.value import INT64_MAX

# How long lookups leave alone a problem whose failures may pass, such as running out of memory.
RETRY_AFTER_S = 3600

_ABANDONED = "its worker stopped answering"
_LOST = "this work was cancelled or given to another worker; claim another"


class Queue:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def claim(self, worker: Worker, *, lease_s: float = LEASE_S) -> Assignment | None:
        """The most urgent problem for the worker's target that nobody holds; also a sign of life."""
        Workers(self._sql).register(worker)
        self.fail_abandoned()
        lease = secrets.token_hex(16)
        most_urgent = (
            select(tasks.c.seq)
            .where(tasks.c.target_id == worker.target.id, ~task_is_held, tasks.c.attempts < MAX_ATTEMPTS)
            .order_by(tasks.c.priority.desc(), tasks.c.misses.desc(), tasks.c.seq)
            .limit(1)
            .with_for_update(skip_locked=True)
        )
        claiming = (
            tasks.update()
            .where(tasks.c.seq == most_urgent.correlate(None).scalar_subquery())
            .values(
                lease=lease,
                worker_id=worker.id,
                expires_at_us=now_us(lease_s),
                attempts=tasks.c.attempts + 1,
                error=case((tasks.c.lease.is_(None), tasks.c.error), else_=_ABANDONED),
            )
            .returning(*tasks.c["problem_id", "settings", "attempts"])
        )
        with self._sql.write() as connection:
            if (task := connection.execute(claiming).first()) is None:
                return None
            body = connection.execute(select(problems.c.body).where(problems.c.id == task.problem_id))
            problem = parse_problem(body.scalar_one())
        return Assignment(
            lease=lease,
            lease_s=lease_s,
            attempt=task.attempts,
            problem=problem,
            target=worker.target.id,
            settings=task_planning.parse_settings(task.settings),
            **dict(hints.gather(self._sql, worker.target, problem)),
        )

    def renew(self, lease: str, *, lease_s: float = LEASE_S) -> None:
        """Keep the lease. One that ran out, say in an outage, is good until somebody takes it over."""
        renewing = tasks.update().where(tasks.c.lease == lease).values(expires_at_us=now_us(lease_s))
        with self._sql.write() as connection:
            worker_id = connection.scalar(renewing.returning(tasks.c.worker_id))
            if worker_id is None:
                raise LeaseLost(_LOST)
            connection.execute(workers.update().where(workers.c.id == worker_id).values(seen_at_us=now_us()))

    def finish(self, lease: str, result: Result) -> StoredResult:
        """Store the result and end the lease, both or neither."""
        try:
            with self._holding(lease) as (connection, target, task):
                if (result.target.id, result.problem.key) != (target.id, task.key):
                    raise Refused(
                        f"this lease is for {task.key} on {target.id}, and the result is not", "result"
                    )
                _, stored = append(connection, result)
                if flaw := _flaw(connection, task, stored):
                    _give_up(connection, target, task, flaw, permanent=True)
                else:
                    _end(connection, target, task, state="done", result_id=stored.id)
                return stored
        except LeaseLost:
            # A worker that never saw the reply delivers again.
            delivered = self._sql.read(select_stored(evidence=True).where(results.c.id == result_id(result)))
            if not delivered:
                raise
            return parse_stored(delivered[0])

    def fail(self, lease: str, reason: str, *, permanent: bool) -> None:
        """End the lease. The problem is tried again unless that is hopeless or has been done too often."""
        with self._holding(lease) as (connection, target, task):
            if permanent or task.attempts >= MAX_ATTEMPTS:
                _give_up(connection, target, task, reason, permanent=permanent)
            else:
                _hand_back(connection, target, task, error=reason)

    def release(self, lease: str) -> None:
        """Hand the problem back unfinished, at no cost to its attempts."""
        with self._holding(lease) as (connection, target, task):
            _hand_back(connection, target, task, attempts=task.attempts - 1)

    def fail_abandoned(self) -> None:
        """Fail the problems whose last allowed worker went silent. Others are simply claimed again."""
        expired = tasks.c.expires_at_us.between(1, now_us())
        for row in self._sql.read(select(tasks.c.lease).where(expired, tasks.c.attempts >= MAX_ATTEMPTS)):
            try:
                self.fail(row.lease, _ABANDONED, permanent=False)
            except LeaseLost:
                continue  # another replica was first

    @contextmanager
    def _holding(self, lease: str) -> Iterator[tuple[Connection, Target, Row]]:
        """A transaction in which the lease cannot be taken over or cancelled."""
        query = select(tasks, problems.c.key).join_from(tasks, problems).where(tasks.c.lease == lease)
        with self._sql.write() as connection:
            if task := connection.execute(query).first():
                target = lock_target(connection, task.target_id)
                task = connection.execute(query.with_for_update(of=tasks)).first()
            if task is None:
                raise LeaseLost(_LOST)
            yield connection, target, task


def _flaw(connection: Connection, task: Row, stored: StoredResult) -> str | None:
    """Why this result would leave lookups missing, and so queueing its problem for ever."""
    if task_planning.parse_settings(task.settings).verify and not stored.verified:
        return "the worker did not check its winner"
    history = read_histories(connection, [task.problem_id])[task.problem_id]
    if stored.id not in (row.id for row in eligible(history)):
        return "the winner is a solution that is in quarantine"
    return None


def _hand_back(connection: Connection, target: Target, task: Row, **changes: object) -> None:
    waiting = tasks.update().values(lease=None, worker_id=None, expires_at_us=0, **changes)
    connection.execute(waiting.where(tasks.c.seq == task.seq))
    task_planning.plan(connection, target, [task.problem_id])


def _end(connection: Connection, target: Target, task: Row, **outcome: object) -> None:
    """Close the items that asked for no more than this run gave; the others get a run of their own."""
    items = task_planning.open_items(connection, [task.problem_id])
    answered = task_planning.covered_by(task_planning.parse_settings(task.settings), items, target)
    task_planning.close_items(connection, answered, attempts=task.attempts, **outcome)
    _hand_back(connection, target, task, attempts=0, error=None)


def _give_up(connection: Connection, target: Target, task: Row, reason: str, *, permanent: bool) -> None:
    reason = reason if permanent else f"{reason} (after {task.attempts} attempts)"
    _end(connection, target, task, state="failed", error=reason)
    # A failure within a small workspace says nothing about what a lookup asks for.
    if task_planning.parse_settings(task.settings).workspace_on(target) >= Settings().workspace_on(target):
        memory = {"failure": reason, "retry_at_us": INT64_MAX if permanent else now_us(RETRY_AFTER_S)}
        connection.execute(problems.update().where(problems.c.id == task.problem_id).values(memory))
