"""Answering a request to solve: look up, queue what is missing, and wait for it if asked."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from starlette.concurrency import run_in_threadpool

from gemmtune.model import Job, Miss, Problem, Result, Target
from gemmtune.model.neighbours import borrow
from gemmtune.model.wire import Answer, SolveOptions
from gemmtune.service.access import Identity
from gemmtune.service.errors import HttpError
from gemmtune.service.state import ServiceState

_EMPTY = Answer(status="empty", detail="nothing is multiplied, so there is nothing to tune or to run")


@dataclass(slots=True)
class Question:
    """One problem of a request, and what has been found for it so far."""

    problem: Problem
    key: str
    calls: int = 1
    result_json: str | None = None
    job: Job | None = None
    miss: Miss | None = None
    borrowed: Result | None = None

    def answer_json(self) -> str:
        if self.result_json:  # passed on as stored: parsing it would cost more than finding it
            return f'{{"status":"hit","result":{self.result_json}}}'
        return self.answer().model_dump_json()

    def answer(self) -> Answer:
        """What to say when there is no result."""
        if self.borrowed:
            detail = f"borrowed from n={self.borrowed.borrowed_from_n}; confirm it at this size before use"
            return Answer(status="neighbour", result=self.borrowed, job=self.job, detail=detail)
        if self.miss:
            return Answer(status="miss", reason=self.miss.reason, detail=self.miss.detail)
        if self.job:
            return Answer(status="queued", job=self.job, detail=_outlook(self.job))
        return _EMPTY


class Solver:
    """Serves one request."""

    def __init__(
        self, replica: ServiceState, target: Target, options: SolveOptions, caller: Identity
    ) -> None:
        self._replica = replica
        self._database = replica.database
        self._target = target
        self._options = options
        self._caller = caller

    async def solve(self, questions: Sequence[Question], hung_up: Callable[[], Awaitable[object]]) -> None:
        missed = await self._replica.read(partial(self._look_up, questions))
        if missed and self._options.tune and not self._caller.may("submit"):
            raise HttpError(
                403,
                f"there is no result yet, and the token {self._caller.name!r} may not queue work; "
                'send "tune": false, or use a token with the role submit',
                field="tune",
            )
        usage = self._replica.usage
        usage.count_hits(self._target.id, [(each.key, each.calls) for each in questions if each.result_json])
        if not missed:
            return
        try:
            await run_in_threadpool(self._follow_up, missed)
        finally:
            usage.count_misses(self._target.id, [(each.problem, each.calls) for each in missed])
        pending = [each for each in missed if each.job and not each.borrowed]
        if pending and self._options.wait_s:
            await self._replica.waiters.wait(_job_ids(pending), self._options.wait_s, hung_up)
            await run_in_threadpool(self._collect, pending)

    def _look_up(self, questions: Sequence[Question]) -> list[Question]:
        """Fill in the results, and return the questions that need one and have none."""
        found = self._database.results.lookup_json(
            self._target.id,
            [each.key for each in questions],
            workspace_bytes=self._options.workspace_bytes,
            allow_unverified=self._replica.settings.allow_unverified,
        )
        for each, result_json in zip(questions, found, strict=True):
            each.result_json = result_json
        return [each for each in questions if not each.result_json and not each.problem.is_empty]

    def _follow_up(self, missed: Sequence[Question]) -> None:
        self._explain(self._queue(missed) if self._options.tune else missed)
        if self._options.neighbour:
            self._borrow([each for each in missed if not each.result_json])

    def _queue(self, missed: Sequence[Question]) -> list[Question]:
        """Return those that tuning again would not help."""
        self._replica.register_target(self._target)
        outcomes = self._database.jobs.request(
            self._target.id,
            [each.problem for each in missed],
            self._replica.settings.tuning,
            created_by=self._caller.name,
        )
        self._replica.on_queued()
        for each, outcome in zip(missed, outcomes, strict=True):
            each.job = outcome if isinstance(outcome, Job) else None
            each.miss = outcome if isinstance(outcome, Miss) else None
        # These have a result: either it arrived just now, or it does not suit this request.
        return self._look_up([each for each in missed if not (each.job or each.miss)])

    def _explain(self, missed: Sequence[Question]) -> None:
        for each, miss in zip(missed, self._why_missed(missed), strict=True):
            each.miss = miss

    def _why_missed(self, missed: Sequence[Question]) -> list[Miss]:
        problems = [each.problem for each in missed]
        return self._database.results.explain_misses(
            self._target.id, problems, workspace_bytes=self._options.workspace_bytes
        )

    def _borrow(self, missed: Sequence[Question]) -> None:
        for each, miss in zip(missed, self._why_missed(missed), strict=True):
            # Not after a quarantine, say, where a neighbour could lend the very kernel that was withdrawn.
            if miss.reason in ("untuned", "other_targets"):
                family = self._database.results.neighbours(
                    self._target.id, each.problem, allow_unverified=self._replica.settings.allow_unverified
                )
                each.borrowed = borrow(each.problem, family, self._options.workspace_bytes)

    def _collect(self, pending: Sequence[Question]) -> None:
        # Jobs first: a job that had ended by then has its result stored by the time of the lookup.
        jobs = {job.id: job for job in self._database.jobs.get_many(_job_ids(pending))}
        for each in pending:
            each.job = each.job and jobs[each.job.id]
        ended = [each for each in self._look_up(pending) if each.job and each.job.is_finished]
        for each, miss in zip(ended, self._why_missed(ended), strict=True):
            each.miss = _after(each.job, miss)


def _job_ids(questions: Sequence[Question]) -> list[str]:
    return list({each.job.id for each in questions if each.job})


def _outlook(job: Job) -> str:
    if job.live_workers:
        return f"being tuned; ask again, send wait_s, or watch /v1/jobs/{job.id}"
    return (
        f"no live worker has the target {job.target}; "
        "the job waits until `gemmtune worker --server URL` runs on such a machine"
    )


def _after(job: Job | None, miss: Miss) -> Miss:
    if job and job.state == "cancelled":
        return Miss(reason=miss.reason, detail=f"{miss.detail}, and its job {job.id} was cancelled")
    return miss
