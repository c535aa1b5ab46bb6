"""Answering a request to solve: look up, queue what is missing, and wait for it if asked."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from starlette.concurrency import run_in_threadpool

from gemmtune.errors import DatabaseUnavailable, DatabaseUnusable
from gemmtune.model import Job, Miss, Problem, Result, Target
from gemmtune.model.features import Features
from gemmtune.model.neighbours import borrow
from gemmtune.model.providers import check_provider_names
from gemmtune.model.wire import Answer, SolveOptions
from gemmtune.service.access import Identity
from gemmtune.service.errors import HttpError
from gemmtune.service.state import ServiceState

_NOT_QUEUED = "it was not queued, since the service cannot write to its database; ask again later"
_EMPTY = Answer(status="empty", detail="nothing is multiplied, so there is nothing to tune or to run")


@dataclass(slots=True)
class Inquiry:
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
            return Answer(status="queued", job=self.job, detail=_describe_wait(self.job))
        return _EMPTY


class Solver:
    """Serves one request."""

    def __init__(
        self, service: ServiceState, target: Target, options: SolveOptions, caller: Identity, known: Features
    ) -> None:
        self._service = service
        self._database = service.database
        self._target = target
        self._options = options
        self._caller = caller
        self._known = known
        self._tuning = service.settings.tuning
        if options.providers is not None:
            self._tuning = self._tuning.with_providers(options.providers)
            check_provider_names(self._tuning)

    async def solve(self, inquiries: Sequence[Inquiry], hung_up: Callable[[], Awaitable[object]]) -> None:
        missed = await self._service.read(partial(self._look_up, inquiries))
        if missed and self._options.tune and not self._caller.may("submit"):
            raise HttpError(
                403,
                f"there is no result yet, and the token {self._caller.name!r} may not queue work; "
                'send "tune": false, or use a token with the role submit',
                field="tune",
            )
        usage = self._service.usage
        usage.count_hits(self._target.id, [(each.key, each.calls) for each in inquiries if each.result_json])
        if not missed:
            return
        try:
            await run_in_threadpool(self._handle_misses, missed)
        except (DatabaseUnavailable, DatabaseUnusable):
            # A full disk must not cost the caller its hits. With none, 503 tells it to ask again.
            if not any(each.result_json for each in inquiries):
                raise
            await run_in_threadpool(self._explain_unqueued, missed)
        finally:
            counted = [(each.problem, each.calls) for each in missed]
            usage.count_misses(self._target.id, counted, may_queue=self._caller.may("submit"))
        pending = [each for each in missed if each.job and not each.borrowed]
        if pending and self._options.wait_s:
            await self._service.waiters.wait(_job_ids(pending), self._options.wait_s, hung_up)
            await run_in_threadpool(self._look_up_again, pending)

    def _look_up(self, inquiries: Sequence[Inquiry]) -> list[Inquiry]:
        """Fill in the results, and return the inquiries that need one and have none."""
        found = self._database.results.lookup_json(
            self._target.id,
            [each.key for each in inquiries],
            known=self._known,
            workspace_bytes=self._options.workspace_bytes,
            allow_unverified=self._service.settings.allow_unverified,
        )
        for each, result_json in zip(inquiries, found, strict=True):
            each.result_json = result_json
        return [each for each in inquiries if not each.result_json and not each.problem.is_empty]

    def _handle_misses(self, missed: Sequence[Inquiry]) -> None:
        self._explain(self._queue(missed) if self._options.tune else missed)
        if self._options.neighbour:
            self._borrow([each for each in missed if not each.result_json])

    def _queue(self, missed: Sequence[Inquiry]) -> list[Inquiry]:
        """Queue the problems, and return those that have a result already, though none for this request."""
        self._service.register_target(self._target)
        outcomes = self._database.jobs.request(
            self._target,
            [each.problem for each in missed],
            self._tuning,
            created_by=self._caller.name,
        )
        self._service.on_queued()
        for each, outcome in zip(missed, outcomes, strict=True):
            each.job = outcome if isinstance(outcome, Job) else None
            each.miss = outcome if isinstance(outcome, Miss) else None
        # These have a result: either it arrived just now, or it does not suit this request.
        return self._look_up([each for each in missed if not (each.job or each.miss)])

    def _explain(self, missed: Sequence[Inquiry]) -> None:
        for each, miss in zip(missed, self._why_missed(missed), strict=True):
            each.miss = miss

    def _explain_unqueued(self, missed: Sequence[Inquiry]) -> None:
        for each, miss in zip(missed, self._why_missed(missed), strict=True):
            each.job, each.miss = None, Miss(reason=miss.reason, detail=f"{miss.detail}; {_NOT_QUEUED}")

    def _why_missed(self, missed: Sequence[Inquiry]) -> list[Miss]:
        problems = [each.problem for each in missed]
        return self._database.results.explain_misses(
            self._target.id, problems, workspace_bytes=self._options.workspace_bytes
        )

    def _borrow(self, missed: Sequence[Inquiry]) -> None:
        for each, miss in zip(missed, self._why_missed(missed), strict=True):
            # Only for a problem with no result of its own: a neighbour's winner may be a withdrawn kernel.
            if miss.reason in ("untuned", "other_targets"):
                family = self._database.results.neighbours(
                    self._target.id, each.problem, allow_unverified=self._service.settings.allow_unverified
                )
                each.borrowed = borrow(each.problem, family, self._options.workspace_bytes)

    def _look_up_again(self, pending: Sequence[Inquiry]) -> None:
        # Read the jobs before the results. A job that has ended then has its result stored already.
        jobs = {job.id: job for job in self._database.jobs.get_many(_job_ids(pending))}
        for each in pending:
            each.job = each.job and jobs.get(each.job.id)  # None if it has been pruned
        ended = [each for each in self._look_up(pending) if not each.job or each.job.is_finished]
        for each, miss in zip(ended, self._why_missed(ended), strict=True):
            each.miss = _noting_cancellation(each.job, miss)


def _job_ids(inquiries: Sequence[Inquiry]) -> list[str]:
    return list({each.job.id for each in inquiries if each.job})


def _describe_wait(job: Job) -> str:
    if job.blocked:
        return f"the job waits, as {job.blocked}"
    if job.live_workers:
        return f"being tuned; ask again, send wait_s, or watch /v1/jobs/{job.id}"
    return (
        f"no live worker has the target {job.target}; "
        "the job waits until `gemmtune worker --server URL` runs on such a machine"
    )


def _noting_cancellation(job: Job | None, miss: Miss) -> Miss:
    if job and job.state == "cancelled":
        return Miss(reason=miss.reason, detail=f"{miss.detail}, and its job {job.id} was cancelled")
    return miss
