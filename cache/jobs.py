"""Requests to tune. Jobs that want the same problem share its one task (see task_planning.py)."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, select

from gemmtune.cache import failures, job_history, labels, misses, task_planning
from gemmtune.cache.connection import Row, Sql, reading
from gemmtune.cache.demand import counted_rows, raise_calls, tunable_demands
from gemmtune.cache.dialects import chunks, now_us
from gemmtune.cache.job_queries import job_state, parse_jobs, read_items, select_jobs
from gemmtune.cache.limits import count_rows
from gemmtune.cache.pagination import check_limit, decode_cursor, encode_cursor
from gemmtune.cache.problems import check_untuned_room, ensure_problems
from gemmtune.cache.schema import job_items, jobs, results, tasks
from gemmtune.cache.targets import lock_target
from gemmtune.cache.task_planning import JobSettings
from gemmtune.cache.workers import live_providers
from gemmtune.errors import NotFound, QueueFull, Refused
from gemmtune.model import Demand, Job, JobItem, JobState, Miss, Page, Problem, Result, Settings, Target
from gemmtune.model.compatibility import parse_each
from gemmtune.model.jobs import JobOrigin
from gemmtune.model.providers import check_provider_names
from gemmtune.model.schedule import Effort, Schedule, is_cached
from gemmtune.model.stored import result_id

# A job for problems that are queued already adds items but no tasks, so items need a limit too.
_ITEMS_A_TASK = 10
_USUAL = Settings()


class Jobs:
    def __init__(self, sql: Sql, max_queued: int) -> None:
        self._sql = sql
        self._max_queued = max_queued

    def submit(
        self,
        target: Target | str,
        demands: Iterable[Demand],
        settings: Settings | None = None,
        *,
        priority: int = 0,
        force: bool = False,
        quick_sweeps: bool = False,
        label: str | None = None,
        created_by: str = "",
        source: str = "",
        remarks: Sequence[str] = (),
        submission: str | None = None,
    ) -> Job:
        """A `submission` that is repeated, as by a double click, gets the job that it made the first time."""
        if abs(priority) > 1000:
            raise Refused("the priority must be between -1000 and 1000", "priority")
        effort = Effort(settings or _USUAL, force=force, quick_sweeps=quick_sweeps)
        check_provider_names(effort.settings)
        merged = tunable_demands(demands)
        title = str(next(iter(merged.values())).problem) if len(merged) == 1 else f"{len(merged)} problems"
        origin = JobOrigin(label=label, source=source, remarks=tuple(remarks))
        job_history.make_room(self._sql, self._max_queued)
        with self._sql.write() as connection:
            target = lock_target(connection, target)
            if submission and (repeated := connection.execute(_of_submission(submission)).first()):
                return parse_jobs(reading(connection), [repeated])[0]
            counts = counted_rows(connection, target.id, merged)
            raise_calls(connection, target.id, counts)
            check_untuned_room(connection)
            rows = [row for row, _ in counts]
            if origin.label:
                labels.attach(connection, origin.label, [row.id for row in rows])
            stored = _current_results(connection, rows)
            current = [stored.get(row.key) for row in rows]
            devices = live_providers(reading(connection), target.id)
            schedule = Schedule([*merged.values()], current, effort, devices)
            cached = {
                result.problem.key: result_id(stored[result.problem.key]) for _, result in schedule.cached
            }
            quick = {
                each.problem.key for each, planned in schedule.plan_ahead() if planned != effort.settings
            }
            # The sizes with the full budget go first, so that several workers find them tuned in time.
            rows.sort(key=lambda row: row.key in quick)
            planned = JobSettings(
                **dict(effort.settings), quick_from=len(rows) - len(quick) if quick else None
            )
            job = _job_row(target.id, title, planned, created_by, priority=priority, force=force)
            job |= {"origin": origin.model_dump_json(), "submission": submission}
            items = [
                _item_row(job["id"], row.id, place, cached.get(row.key)) for place, row in enumerate(rows)
            ]
            self._enqueue(connection, target, [job], items)
            task_planning.close_finished_jobs(connection, [job["id"]])
            return _locked_jobs(connection, [job["id"]])[job["id"]]

    def request(
        self,
        target: Target | str,
        problems: Sequence[Problem],
        settings: Settings = _USUAL,
        *,
        created_by: str = "",
    ) -> list[Job | Miss | None]:
        """For each problem that a lookup missed, the job that all equal lookups share.

        A Miss says why it is not queued. None means that it has a result by now.
        """
        target_id = target if isinstance(target, str) else target.id
        scope = target_id + settings.model_dump_json()
        keys = [problem.key for problem in problems]
        wanted = {key: problem for key, problem in zip(keys, problems, strict=True) if not problem.is_empty}
        lookups = {key: hashlib.sha256(f"{scope}{key}".encode()).hexdigest()[:32] for key in wanted}
        # Clients repeat a request until it is answered, so repeats must need no write lock.
        answers = self._known_answers(target_id, lookups, settings)
        if new := {key: problem for key, problem in wanted.items() if key not in answers}:
            answers.update(self._open_lookups(target, new, lookups, settings, created_by))
        return [answers.get(key) if key in wanted else misses.EMPTY for key in keys]

    def get(self, job_id: str) -> Job:
        if found := self.get_many([job_id]):
            return found[0]
        raise NotFound(
            f"no job has the id {job_id[:40]!r}; "
            f"finished jobs are kept for up to {job_history.KEPT_S // 86_400} days"
        )

    def get_many(self, job_ids: Iterable[str]) -> list[Job]:
        """Those that exist, in no particular order."""
        return parse_jobs(self._sql.read, self._read(jobs.c.id, job_ids))

    def finished(self, job_ids: Iterable[str]) -> list[str]:
        """Which of these jobs have ended or been pruned; cheap enough to poll."""
        ended = []
        for chunk in chunks(job_ids):
            states = self._sql.read(select(jobs.c.id, jobs.c.state).where(jobs.c.id.in_(chunk)))
            still_open = {row.id for row in states if row.state == "open"}
            ended += [job_id for job_id in chunk if job_id not in still_open]
        return ended

    def items(self, job_id: str) -> list[JobItem]:
        return list(read_items(self._sql, self.get(job_id).id))

    def page(
        self,
        *,
        state: JobState | None = None,
        target_id: str | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> Page[Job]:
        """Newest first."""
        check_limit(limit)
        query = select_jobs.order_by(jobs.c.seq.desc()).limit(limit + 1)
        if state in ("queued", "running"):
            query = query.where(jobs.c.state == "open", job_state == state)
        elif state:
            query = query.where(jobs.c.state == state)
        if target_id:
            query = query.where(jobs.c.target_id == target_id)
        if cursor:
            query = query.where(jobs.c.seq < decode_cursor(cursor, "jobs", [int])[0])
        rows = self._sql.read(query)
        following = encode_cursor("jobs", [rows[limit - 1].seq]) if len(rows) > limit else None
        return Page[Job](items=tuple(parse_jobs(self._sql.read, rows[:limit])), next=following)

    def cancel(self, job_id: str) -> Job:
        target_id = self.get(job_id).target
        ending = jobs.update().where(jobs.c.id == job_id, jobs.c.state == "open")
        dropping = job_items.update().where(job_items.c.job_id == job_id, task_planning.item_is_open)
        with self._sql.write() as connection:
            target = lock_target(connection, target_id)
            connection.execute(ending.values(state="cancelled", lookup=None, finished_at_us=now_us()))
            dropped = connection.scalars(dropping.values(state="cancelled").returning(job_items.c.problem_id))
            task_planning.plan(connection, target, dropped.all())
        return self.get(job_id)

    def forget_old(self) -> None:
        job_history.forget_old(self._sql, self._max_queued)

    def _read(self, column: ColumnElement[str], values: Iterable[str]) -> list[Row]:
        return [
            row for chunk in chunks(values) for row in self._sql.read(select_jobs.where(column.in_(chunk)))
        ]

    def _known_answers(
        self, target_id: str, lookups: dict[str, str], settings: Settings
    ) -> dict[str, Job | Miss]:
        rows = self._read(jobs.c.lookup, lookups.values())
        shared = {row.lookup: job for row, job in zip(rows, parse_jobs(self._sql.read, rows), strict=True)}
        answers: dict[str, Job | Miss] = {
            key: shared[each] for key, each in lookups.items() if each in shared
        }
        failed = failures.recall(self._sql, target_id, lookups.keys() - answers.keys(), settings)
        return answers | {key: misses.untunable(reason) for key, reason in failed.items()}

    def _open_lookups(
        self,
        target: Target | str,
        new: dict[str, Problem],
        lookups: dict[str, str],
        settings: Settings,
        created_by: str,
    ) -> dict[str, Job]:
        """Each problem's job, by key; none for a problem that has been tuned meanwhile."""
        job_ids, job_rows, item_rows = {}, [], []
        # Only a job that somebody submits tunes a problem again for the sake of a provider.
        enough = settings.with_providers(None)
        with self._sql.write() as connection:
            target = lock_target(connection, target)
            states = ensure_problems(connection, target.id, new.items())
            stored = _current_results(connection, states.values())
            shared = {  # another replica may have been first
                row.lookup: row.id
                for chunk in chunks(lookups[key] for key in new)
                for row in connection.execute(
                    select(jobs.c.lookup, jobs.c.id).where(jobs.c.lookup.in_(chunk))
                )
            }
            for key, problem in new.items():
                if lookups[key] in shared:
                    job_ids[key] = shared[lookups[key]]
                elif key not in stored or not is_cached(stored[key], enough):
                    job = _job_row(target.id, str(problem), settings, created_by, lookup=lookups[key])
                    job_ids[key] = job["id"]
                    job_rows.append(job)
                    item_rows.append(_item_row(job["id"], states[key].id, 0, None))
            if job_rows:
                self._enqueue(connection, target, job_rows, item_rows)
            opened = _locked_jobs(connection, job_ids.values())
        return {key: opened[job_id] for key, job_id in job_ids.items()}

    def _enqueue(
        self,
        connection: Connection,
        target: Target,
        job_rows: list[dict[str, Any]],
        items: list[dict[str, Any]],
    ) -> None:
        connection.execute(jobs.insert().values(created_at_us=now_us()), job_rows)
        if items:
            connection.execute(job_items.insert(), items)
        if problem_ids := [item["problem_id"] for item in items if item["state"] == "open"]:
            task_planning.plan(connection, target, problem_ids)
            self._check_room(connection)

    def _check_room(self, connection: Connection) -> None:
        queued = count_rows(connection, tasks)
        sharing = count_rows(connection, job_items, task_planning.item_is_open)
        if queued > self._max_queued or sharing > _ITEMS_A_TASK * self._max_queued:
            raise QueueFull(
                f"the queue has no room for this: it holds at most {self._max_queued} problems. "
                "Wait, cancel jobs, or start more workers"
            )


