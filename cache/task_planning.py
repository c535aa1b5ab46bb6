"""Keeping the shared tasks in step with the job items that want them. All of it needs the target's lock."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from sqlalchemy import Connection, bindparam, case, exists, func, literal_column, select

from gemmtune.cache.connection import Row, reading
from gemmtune.cache.dialects import chunks, now_us, upsert
from gemmtune.cache.migrations import is_format_1
from gemmtune.cache.schema import job_items, jobs, problems, tasks
from gemmtune.cache.workers import live_providers
from gemmtune.model import ProviderBuild, Settings, StoredResult, Target
from gemmtune.model.compatibility import parse
from gemmtune.model.retry import WAITS_FOR_TRITON
from gemmtune.model.schedule import is_cached, sweep_settings
from gemmtune.model.value import optional

# Written as a literal, not a parameter: the database uses a partial index only if it can see the value.
item_is_open = job_items.c.state == literal_column("'open'")
# A task has this as its error from a quarantine during its run until its next claim.
OUTDATED = "a result was quarantined after its worker began"
task_waits_for_triton = func.coalesce(tasks.c.error, "").startswith(WAITS_FOR_TRITON)


class JobSettings(Settings):
    """What `jobs.settings` holds.

    Format 1 has no column for an item's budget. So the items of a quick sweep are numbered last, and the job
    records where they begin.
    """

    quick_from: int | None = optional(None, "The position of the first item with a sweep's budget.")


@lru_cache(maxsize=256)
def parse_settings(body: str) -> Settings:
    return parse(Settings, body)


@lru_cache(maxsize=256)
def _quick_from(body: str) -> int | None:
    return parse(JobSettings, body).quick_from


def _wanted_by(item: Row) -> Settings:
    settings, quick_from = parse_settings(item.settings), _quick_from(item.settings)
    return settings if quick_from is None or item.position < quick_from else sweep_settings(settings)


def open_items(connection: Connection, problem_ids: Sequence[int]) -> Sequence[Row]:
    query = (
        select(
            *job_items.c["job_id", "problem_id", "position", "error"],
            *jobs.c["seq", "priority", "settings", "force", "lookup"],
            problems.c.misses,
        )
        .select_from(job_items.join(jobs).join(problems))
        .where(job_items.c.problem_id.in_(problem_ids), item_is_open)
    )
    return connection.execute(query).all()


def covered_by(settings: Settings, items: Sequence[Row], target: Target) -> list[Row]:
    return [item for item in items if settings.covers(_wanted_by(item), target)]


def possible_with(builds: Sequence[ProviderBuild], items: Sequence[Row]) -> list[Row]:
    """The items that name no provider beyond these."""
    return [item for item in items if not _wanted_by(item).named_beyond(builds)]


def asking_for(settings: Settings, items: Sequence[Row], target: Target) -> list[Row]:
    """The items that want these very settings, and no less."""
    return [item for item in items if are_same(settings, _wanted_by(item), target)]


def are_same(one: Settings, other: Settings, target: Target) -> bool:
    return one.covers(other, target) and other.covers(one, target)


def run_alone(connection: Connection, items: Sequence[Row], error: str) -> None:
    """After a shared run has failed: these items stay open, and each gets a run with its own settings."""
    _update_items(connection, items, error=error)


def plan(connection: Connection, target: Target, problem_ids: Sequence[int]) -> None:
    """Give each problem the one task that satisfies all its open items, or none if it has none.

    A running task keeps its settings. Items that want more stay open when it ends, and are planned again.
    """
    insert = upsert(connection, tasks)
    statement = insert.on_conflict_do_update(
        index_elements=[tasks.c.problem_id],
        set_={
            "priority": insert.excluded.priority,
            "settings": case((tasks.c.lease.is_(None), insert.excluded.settings), else_=tasks.c.settings),
        },
    )
    for chunk in chunks(problem_ids):
        wanting = defaultdict(list)
        for item in open_items(connection, chunk):
            wanting[item.problem_id].append(item)
        if unwanted := [problem_id for problem_id in chunk if problem_id not in wanting]:
            connection.execute(tasks.delete().where(tasks.c.problem_id.in_(unwanted)))
        if wanting:
            rows = [_task(target, wanting[problem_id]) for problem_id in chunk if problem_id in wanting]
            connection.execute(statement, rows)


def note_quarantine(connection: Connection, problem_ids: Sequence[int]) -> None:
    """Mark the running tasks of these problems, whose workers were not told of the quarantine."""
    # Waiting tasks are updated too, though to no effect: that waits for a claim that has not committed yet.
    error = case((tasks.c.lease.is_(None), tasks.c.error), else_=OUTDATED)
    for chunk in chunks(problem_ids):
        connection.execute(tasks.update().where(tasks.c.problem_id.in_(chunk)).values(error=error))


def close_items(connection: Connection, items: Sequence[Row], **outcome: object) -> None:
    """End these items, and the jobs for which they were the last."""
    _update_items(connection, items, **{"error": None, **outcome})
    close_finished_jobs(connection, [item.job_id for item in items])


def close_finished_jobs(connection: Connection, job_ids: Sequence[str]) -> None:
    has_item = exists().where(job_items.c.job_id == jobs.c.id)
    ending = jobs.update().where(~has_item.where(item_is_open))
    state = case((has_item.where(job_items.c.state == "failed"), "failed"), else_="done")
    for chunk in chunks(job_ids):
        connection.execute(
            ending.where(jobs.c.id.in_(chunk)).values(state=state, lookup=None, finished_at_us=now_us())
        )


def satisfy_with_outside_result(
    connection: Connection, target: Target, problem_id: int, stored: StoredResult
) -> None:
    """Close the waiting items that a result from outside the queue, as from `gemmtune tune`, answers."""
    waiting = [item for item in open_items(connection, [problem_id]) if not item.force]
    devices = (
        live_providers(reading(connection), target.id) if waiting and not is_format_1(connection) else []
    )
    if satisfied := [item for item in waiting if is_cached(stored, _wanted_by(item), devices)]:
        close_items(connection, satisfied, state="cached", result_id=stored.id)
        plan(connection, target, [problem_id])


def _update_items(connection: Connection, items: Sequence[Row], **values: object) -> None:
    one_item = (job_items.c.job_id == bindparam("job")) & (job_items.c.problem_id == bindparam("problem"))
    if items:
        connection.execute(
            job_items.update().where(one_item),
            [{"job": item.job_id, "problem": item.problem_id, **values} for item in items],
        )


def enough_for(target: Target, items: Sequence[Row]) -> Settings:
    """The settings of the next run for these items of one problem."""
    # An open item has an error only through `run_alone`. The oldest of those goes first.
    alone = sorted((item for item in items if item.error is not None), key=lambda item: item.seq)
    wanted = [_wanted_by(item) for item in alone[:1] or items]
    named = {name for each in wanted for name in each.providers or ()}
    return Settings(
        budget_s=max(each.budget_s for each in wanted),
        exhaustive=any(each.exhaustive for each in wanted),
        workspace_bytes=max(wanted, key=lambda each: each.workspace_on(target)).workspace_bytes,
        verify=any(each.verify for each in wanted),
        providers=None if any(each.providers is None for each in wanted) else tuple(named),
    )


def _task(target: Target, items: Sequence[Row]) -> dict[str, object]:
    return {
        "problem_id": items[0].problem_id,
        "target_id": target.id,
        "priority": max(item.priority for item in items),
        "misses": items[0].misses,
        "settings": enough_for(target, items).model_dump_json(),
    }
