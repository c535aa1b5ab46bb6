"""Handing tasks to workers under leases. Ending a task takes its lease's random name."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Connection, case, exists, func, select

from gemmtune.cache import failures, hints, task_planning
from gemmtune.cache.connection import Row, Sql
from gemmtune.cache.dialects import now_us
from gemmtune.cache.history import append, parse_stored, read_histories, select_stored
from gemmtune.cache.schema import job_items, jobs, problems, results, tasks, workers
from gemmtune.cache.targets import lock_if_known, task_is_held
from gemmtune.cache.workers import Workers
from gemmtune.errors import LeaseLost, NotUnderstood, Refused
from gemmtune.model import Assignment, Problem, ProviderBuild, Result, Settings, StoredResult, Target, Worker
from gemmtune.model.compatibility import parse
from gemmtune.model.features import FEATURES, Features, as_json_text, of_class
from gemmtune.model.history import eligible
from gemmtune.model.jobs import LEASE_S
from gemmtune.model.retry import MAX_ATTEMPTS, WAITS_FOR_TRITON, final_reason, is_worth_retrying
from gemmtune.model.solution import LT, PROVIDER_NAMES, TRITON
from gemmtune.model.stored import result_id
from gemmtune.model.value import INT64_MAX

# How long lookups leave alone a problem whose failures may pass, such as running out of memory.
RETRY_AFTER_S = 3600

_ABANDONED = "its worker stopped answering"
_LOST = "this work was cancelled or given to another worker; claim another"


class _NotForThisWorker(Exception):
    """As for a problem that a newer release queued. Raising it undoes the claim, so no attempt is used up."""


class Queue:
    """A QueueStore."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def claim(
        self, worker: Worker, *, lease_s: float = LEASE_S, features: Features = FEATURES
    ) -> Assignment | None:
        """Only a problem that a worker with these features understands, and has the named providers for."""
        Workers(self._sql).register(worker)
        self.fail_abandoned()
        # A worker that does not know this setting has only `lt`, and gets no work that names another.
        unknown = FEATURES - features - {"Settings.providers"}
        suitable = [tasks.c.target_id == worker.target.id, *_free_of(unknown), _is_wanted_from(worker)]
        if all(build.name != TRITON for build in _builds_of(worker)):
            suitable.append(~task_planning.task_waits_for_triton)
        while True:
            try:
                return self._claim(worker, lease_s, suitable)
            except _NotForThisWorker as passed_over:
                suitable.append(tasks.c.problem_id != passed_over.args[0])

    def _claim(
        self, worker: Worker, lease_s: float, suitable: Sequence[ColumnElement[bool]]
    ) -> Assignment | None:
        lease = secrets.token_hex(16)
        most_urgent = (
            select(tasks.c.seq)
            .where(*suitable, ~task_is_held, tasks.c.attempts < MAX_ATTEMPTS)
            .order_by(tasks.c.priority.desc(), tasks.c.misses.desc(), tasks.c.seq)
            .limit(1)
            .with_for_update(skip_locked=True)
        )
        earlier_error = func.nullif(tasks.c.error, task_planning.OUTDATED)
        claiming = (
            tasks.update()
            .where(tasks.c.seq == most_urgent.correlate(None).scalar_subquery())
            .values(
                lease=lease,
                worker_id=worker.id,
                expires_at_us=now_us(lease_s),
                attempts=tasks.c.attempts + 1,
                error=case((tasks.c.lease.is_(None), earlier_error), else_=_ABANDONED),
            )
            .returning(*tasks.c["problem_id", "settings", "attempts"])
        )
        with self._sql.write() as connection:
            if (task := connection.execute(claiming).first()) is None:
                return None
            body = connection.execute(select(problems.c.body).where(problems.c.id == task.problem_id))
            try:
                problem = parse(Problem, body.scalar_one())
            except NotUnderstood:
                raise _NotForThisWorker(task.problem_id) from None
            settings = _fit_to_worker(connection, task, worker)
        return Assignment(
            lease=lease,
            lease_s=lease_s,
            attempt=task.attempts,
            problem=problem,
            target=worker.target.id,
            settings=settings,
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
        try:
            with self._holding(lease) as (connection, target, task):
                if (result.target.id, result.problem.key) != (target.id, task.key):
                    raise Refused(
                        f"this lease is for {task.key} on {target.id}, and the result is not", "result"
                    )
                _, stored = append(connection, result)
                if why := _why_unusable(connection, task, stored):
                    _fail(connection, target, task, why, permanent=True)
                else:
                    _succeed(connection, target, task, stored)
                return stored
        except LeaseLost:
            # A worker that never saw the reply delivers again.
            delivered = self._sql.read(select_stored(evidence=True).where(results.c.id == result_id(result)))
            if not delivered:
                raise
            return parse_stored(delivered[0])

    def fail(self, lease: str, reason: str, *, permanent: bool) -> None:
        with self._holding(lease) as (connection, target, task):
            _fail(connection, target, task, reason, permanent=permanent)

    def release(self, lease: str) -> None:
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
            task = connection.execute(query).first()
            target = lock_if_known(connection, task.target_id) if task else None
            if not (target and (task := connection.execute(query.with_for_update(of=tasks)).first())):
                raise LeaseLost(_LOST)
            yield connection, target, task


def _free_of(features: Features) -> Iterator[ColumnElement[bool]]:
    """Conditions on a task: the JSON of its problem and of its settings uses none of these features."""
    its_problem = exists().where(problems.c.id == tasks.c.problem_id)
    for feature in of_class(Problem, features):
        yield ~its_problem.where(problems.c.body.contains(as_json_text(feature), autoescape=True))
    for feature in of_class(Settings, features):
        yield ~tasks.c.settings.contains(as_json_text(feature), autoescape=True)


def _builds_of(worker: Worker) -> Sequence[ProviderBuild]:
    return worker.providers.builds if worker.providers else ()


def _is_wanted_from(worker: Worker) -> ColumnElement[bool]:
    """A condition on a task: one of its jobs names no provider that the worker lacks."""
    lacking = set(PROVIDER_NAMES) - {LT, *(build.name for build in _builds_of(worker))}
    # The usual task names no provider, and that is seen without a join.
    names_none = ~tasks.c.settings.contains(as_json_text("Settings.providers"))
    return names_none | exists().where(
        job_items.c.problem_id == tasks.c.problem_id,
        task_planning.item_is_open,
        jobs.c.id == job_items.c.job_id,
        *(~jobs.c.settings.contains(f'"{name}"') for name in sorted(lacking)),
    )


def _fit_to_worker(connection: Connection, task: Row, worker: Worker) -> Settings:
    """Plan a claimed task for only the jobs whose providers this worker has.

    A job that waits for a provider then holds up no other job, and no lookup, that shares its problem.
    """
    items = task_planning.open_items(connection, [task.problem_id])
    if not (possible := task_planning.possible_with(_builds_of(worker), items)):
        raise _NotForThisWorker(task.problem_id)
    settings = task_planning.parse_settings(task.settings)
    if len(possible) < len(items) or settings.named_beyond(_builds_of(worker)):
        settings = task_planning.enough_for(worker.target, possible)
        its_task = tasks.c.problem_id == task.problem_id
        connection.execute(tasks.update().where(its_task).values(settings=settings.model_dump_json()))
    return settings


def _why_unusable(connection: Connection, task: Row, stored: StoredResult) -> str | None:
    """Why lookups would not serve this result. If its task counted as done, they would queue it for ever."""
    settings = task_planning.parse_settings(task.settings)
    if settings.verify and not stored.verified:
        return "the worker did not check its winner"
    if left_out := settings.named_beyond(stored.providers):
        return f"the worker did not race the provider {left_out[0]}"
    history = read_histories(connection, [task.problem_id])[task.problem_id]
    if stored.id not in (each.row.id for each in eligible(history)):
        return "the winner is a solution that is in quarantine"
    return None


def _hand_back(connection: Connection, target: Target, task: Row, **changes: object) -> None:
    waiting = tasks.update().values(lease=None, worker_id=None, expires_at_us=0, **changes)
    connection.execute(waiting.where(tasks.c.seq == task.seq))
    task_planning.plan(connection, target, [task.problem_id])


def _succeed(connection: Connection, target: Target, task: Row, stored: StoredResult) -> None:
    """Close the items that asked for no more than this run gave; the others get a run of their own."""
    items = task_planning.open_items(connection, [task.problem_id])
    items = task_planning.possible_with(stored.providers, items)
    answered = task_planning.covered_by(task_planning.parse_settings(task.settings), items, target)
    task_planning.close_items(connection, answered, attempts=task.attempts, state="done", result_id=stored.id)
    _hand_back(connection, target, task, attempts=0, error=None)


def _fail(connection: Connection, target: Target, task: Row, reason: str, *, permanent: bool) -> None:
    if task.error == task_planning.OUTDATED:
        # The worker may have chosen the kernel that is now barred, or failed because of it, so this attempt
        # does not count. The next claim removes the mark: each quarantine gives only one more run.
        _hand_back(connection, target, task, attempts=task.attempts - 1)
    elif reason.startswith(WAITS_FOR_TRITON):
        _hand_back(connection, target, task, attempts=task.attempts - 1, error=reason)
    elif is_worth_retrying(task.attempts, permanent=permanent):
        _hand_back(connection, target, task, error=reason)
    else:
        _give_up(connection, target, task, reason, permanent=permanent)


def _give_up(connection: Connection, target: Target, task: Row, reason: str, *, permanent: bool) -> None:
    """Fail only the items that asked for this run's settings, since those may be the cause."""
    reason = final_reason(reason, task.attempts, permanent=permanent)
    settings = task_planning.parse_settings(task.settings)
    items = task_planning.open_items(connection, [task.problem_id])
    task_planning.run_alone(connection, task_planning.covered_by(settings, items, target), reason)
    failed = task_planning.asking_for(settings, items, target)
    task_planning.close_items(connection, failed, attempts=task.attempts, state="failed", error=reason)
    _hand_back(connection, target, task, attempts=0, error=None)
    # A problem has room for one failure, so it is kept for settings that lookups are likely to have.
    if any(item.lookup for item in failed) or task_planning.are_same(settings, Settings(), target):
        retry_at_us = INT64_MAX if permanent else now_us(RETRY_AFTER_S)
        failures.remember(connection, target, task.problem_id, settings, reason, retry_at_us)
