"""The parts of `Api` that get problems tuned: demand, jobs, the queue and its workers."""

from collections.abc import Iterable, Sequence
from typing import Any

from more_itertools import chunked

from gemmtune.client.api_routes import CompatibleRoutes, fetch_features, one_each, plain_result
from gemmtune.client.connection import Connection, Denied, segment
from gemmtune.errors import Refused
from gemmtune.model import (
    Assignment,
    Demand,
    Job,
    JobItem,
    JobState,
    Miss,
    Page,
    Problem,
    Result,
    Settings,
    StoredResult,
    Target,
    Wanted,
    Worker,
    WorkerStatus,
    wire,
)
from gemmtune.model.compatibility import is_understood
from gemmtune.model.features import NO_FEATURES
from gemmtune.model.providers import holds_providers, require_only_lt
from gemmtune.model.wire import MAX_BATCH, MAX_JOB_PROBLEMS, Answer, Items


class Demands(CompatibleRoutes):
    def record(self, target_id: str, demands: Iterable[Demand]) -> None:
        for chunk in chunked(demands, MAX_BATCH):
            self._http.send("POST", "/v1/demand", wire.DemandRequest.of(chunk, target=target_id))

    def report_misses(self, target: Target, problems: Sequence[Problem]) -> list[Miss]:
        demands = [Demand(problem=problem) for problem in _understood(self._http, problems)]
        try:
            answers = solve(self._http, target, demands)
        except Denied:  # a token that may only read can still have its misses counted
            answers = solve(self._http, target, demands, tune=False)
        return [Miss(reason=each.reason, detail=each.detail or "") for each in answers if each.reason]

    def most_wanted(self, limit: int = 20) -> list[Wanted]:
        return self._http.get(Items[Wanted], "/v1/demand", limit=limit).items


class Jobs(CompatibleRoutes):
    def submit(
        self,
        target_id: str,
        demands: Sequence[Demand],
        settings: Settings | None = None,
        *,
        priority: int = 0,
        force: bool = False,
        quick_sweeps: bool = False,
        label: str | None = None,
    ) -> Job:
        self._check_label(label)
        if len(demands) > MAX_JOB_PROBLEMS:
            raise Refused(
                f"a job takes {MAX_JOB_PROBLEMS:,} problems at most; split the workload", "problems"
            )
        if settings and settings.providers is not None and not holds_providers(fetch_features(self._http)):
            require_only_lt(settings, self._http.url)
            settings = settings.with_providers(None)
        request = wire.JobRequest.of(
            list(demands),
            target=target_id,
            settings=settings,
            priority=priority,
            force=force,
            quick_sweeps=quick_sweeps and "JobRequest.quick_sweeps" in fetch_features(self._http),
            label=label,
        )
        return self._http.post(Job, "/v1/jobs", request)

    def get(self, job_id: str) -> Job:
        return self._http.get(Job, f"/v1/jobs/{segment(job_id)}")

    def items(self, job_id: str) -> list[JobItem]:
        return self._http.get(Items[JobItem], f"/v1/jobs/{segment(job_id)}/items").items

    def cancel(self, job_id: str) -> Job:
        return self._http.parse(Job, self._http.send("DELETE", f"/v1/jobs/{segment(job_id)}").content)

    def page(
        self,
        *,
        state: JobState | None = None,
        target_id: str | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> Page[Job]:
        return self._http.get(
            Page[Job], "/v1/jobs", state=state, target=target_id, cursor=cursor, limit=limit
        )


class Queue(CompatibleRoutes):
    """The service decides how long a lease lasts, and says so in the assignment."""

    def claim(self, worker: Worker) -> Assignment | None:
        content = self._post_worker("/v1/leases", worker)
        return self._http.parse(Assignment, content) if content else None

    def renew(self, lease: str) -> None:
        self._http.send("POST", f"/v1/leases/{segment(lease)}/renew")

    def finish(self, lease: str, result: Result) -> StoredResult:
        return self._http.post(
            StoredResult, f"/v1/leases/{segment(lease)}/finish", self._sendable(plain_result(result))
        )

    def fail(self, lease: str, reason: str, *, permanent: bool) -> None:
        failure = wire.Failure(reason=reason, permanent=permanent)
        self._http.send("POST", f"/v1/leases/{segment(lease)}/fail", failure)

    def release(self, lease: str) -> None:
        self._http.send("DELETE", f"/v1/leases/{segment(lease)}")


class Workers(CompatibleRoutes):
    def register(self, worker: Worker) -> None:
        self._post_worker("/v1/workers", worker)

    def leave(self, worker_id: str) -> None:
        self._http.send("DELETE", f"/v1/workers/{segment(worker_id)}")

    def all(self) -> list[WorkerStatus]:
        return self._http.get(Items[WorkerStatus], "/v1/workers").items


def solve(
    http: Connection, target: Target | str | None, demands: Iterable[Demand], **options: Any
) -> list[Answer]:
    answers = []
    for chunk in chunked(demands, MAX_BATCH):
        request = wire.BatchRequest.of(chunk, target=target, **options)
        found = http.post(wire.Answers, "/v1/solve/batch", request, request.wait_s).answers
        answers += one_each(http, found, chunk)
    return answers


def _understood(http: Connection, problems: Sequence[Problem]) -> Sequence[Problem]:
    """An older service would refuse a whole batch for one problem of a kind that it does not know."""
    if all(is_understood(problem, NO_FEATURES) for problem in problems):
        return problems
    known = fetch_features(http)
    return [problem for problem in problems if is_understood(problem, known)]
