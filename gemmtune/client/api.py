"""The service as a Store, over HTTP."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from typing import Any, Self

from more_itertools import chunked

from gemmtune.client import api_housekeeping as housekeeping
from gemmtune.client.api_snapshots import fetch_changes, fetch_whole
from gemmtune.client.connection import Connection, Denied, Routes, segment
from gemmtune.errors import NotFound, Refused
from gemmtune.model import (
    Assignment,
    Demand,
    Guess,
    Guidance,
    Job,
    JobItem,
    JobState,
    Miss,
    Page,
    Problem,
    Result,
    ResultFilter,
    Settings,
    StoredResult,
    Target,
    TargetSummary,
    Value,
    Wanted,
    Worker,
    WorkerStatus,
    wire,
)
from gemmtune.model.compatibility import Model, is_understood, restrict_value
from gemmtune.model.features import NO_FEATURES, Features, may_use_unknown, parse_features
from gemmtune.model.listing import MAX_PAGE, Item
from gemmtune.model.providers import holds_providers, require_only_lt
from gemmtune.model.snapshot import Snapshot
from gemmtune.model.wire import MAX_BATCH, MAX_JOB_PROBLEMS, Answer, Items
from gemmtune.units import counted

# Results carry their evidence, so fewer of them fit a request.
_RESULTS_A_REQUEST = 200


class Api:
    """Raises the database's errors, and `ServiceUnavailable` and `Denied`. Safe to share between threads."""

    def __init__(
        self, url: str, token: str | None = None, *, timeout_s: float = 60.0, max_lag_s: float | None = None
    ) -> None:
        """An answer has `timeout_s` to begin. It may then fall `max_lag_s` behind 16 KiB a second.

        `max_lag_s` defaults to `timeout_s`.
        """
        self.connection = Connection(url, token, timeout_s, max_lag_s)
        self.location = self.connection.url
        self.targets = _Targets(self.connection)
        self.results = _Results(self.connection)
        self.backup = _Backup(self.connection)
        self.guesses = _Guesses(self.connection)
        self.demand = _Demand(self.connection)
        self.jobs = _Jobs(self.connection)
        self.queue = _Queue(self.connection)
        self.workers = _Workers(self.connection)
        self.labels = housekeeping.Labels(self.connection)
        self.clients = housekeeping.Clients(self.connection)
        self.comparisons = housekeeping.Comparisons(self.connection)
        self.pruning = housekeeping.Pruning(self.connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    @property
    def features(self) -> Features:
        """Asked anew each time, since the service may have been upgraded."""
        return _features(self.connection)

    def ping(self) -> None:
        """Raise unless the service and its database answer."""
        self.connection.send("GET", "/readyz")

    def solve(self, target: Target | str | None, demands: Iterable[Demand], **options: Any) -> list[Answer]:
        """An answer for each demand, whose calls count as hits or misses. See `SolveOptions` for options."""
        return _solve(self.connection, target, demands, **options)

    def snapshot(
        self, target_id: str, *, etag: str | None = None, evidence: bool = False
    ) -> tuple[str, list[Result]] | None:
        """The ETag and all that is served for a target, or None if `etag` still stands for that."""
        return fetch_whole(self.connection, target_id, etag, evidence)

    def export(
        self,
        format_name: str,
        target: str | None = None,
        *,
        merge: bytes = b"",
        allow_unconfirmed: bool = False,
        **options: Any,
    ) -> str:
        """The text of a file for another tool, merged into the file `merge`. See `ExportQuery` for options.

        No GPU confirms its rows, so the formats without a fallback need `allow_unconfirmed`.
        """
        # It is left out when false, since an older service refuses a parameter that it does not know.
        params = {"target": target, "allow_unconfirmed": allow_unconfirmed or None, **options}
        path = f"/v1/exports/{segment(format_name)}"
        return self.connection.send("POST", path, content=merge, params=params).content.decode()


class _Routes(Routes):
    """Routes that release 0.1 has too, and to which it must be sent only what it knows."""

    def _sendable(self, body: Model) -> Model:
        """Without the parts that the service does not know, which an older one would refuse it for."""
        if may_use_unknown(body.model_dump_json(), NO_FEATURES):
            return restrict_value(body, _features(self._http))
        return body

    def _check_label(self, label: str | None) -> None:
        """Some routes of an older service would ignore the label, and answer with every result."""
        if label is not None and "StoredResult.labels" not in _features(self._http):
            raise Refused(f"the service at {self._http.url} is too old for labels; upgrade it first", "label")

    def _post_worker(self, path: str, worker: Worker) -> bytes:
        """An older service refuses a worker that lists its providers. Asking first would slow every claim."""
        try:
            return self._http.send("POST", path, worker).content
        except Refused:
            if worker.providers is None or holds_providers(_features(self._http)):
                raise
        return self._http.send("POST", path, worker.model_copy(update={"providers": None})).content

    def _whole(self, body: Model) -> Model:
        """For an import, which must lose nothing."""
        if self._sendable(body) is not body:
            raise Refused(f"the service at {self._http.url} is too old to hold all of this; upgrade it first")
        return body


class _Targets(_Routes):
    def add(self, target: Target) -> None:
        self._http.send("POST", "/v1/targets", target)

    def all(self) -> list[Target]:
        return self._http.get(Items[Target], "/v1/targets").items

    def resolve(self, id_or_prefix: str | None) -> Target:
        return self._http.get(Target, f"/v1/targets/{segment(id_or_prefix or 'default')}")

    def summaries(self) -> list[TargetSummary]:
        return self._http.get(Items[TargetSummary], "/v1/summaries").items


class _Results(_Routes):
    def add(self, result: Result) -> StoredResult:
        return self._http.post(StoredResult, "/v1/solutions", self._sendable(_plain(result)))

    def lookup(
        self,
        target_id: str,
        problems: Sequence[Problem],
        *,
        workspace_bytes: int | None = None,
        allow_unverified: bool = False,
    ) -> list[Result | None]:
        """Unlike `Api.solve`, this counts and queues nothing."""
        found = []
        for chunk in chunked(problems, MAX_BATCH):
            request = wire.LookupRequest(
                target=target_id,
                problems=chunk,
                workspace_bytes=workspace_bytes,
                allow_unverified=allow_unverified,
            )
            found += _one_each(
                self._http, self._http.post(Items[Result | None], "/v1/lookup", request).items, chunk
            )
        return found

    def snapshot(self, target_id: str, held: Snapshot | None = None, *, evidence: bool = False) -> Snapshot:
        """With unchecked results only if the service was started with --allow-unverified."""
        return fetch_changes(self._http, target_id, held or Snapshot(), evidence, self.withdrawn_on)

    def current(
        self, target_id: str, *, allow_unverified: bool = False, label: str | None = None
    ) -> Iterator[StoredResult]:
        self._check_label(label)
        path = f"/v1/targets/{segment(target_id)}/solutions"
        return self._http.lines(StoredResult, path, allow_unverified=allow_unverified, label=label)

    def page(
        self, where: ResultFilter | None = None, *, cursor: str | None = None, limit: int = 100
    ) -> Page[StoredResult]:
        self._check_label(where.label if where else None)
        filters = where.model_dump(exclude_defaults=True) if where else {}
        return self._http.get(Page[StoredResult], "/v1/solutions", **filters, cursor=cursor, limit=limit)

    def get(self, id_or_prefix: str) -> StoredResult:
        return self._http.get(StoredResult, f"/v1/solutions/{segment(id_or_prefix)}")

    def history(self, target_id: str, problem: Problem) -> list[StoredResult]:
        request = wire.ProblemRequest(target=target_id, problem=problem)
        return self._http.post(Items[StoredResult], "/v1/history", request).items

    def guidance(self, target: Target, problem: Problem) -> Guidance:
        return self._http.post(Guidance, "/v1/guidance", wire.GuidanceRequest(target=target, problem=problem))

    def quarantine(self, result_id: str, reason: str = "") -> StoredResult | None:
        return self._change_standing(result_id, "quarantine", wire.Withdrawal(reason=reason))

    def rollback(self, result_id: str, reason: str = "") -> StoredResult | None:
        return self._change_standing(result_id, "rollback", wire.Withdrawal(reason=reason))

    def release(self, result_id: str) -> StoredResult | None:
        return self._change_standing(result_id, "release", None)

    def withdrawn(self, limit: int = 100) -> list[StoredResult]:
        return self._http.get(Items[StoredResult], "/v1/withdrawn", limit=limit).items

    def withdrawn_on(self, target_id: str) -> list[StoredResult]:
        with suppress(NotFound):
            return list(self._http.lines(StoredResult, f"/v1/targets/{segment(target_id)}/withdrawn"))
        # A 0.1 service lacks that route, and lists only the latest withdrawals. Its backup has them all.
        found = self.withdrawn(MAX_PAGE)
        everything = found if len(found) < MAX_PAGE else self._http.lines(StoredResult, "/v1/backup")
        return [each for each in everything if each.target.id == target_id and each.standing != "active"]

    def _change_standing(self, result_id: str, verb: str, why: wire.Withdrawal | None) -> StoredResult | None:
        return self._http.post(wire.Current, f"/v1/solutions/{segment(result_id)}/{verb}", why).current


class _Backup(_Routes):
    def dump(self, target_id: str | None = None, *, label: str | None = None) -> Iterator[StoredResult]:
        self._check_label(label)
        return self._http.lines(StoredResult, "/v1/backup", target=target_id, label=label)

    def restore(self, results: Iterable[Result]) -> int:
        stored = (each if isinstance(each, StoredResult) else StoredResult(**dict(each)) for each in results)
        return sum(
            self._http.post(wire.Added, "/v1/backup", self._whole(wire.RestoreRequest(results=chunk))).added
            for chunk in chunked(stored, _RESULTS_A_REQUEST)
        )


class _Guesses(_Routes):
    def add(self, guesses: Iterable[Guess]) -> int:
        return sum(
            self._http.post(wire.Added, "/v1/guesses", self._whole(wire.GuessesRequest(guesses=chunk))).added
            for chunk in chunked(guesses, MAX_BATCH)
        )

    def all(self) -> Iterator[Guess]:
        return self._http.lines(Guess, "/v1/guesses")


class _Demand(_Routes):
    def record(self, target_id: str, demands: Iterable[Demand]) -> None:
        for chunk in chunked(demands, MAX_BATCH):
            self._http.send("POST", "/v1/demand", wire.DemandRequest.of(chunk, target=target_id))

    def report_misses(self, target: Target, problems: Sequence[Problem]) -> list[Miss]:
        demands = [Demand(problem=problem) for problem in _understood(self._http, problems)]
        try:
            answers = _solve(self._http, target, demands)
        except Denied:  # a token that may only read can still have its misses counted
            answers = _solve(self._http, target, demands, tune=False)
        return [Miss(reason=each.reason, detail=each.detail or "") for each in answers if each.reason]

    def most_wanted(self, limit: int = 20) -> list[Wanted]:
        return self._http.get(Items[Wanted], "/v1/demand", limit=limit).items


class _Jobs(_Routes):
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
        if settings and settings.providers is not None and not holds_providers(_features(self._http)):
            require_only_lt(settings, self._http.url)
            settings = settings.with_providers(None)
        request = wire.JobRequest.of(
            list(demands),
            target=target_id,
            settings=settings,
            priority=priority,
            force=force,
            quick_sweeps=quick_sweeps and "JobRequest.quick_sweeps" in _features(self._http),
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


class _Queue(_Routes):
    """The service decides how long a lease lasts, and says so in the assignment."""

    def claim(self, worker: Worker) -> Assignment | None:
        content = self._post_worker("/v1/leases", worker)
        return self._http.parse(Assignment, content) if content else None

    def renew(self, lease: str) -> None:
        self._http.send("POST", f"/v1/leases/{segment(lease)}/renew")

    def finish(self, lease: str, result: Result) -> StoredResult:
        return self._http.post(
            StoredResult, f"/v1/leases/{segment(lease)}/finish", self._sendable(_plain(result))
        )

    def fail(self, lease: str, reason: str, *, permanent: bool) -> None:
        failure = wire.Failure(reason=reason, permanent=permanent)
        self._http.send("POST", f"/v1/leases/{segment(lease)}/fail", failure)

    def release(self, lease: str) -> None:
        self._http.send("DELETE", f"/v1/leases/{segment(lease)}")


class _Workers(_Routes):
    def register(self, worker: Worker) -> None:
        self._post_worker("/v1/workers", worker)

    def leave(self, worker_id: str) -> None:
        self._http.send("DELETE", f"/v1/workers/{segment(worker_id)}")

    def all(self) -> list[WorkerStatus]:
        return self._http.get(Items[WorkerStatus], "/v1/workers").items


class _Health(Value):
    features: str = ""


def _features(http: Connection) -> Features:
    return parse_features(http.get(_Health, "/healthz").features)


def _understood(http: Connection, problems: Sequence[Problem]) -> Sequence[Problem]:
    """An older service would refuse a whole batch for one problem of a kind that it does not know."""
    if all(is_understood(problem, NO_FEATURES) for problem in problems):
        return problems
    known = _features(http)
    return [problem for problem in problems if is_understood(problem, known)]


def _plain(result: Result) -> Result:
    return result.result if isinstance(result, StoredResult) else result


def _solve(
    http: Connection, target: Target | str | None, demands: Iterable[Demand], **options: Any
) -> list[Answer]:
    answers = []
    for chunk in chunked(demands, MAX_BATCH):
        request = wire.BatchRequest.of(chunk, target=target, **options)
        found = http.post(wire.Answers, "/v1/solve/batch", request, request.wait_s).answers
        answers += _one_each(http, found, chunk)
    return answers


def _one_each(http: Connection, answers: list[Item], problems: Sized) -> list[Item]:
    if len(answers) != len(problems):
        raise http.foreign_answer(f"it has {len(answers)} answers for {counted(len(problems), 'problem')}")
    return answers
