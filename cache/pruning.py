"""Removing a target, a label or old history, after showing what would go.

It works through a target in short transactions, so that workers can renew their leases meanwhile. One that
is interrupted can be asked for again.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Executable, exists, false, func, select, true, tuple_

from gemmtune.cache import task_planning
from gemmtune.cache.connection import Sql
from gemmtune.cache.dialects import chunks, now_us, unindexed
from gemmtune.cache.history import update_current
from gemmtune.cache.labels import labelled
from gemmtune.cache.problems import is_on, is_unused, is_withdrawn
from gemmtune.cache.schema import clients, job_items, jobs, labels, problems, results, targets, workers
from gemmtune.cache.targets import Targets, lock_target
from gemmtune.errors import NotFound, Refused
from gemmtune.model import TargetSummary
from gemmtune.model.pruning import Pruned, PrunedTarget, PruneRequest

_IS_SERVED = results.c.seq == func.coalesce(problems.c.result_seq, 0)
_IS_IN_OPEN_JOB = exists().where(
    job_items.c.problem_id == problems.c.id,
    jobs.c.id == job_items.c.job_id,
    unindexed(jobs.c.state) == "open",
)


@dataclass(frozen=True, slots=True)
class _Rule:
    """A request as conditions. A result goes if it is `covered`, and neither `withdrawn` nor `wanted`."""

    problems: ColumnElement[bool]
    covered: ColumnElement[bool]
    withdrawn: ColumnElement[bool]
    wanted: ColumnElement[bool]
    labels: ColumnElement[bool]  # the rows of that table which go
    whole_target: bool = False

    @property
    def goes(self) -> ColumnElement[bool]:
        return self.problems & self.covered & ~self.withdrawn & ~self.wanted


class Pruning:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def prune(self, request: PruneRequest) -> Pruned:
        rule = self._rule(request)
        known = Targets(self._sql)
        only = known.resolve(request.target) if request.target else None
        # Read first, so that a result which arrives from now on is neither shown nor removed.
        last_seq = self._sql.read(select(func.coalesce(func.max(results.c.seq), 0)))[0][0]
        digest = hashlib.sha256(request.model_dump_json(exclude={"confirmation"}).encode())
        shown = []
        for summary in sorted(known.summaries(), key=lambda each: each.target.id):
            if only in (None, summary.target):
                pruned, fingerprint = self._preview(summary, rule, last_seq)
                if pruned.losses() or pruned.remarks():
                    shown.append(pruned)
                    digest.update(fingerprint.encode())
        confirmation = digest.hexdigest()[:16]
        if request.confirmation is not None:
            if request.confirmation != confirmation:
                raise Refused(
                    "what would go is no longer what was shown, so nothing was removed; ask again",
                    "confirmation",
                )
            for each in shown:
                with suppress(NotFound):  # another prune has removed the target
                    self._remove(each.target.id, rule, last_seq)
        return Pruned(targets=tuple(shown), confirmation=confirmation, done=request.confirmation is not None)

    def _rule(self, request: PruneRequest) -> _Rule:
        # Withdrawn results stay, or importing an older backup would bring a rolled-back one into use again.
        if request.label:
            other = exists().where(labels.c.problem_id == problems.c.id, labels.c.name != request.label)
            # A job's problem keeps the label, so that it can be pruned once the job has ended.
            its_rows = (labels.c.name == request.label) & ~_IS_IN_OPEN_JOB
            [has_label] = labelled(self._sql, request.label)
            return _Rule(has_label, true(), is_withdrawn, other | _IS_IN_OPEN_JOB, labels=its_rows)
        if request.history_days is not None:
            replaced = _replaced_before(now_us(-request.history_days * 86_400))
            return _Rule(true(), replaced & ~_IS_SERVED, is_withdrawn, false(), labels=false())
        quarantined = results.c.standing == "quarantined"
        return _Rule(true(), true(), quarantined, false(), labels=true(), whole_target=True)

    def _preview(self, summary: TargetSummary, rule: _Rule, last_seq: int) -> tuple[PrunedTarget, str]:
        """Also returns text that is different for any other set of results, labels or jobs."""
        target_id = summary.target.id
        on_target = is_on(target_id) & rule.problems
        query = select(
            func.count().filter(rule.goes, _IS_SERVED),
            func.count().filter(rule.goes, ~_IS_SERVED),
            func.count().filter(rule.withdrawn, ~rule.wanted),
            func.sum(results.c.seq).filter(rule.goes),
        ).join_from(problems, results, results.c.problem_id == problems.c.id)
        [(current, earlier, withdrawn, seq_sum)] = self._sql.read(
            query.where(on_target, rule.covered, unindexed(results.c.seq) <= last_seq)
        )
        names = select(labels.c.name).distinct().join_from(labels, problems).where(on_target, rule.labels)
        open_jobs = select(func.count()).where(jobs.c.target_id == target_id, jobs.c.state == "open")
        pruned = PrunedTarget(
            target=summary.target,
            current=current,
            earlier=earlier,
            labels=tuple(row.name for row in self._sql.read(names.order_by(labels.c.name))),
            open_jobs=self._count(open_jobs) if rule.whole_target else 0,
            kept_withdrawn=withdrawn,
            kept_wanted=self._count(select(func.count()).select_from(problems).where(on_target, rule.wanted)),
            live_workers=summary.live_workers,
            live_clients=summary.live_clients,
            is_removed=rule.whole_target and not withdrawn,
        )
        # Lookups keep making jobs for a target that is missed, and those must not keep it from being pruned.
        submitted = self._count(open_jobs.where(jobs.c.lookup.is_(None))) if rule.whole_target else 0
        return pruned, repr((target_id, current, earlier, seq_sum, pruned.labels, submitted))

    def _count(self, query: Executable) -> int:
        return int(self._sql.read(query)[0][0])

    def _remove(self, target_id: str, rule: _Rule, last_seq: int) -> None:
        if rule.whole_target:
            self._remove_jobs(target_id)
        covered = select(problems.c.id).where(is_on(target_id), rule.problems)
        for chunk in chunks(row.id for row in self._sql.read(covered)):
            with self._sql.write() as connection:
                lock_target(connection, target_id)
                _remove_of_problems(connection, target_id, chunk, rule, last_seq)
        if rule.whole_target:
            with self._sql.write() as connection:
                lock_target(connection, target_id)
                _remove_if_empty(connection, target_id)

    def _remove_jobs(self, target_id: str) -> None:
        for chunk in chunks(self._sql.read(select(jobs.c.id).where(jobs.c.target_id == target_id))):
            job_ids = [row.id for row in chunk]
            waiting = select(job_items.c.problem_id).where(task_planning.item_is_open)
            with self._sql.write() as connection:
                target = lock_target(connection, target_id)
                dropped = connection.scalars(waiting.where(job_items.c.job_id.in_(job_ids))).all()
                connection.execute(jobs.delete().where(jobs.c.id.in_(job_ids)))
                task_planning.plan(connection, target, dropped)


def _replaced_before(time_us: ColumnElement[int]) -> ColumnElement[bool]:
    """Counted from its replacement, so that a result that has just been replaced can be rolled back to."""
    later = results.alias("later")
    return (results.c.ranked_at_us <= time_us) & exists().where(
        later.c.problem_id == results.c.problem_id,
        later.c.standing == "active",
        later.c.ranked_at_us <= time_us,
        tuple_(*later.c["verified", "ranked_at_us"]) > tuple_(*results.c["verified", "ranked_at_us"]),
    )


def _remove_of_problems(
    connection: Connection, target_id: str, problem_ids: Sequence[int], rule: _Rule, last_seq: int
) -> None:
    """The rule is applied anew under the lock, as a label or a quarantine may have come since the preview."""
    going = select(results.c.seq, results.c.problem_id).join_from(results, problems)
    rows = connection.execute(
        going.where(problems.c.id.in_(problem_ids), rule.goes, unindexed(results.c.seq) <= last_seq)
    ).all()
    for chunk in chunks(row.seq for row in rows):
        connection.execute(results.delete().where(results.c.seq.in_(chunk)))
    update_current(connection, target_id, list({row.problem_id for row in rows}))
    place = labels.c["name", "problem_id"]
    unwanted = select(*place).join_from(labels, problems).where(problems.c.id.in_(problem_ids), rule.labels)
    unlabelled = connection.scalars(
        labels.delete().where(tuple_(*place).in_(unwanted.correlate(None))).returning(labels.c.problem_id)
    )
    connection.execute(problems.delete().where(problems.c.id.in_(set(unlabelled)), is_unused))


def _remove_if_empty(connection: Connection, target_id: str) -> None:
    """A target stays for its quarantines, and for a result or a job that came in the meantime."""
    for table in (workers, clients):
        connection.execute(table.delete().where(table.c.target_id == target_id))
    of_target = is_on(target_id)
    connection.execute(problems.delete().where(of_target, is_unused))
    in_use = exists().where(of_target) | exists().where(jobs.c.target_id == target_id)
    connection.execute(targets.delete().where(targets.c.id == target_id, ~in_use))
