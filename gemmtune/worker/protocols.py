"""What a run and a worker need of others. A Database and the service's Api both fit the stores."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from gemmtune.model import (
    Assignment,
    Demand,
    Guidance,
    Problem,
    Result,
    Settings,
    StoredResult,
    Target,
    Worker,
)


class DeviceTuner(Protocol):
    """Tunes one problem at a time, on this machine or another."""

    @property
    def target(self) -> Target: ...

    def tune(self, problem: Problem, settings: Settings, guidance: Guidance) -> Result: ...

    def abort(self) -> None:
        """From another thread: make a `tune` that is under way raise Untunable."""


class _Targets(Protocol):
    def add(self, target: Target) -> None: ...


class _Results(Protocol):
    def lookup(
        self, target_id: str, problems: Sequence[Problem], *, allow_unverified: bool
    ) -> Sequence[Result | None]: ...

    def guidance(self, target: Target, problem: Problem) -> Guidance: ...

    def add(self, result: Result) -> StoredResult: ...


class _Demand(Protocol):
    def record(self, target_id: str, demands: Iterable[Demand]) -> None: ...


class ResultStore(Protocol):
    @property
    def targets(self) -> _Targets: ...

    @property
    def results(self) -> _Results: ...

    @property
    def demand(self) -> _Demand: ...


class _Queue(Protocol):
    def claim(self, worker: Worker) -> Assignment | None: ...

    def renew(self, lease: str) -> None: ...

    def finish(self, lease: str, result: Result) -> StoredResult: ...

    def fail(self, lease: str, reason: str, *, permanent: bool) -> None: ...

    def release(self, lease: str) -> None: ...


class _Workers(Protocol):
    def leave(self, worker_id: str) -> None: ...


class WorkSource(Protocol):
    @property
    def queue(self) -> _Queue: ...

    @property
    def workers(self) -> _Workers: ...
