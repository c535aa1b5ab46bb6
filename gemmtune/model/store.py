"""What a `Database` and the service's `Api` both offer. A function asks for the part that it needs.

Any call may raise DatabaseUnavailable, and may then be repeated.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from gemmtune.model.clients import ClientReport, ClientStatus
from gemmtune.model.comparison import TargetComparison
from gemmtune.model.features import Features
from gemmtune.model.guidance import Guess, Guidance
from gemmtune.model.jobs import Assignment, Job, JobItem, JobState, Worker, WorkerStatus
from gemmtune.model.labels import LabelSummary
from gemmtune.model.listing import Page, ResultFilter, TargetSummary
from gemmtune.model.misses import Miss, Wanted
from gemmtune.model.problem import Problem
from gemmtune.model.pruning import Pruned, PruneRequest
from gemmtune.model.result import Result, Settings
from gemmtune.model.snapshot import Snapshot
from gemmtune.model.stored import StoredResult
from gemmtune.model.target import Target
from gemmtune.model.workload import Demand


class TargetStore(Protocol):
    def add(self, target: Target) -> None: ...

    def all(self) -> list[Target]: ...

    def resolve(self, name: str | None, /) -> Target:
        """By `match_target`. With None, a service's default target counts."""

    def summaries(self) -> list[TargetSummary]: ...


class ResultStore(Protocol):
    """A result's id may be shortened to any start that is unique."""

    def add(self, result: Result) -> StoredResult:
        """Commit a result that has just been measured. Adding it again changes nothing."""

    def lookup(
        self,
        target_id: str,
        problems: Sequence[Problem],
        *,
        workspace_bytes: int | None = None,
        allow_unverified: bool = False,
    ) -> list[Result | None]:
        """For each problem the fastest solution that fits the workspace, without the bulky evidence."""

    def snapshot(self, target_id: str, held: Snapshot | None = None, *, evidence: bool = False) -> Snapshot:
        """Only what `held`, an earlier answer, lacks is read. Borrowing needs the finalists: `evidence`."""

    def current(
        self, target_id: str, *, allow_unverified: bool = False, label: str | None = None
    ) -> Iterator[StoredResult]:
        """Without the bulky evidence, most used first."""

    def page(
        self, where: ResultFilter | None = None, *, cursor: str | None = None, limit: int = 100
    ) -> Page[StoredResult]:
        """Current results, unchecked ones included, without the bulky evidence."""

    def get(self, result_id: str, /) -> StoredResult: ...

    def history(self, target_id: str, problem: Problem) -> list[StoredResult]:
        """Newest first."""

    def guidance(self, target: Target, problem: Problem) -> Guidance: ...

    def withdrawn(self, limit: int = 100) -> list[StoredResult]:
        """The latest quarantined and rolled-back results of all targets, for showing."""

    def withdrawn_on(self, target_id: str) -> list[StoredResult]:
        """Every quarantined and rolled-back result of one target, for deciding what may run."""

    def quarantine(self, result_id: str, /, reason: str = "") -> StoredResult | None:
        """Stop serving this result's kernel for its problem. Returns what is current afterwards."""

    def rollback(self, result_id: str, /, reason: str = "") -> StoredResult | None:
        """Make this earlier result the current one again, and return it."""

    def release(self, result_id: str, /) -> StoredResult | None:
        """Undo a quarantine or a rollback of this result. Returns what is current afterwards."""


class BackupStore(Protocol):
    def dump(self, target_id: str | None = None, *, label: str | None = None) -> Iterator[StoredResult]:
        """Whole histories with all evidence, in an order that depends only on what they hold."""

    def restore(self, results: Iterable[Result]) -> int:
        """Merge results into the histories, each at its own time, and return how many were new."""


class GuessStore(Protocol):
    def add(self, guesses: Iterable[Guess]) -> int:
        """Returns how many were new."""

    def all(self) -> Iterator[Guess]: ...