def _of_submission(submission: str) -> Select[Any]:
    return select_jobs.where(jobs.c.submission == submission)


def _locked_jobs(connection: Connection, job_ids: Iterable[str]) -> dict[str, Job]:
    """By id. Read them before the target's lock is let go, since a prune may remove them right after."""
    queries = (select_jobs.where(jobs.c.id.in_(chunk)) for chunk in chunks(job_ids))
    rows = [row for query in queries for row in connection.execute(query)]
    return {job.id: job for job in parse_jobs(reading(connection), rows)}


def _current_results(connection: Connection, rows: Iterable[Row]) -> dict[str, Result]:
    """By key, for those of these problems that have one."""
    bodies = (
        body
        for chunk in chunks(row.result_seq for row in rows if row.result_seq)
        for body in connection.scalars(select(results.c.brief).where(results.c.seq.in_(chunk)))
    )
    return {result.problem.key: result for result in parse_each(Result, bodies)[0]}


def _job_row(
    target_id: str, title: str, settings: Settings, created_by: str, **more: object
) -> dict[str, Any]:
    return {
        "id": secrets.token_hex(8),
        "target_id": target_id,
        "state": "open",
        "title": title,
        "priority": 0,
        "settings": settings.model_dump_json(),
        "force": False,
        "created_by": created_by,
        **more,
    }


def _item_row(job_id: str, problem_id: int, position: int, cached_id: str | None) -> dict[str, Any]:
    return {
        "job_id": job_id,
        "problem_id": problem_id,
        "position": position,
        "state": "cached" if cached_id else "open",
        "result_id": cached_id,
    }
