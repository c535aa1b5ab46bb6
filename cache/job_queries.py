"""Reading jobs. Their progress is counted from their items and tasks, so it cannot drift from the truth."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from sqlalchemy import ColumnElement, Select, case, exists, func, select

from gemmtune.cache.connection import Read, Row, Sql
from gemmtune.cache.schema import job_items, jobs, problems, tasks
from gemmtune.cache.targets import count_live_workers, task_is_held
from gemmtune.cache.task_planning import item_is_open, parse_settings, task_waits_for_triton
from gemmtune.cache.workers import live_providers
from gemmtune.model import Job, JobItem, Problem, Settings
from gemmtune.model.compatibility import parse, parse_if_understood
from gemmtune.model.jobs import JobOrigin
from gemmtune.model.providers import DeviceProviders
from gemmtune.model.solution import TRITON
from gemmtune.units import counted, from_us

_of_job = job_items.c.job_id == jobs.c.id
_has_task = exists().where(tasks.c.problem_id == job_items.c.problem_id)
_item_is_running = item_is_open & _has_task.where(task_is_held)
_has_begun = exists().where(_of_job, job_items.c.state.in_(["done", "failed"]) | _item_is_running)
_item_state = case(
    (task_is_held, "running"),
    (item_is_open, "queued"),
    (job_items.c.state == "cached", "done"),
    else_=job_items.c.state,
)
_ITEM_ORDER = ("failed", "running", "done", "queued", "cancelled")

job_state = case((jobs.c.state != "open", jobs.c.state), (_has_begun, "running"), else_="queued")


def _count_items(*conditions: ColumnElement[bool]) -> ColumnElement[int]:
    return select(func.count()).select_from(job_items).where(_of_job, *conditions).scalar_subquery()


_first_error = select(job_items.c.error).where(_of_job, job_items.c.state == "failed")

select_jobs: Select[Any] = select(jobs).add_columns(
    job_state.label("shown_state"),
    _count_items().label("total"),
    _count_items(_item_is_running).label("running"),
    _count_items(item_is_open, _has_task.where(task_waits_for_triton)).label("waiting_for_triton"),
    *(
        _count_items(job_items.c.state == state).label(state)
        for state in ("open", "cached", "done", "failed")
    ),
    _first_error.order_by(job_items.c.position).limit(1).scalar_subquery().label("error"),
    count_live_workers(jobs.c.target_id).label("live_workers"),
)


def parse_jobs(read: Read, rows: Sequence[Row]) -> list[Job]:
    """From rows of `select_jobs`. Workers are read only for an open job that needs a provider."""
    devices_of = cache(partial(live_providers, read))

    def blocked(row: Row) -> str | None:
        settings = parse_settings(row.settings)
        if 0 < row.open == row.waiting_for_triton:
            why = _why_blocked(settings.with_providers((TRITON,)), devices_of(row.target_id))
            return why and f"the library has no kernel for {counted(row.open, 'problem')}, and {why}"
        may_be_blocked = row.state == "open" and settings.named_beyond()
        return _why_blocked(settings, devices_of(row.target_id)) if may_be_blocked else None

    return [_parse_job(row, blocked(row)) for row in rows]


def _why_blocked(settings: Settings, devices: Sequence[DeviceProviders]) -> str | None:
    reasons = {device.why_lacking(settings) for device in devices}
    if not reasons or None in reasons:
        return None
    return f"no live worker can do it{'; on one,' if len(reasons) > 1 else ':'} {min(filter(None, reasons))}"


def _parse_job(row: Row, blocked: str | None) -> Job:
    return Job(
        **dict(parse(JobOrigin, row.origin)) if row.origin else {},
        id=row.id,
        state=row.shown_state,
        target=row.target_id,
        title=row.title,
        priority=row.priority,
        settings=parse_settings(row.settings),
        force=row.force,
        total=row.total,
        queued=row.open - row.running,
        running=row.running,
        done=row.done + row.cached,
        cached=row.cached,
        failed=row.failed,
        error=row.error,
        live_workers=row.live_workers,
        blocked=blocked,
        created_by=row.created_by,
        created_at=from_us(row.created_at_us),
        finished_at=None if row.finished_at_us is None else from_us(row.finished_at_us),
    )


def read_items(sql: Sql, job_id: str) -> Sequence[JobItem]:
    return _parse_items(sql.read(_select_items(job_id).order_by(job_items.c.position)))


def read_item_page(sql: Sql, job_id: str, *, offset: int, limit: int) -> Sequence[JobItem]:
    """The failed and the running ones come first."""
    urgency = case({state: place for place, state in enumerate(_ITEM_ORDER)}, value=_item_state)
    query = _select_items(job_id).order_by(urgency, job_items.c.position)
    return _parse_items(sql.read(query.offset(offset).limit(limit)))


def _select_items(job_id: str) -> Select[Any]:
    its_task = (tasks.c.problem_id == job_items.c.problem_id) & item_is_open
    query: Select[Any] = select(problems.c.body)
    query = query.add_columns(
        _item_state.label("state"),
        (job_items.c.state == "cached").label("cached"),
        func.coalesce(tasks.c.attempts, job_items.c.attempts).label("attempts"),
        func.coalesce(tasks.c.error, job_items.c.error).label("error"),
        job_items.c.result_id,
    ).select_from(job_items.join(problems).outerjoin(tasks, its_task))
    return query.where(job_items.c.job_id == job_id)


def _parse_items(rows: Sequence[Row]) -> Sequence[JobItem]:
    return [
        JobItem(
            problem=problem,
            state=row.state,
            cached=row.cached,
            attempts=row.attempts,
            error=row.error,
            result_id=row.result_id,
        )
        for row in rows
        if (problem := parse_if_understood(Problem, row.body))
    ]