class DemandStore(Protocol):
    def record(self, target_id: str, /, demands: Iterable[Demand]) -> None:
        """Raise each problem's call count to the workload's, so that a second run changes nothing."""

    def report_misses(self, target: Target, problems: Sequence[Problem]) -> list[Miss]:
        """Count a client's misses. A service also queues them. Returns the reasons for those left untuned."""

    def most_wanted(self, limit: int = 20) -> list[Wanted]: ...


class JobStore(Protocol):
    def submit(
        self,
        target_id: str,
        /,
        demands: Sequence[Demand],
        settings: Settings | None = None,
        *,
        priority: int = 0,
        force: bool = False,
        quick_sweeps: bool = False,
        label: str | None = None,
    ) -> Job:
        """Queue all the problems or none. Unlike a lookup, this tries again one that failed before."""

    def get(self, job_id: str) -> Job: ...

    def items(self, job_id: str) -> list[JobItem]: ...

    def cancel(self, job_id: str) -> Job:
        """Drop the work that no other job wants. A job that has finished stays as it is."""

    def page(
        self,
        *,
        state: JobState | None = None,
        target_id: str | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> Page[Job]:
        """Newest first."""


class QueueStore(Protocol):
    """The methods that take a lease raise LeaseLost once its work was cancelled or taken over."""

    def claim(self, worker: Worker) -> Assignment | None:
        """The most urgent problem that nobody holds and that the worker can tune; also a sign of life."""

    def renew(self, lease: str) -> None: ...

    def finish(self, lease: str, result: Result) -> StoredResult:
        """Store the result and end the lease, both or neither."""

    def fail(self, lease: str, reason: str, *, permanent: bool) -> None:
        """End the lease. The problem is tried again if `is_worth_retrying` says so."""

    def release(self, lease: str) -> None:
        """Hand the problem back unfinished, at no cost to its attempts."""


class WorkerStore(Protocol):
    def register(self, worker: Worker) -> None: ...

    def leave(self, worker_id: str) -> None: ...

    def all(self) -> list[WorkerStatus]: ...


class LabelStore(Protocol):
    """Wherever a label selects results, one that nothing has raises NotFound."""

    def add(self, target_id: str, name: str, wanted: Iterable[Problem], /) -> None: ...

    def all(self) -> list[LabelSummary]: ...


class ClientStore(Protocol):
    def report(self, report: ClientReport) -> None:
        """Add a client's calls to its target's counts. A service takes up to a second to show them."""

    def all(self, target_id: str | None = None, *, limit: int = 100) -> list[ClientStatus]:
        """Those that reported last."""


class ComparisonStore(Protocol):
    def compare(
        self, first: str, second: str, *, label: str | None = None, limit: int = 100
    ) -> TargetComparison:
        """The targets are named as for `match_target`. `limit` is on the problems that are listed."""


class PruningStore(Protocol):
    def prune(self, request: PruneRequest) -> Pruned:
        """Without a confirmation, nothing is changed. One that no longer fits raises Refused."""


class Store(Protocol):
    @property
    def location(self) -> str:
        """For messages: a path, or a URL without its password."""

    @property
    def features(self) -> Features:
        """What it can hold beyond format 1. An older service or database knows less than this release."""

    @property
    def targets(self) -> TargetStore: ...

    @property
    def results(self) -> ResultStore: ...

    @property
    def backup(self) -> BackupStore: ...

    @property
    def guesses(self) -> GuessStore: ...

    @property
    def demand(self) -> DemandStore: ...

    @property
    def jobs(self) -> JobStore: ...

    @property
    def queue(self) -> QueueStore: ...

    @property
    def workers(self) -> WorkerStore: ...

    @property
    def labels(self) -> LabelStore: ...

    @property
    def clients(self) -> ClientStore: ...

    @property
    def comparisons(self) -> ComparisonStore: ...

    @property
    def pruning(self) -> PruningStore: ...

    def ping(self) -> None:
        """Raise unless it answers."""

    def close(self) -> None: ...
