"""Forgetting finished jobs: after a month, or sooner if there are very many."""

from sqlalchemy import func, select

from gemmtune.cache.connection import Sql
from gemmtune.cache.dialects import now_us
from gemmtune.cache.schema import job_items, jobs
from gemmtune.errors import QueueFull

KEPT_S = 30 * 86_400
# Whoever waits for a job must still find it when it has ended.
_ALWAYS_KEPT_S = 60
# Jobs and their items together, for each problem that the queue may hold. Open jobs take at most 20.
_ROWS_A_TASK = 30
_JOBS_AT_ONCE = 1000
_ROWS = select(
    select(func.count()).select_from(jobs).scalar_subquery()
    + select(func.count()).select_from(job_items).scalar_subquery()
)
_ITEMS = select(func.count()).where(job_items.c.job_id == jobs.c.id).scalar_subquery().label("size")


def forget_old(sql: Sql, max_queued: int) -> int:
    """Returns by how many rows the jobs are still over their limit."""
    excess: int = sql.read(_ROWS)[0][0] - _ROWS_A_TASK * max_queued
    while True:
        ended = jobs.c.finished_at_us < now_us(-_ALWAYS_KEPT_S if excess > 0 else -KEPT_S)
        query = select(jobs.c.id, _ITEMS, (jobs.c.finished_at_us < now_us(-KEPT_S)).label("expired"))
        going = []
        for job in sql.read(query.where(ended).order_by(jobs.c.finished_at_us).limit(_JOBS_AT_ONCE)):
            if job.expired or excess > 0:
                going.append(job.id)
                excess -= 1 + job.size
        if not going:
            return max(excess, 0)
        with sql.write() as connection:
            connection.execute(jobs.delete().where(jobs.c.id.in_(going)))


def make_room(sql: Sql, max_queued: int) -> None:
    """A job whose problems are all cached adds nothing to the queue, so it needs this limit."""
    if forget_old(sql, max_queued):
        raise QueueFull(
            f"the jobs of the last {_ALWAYS_KEPT_S} s have filled the {_ROWS_A_TASK * max_queued:,} rows "
            "that are kept for jobs; try again in a minute"
        )
