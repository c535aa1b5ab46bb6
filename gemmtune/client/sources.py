"""The three places that a client's results can come from: a service, a database or a file."""

import hashlib
import re
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from platformdirs import user_cache_path

from gemmtune.client.api import Api
from gemmtune.client.connection import Denied
from gemmtune.client.options import Options
from gemmtune.client.snapshot_files import (
    DamagedSnapshot,
    read_snapshot,
)
from gemmtune.errors import GemmtuneError, QueueFull
from gemmtune.model import Demand, Problem, Result, Settings, Target
from gemmtune.model.listing import MAX_PAGE
from gemmtune.model.snapshot import Snapshot, withdrawn_keys
from gemmtune.model.wire import MAX_WAIT_S
from gemmtune.tuner.devices import Device

_SERVICE_ADDRESS = re.compile(r"https?://.*|[\w.-]+:\d+/?", re.IGNORECASE)


class Source(Protocol):
    """Calls may block, and raise GemmtuneError. None is made on the path of a GEMM."""

    @property
    def local_copy(self) -> Path | None:
        """Where the last snapshot is kept, if the source is a remote one."""

    def fetch(self, etag: str | None) -> Snapshot | None:
        """None if `etag` still stands for what is served."""

    def report(self, misses: Sequence[Problem]) -> str | None:
        """If any of them is tuned for another target only, return the sentence that says so."""

    def wait_for(self, problem: Problem, wait_s: float) -> Result: ...

    def close(self) -> None: ...


def locate(source: str | Path, options: Options) -> Options:
    """The options, with a source that was given as an argument in the place of the variables'."""
    is_service = isinstance(source, str) and _SERVICE_ADDRESS.fullmatch(source.strip())
    place = {"server": source, "db": None} if is_service else {"server": None, "db": str(source)}
    return options.model_copy(update=place)


def open_source(options: Options, device: Device, target: Target) -> Source:
    if options.server and options.db:
        raise GemmtuneError("results live in one place: set GEMMTUNE_SERVER or GEMMTUNE_DB, or name a source")
    if options.server:
        return _Service(options.server, options, target)
    # By its name: merely opening and closing an SQLite file would drop this process's locks on it.
    if options.db and options.db.lower().endswith((".json", ".jsonl")):
        return _File(Path(options.db).expanduser())
    return _Database(options, device, target)


class _Service:
    def __init__(self, url: str, options: Options, target: Target) -> None:
        self._api = Api(url, options.token)
        self._target = target
        self._borrows = options.borrow
        service = hashlib.sha256(self._api.location.encode()).hexdigest()[:16]
        name = f"{service}-{target.id}{'-evidence' if self._borrows else ''}.jsonl"
        self.local_copy: Path | None = user_cache_path("gemmtune") / "snapshots" / name

    def fetch(self, etag: str | None) -> Snapshot | None:
        fresh = self._api.snapshot(self._target.id, etag=etag, evidence=self._borrows)
        if fresh is None:
            return None
        withdrawn = self._api.results.withdrawn(MAX_PAGE) if self._borrows else ()
        return Snapshot(tuple(fresh[1]), fresh[0], withdrawn_keys(withdrawn))

    def report(self, misses: Sequence[Problem]) -> str | None:
        demands = [Demand(problem=problem) for problem in misses]
        try:
            answers = self._api.solve(self._target, demands)
        except Denied:  # a token that may only read can still have its misses counted
            answers = self._api.solve(self._target, demands, tune=False)
        except QueueFull:  # they were counted
            return None
        return next((answer.detail for answer in answers if answer.reason == "other_targets"), None)

    def wait_for(self, problem: Problem, wait_s: float) -> Result:
        deadline = time.monotonic() + wait_s
        while True:
            turn_s = min(max(deadline - time.monotonic(), 0), MAX_WAIT_S)
            [answer] = self._api.solve(self._target, [Demand(problem=problem)], wait_s=turn_s)
            if answer.result is not None:
                return answer.result
            if answer.status != "queued" or turn_s < MAX_WAIT_S:
                raise GemmtuneError(answer.detail or f"it was not tuned within {wait_s:g} s")

    def close(self) -> None:
        self._api.close()


class _Database:
    """Connected only during a call, because an SQLite connection must not be carried across a fork."""

    local_copy: Path | None = None

    def __init__(self, options: Options, device: Device, target: Target) -> None:
        from gemmtune.cache import Database

        self._open = partial(Database, options.db)
        self._options = options
        self._device = device
        self._target = target

    def fetch(self, etag: str | None) -> Snapshot | None:
        borrows = self._options.borrow
        with self._open() as db:
            if etag == str(db.targets.revisions().get(self._target.id, 0)):
                return None
            stored = db.results.snapshot(self._target.id, allow_unverified=True, evidence=borrows)
            withdrawn = db.results.withdrawn(MAX_PAGE) if borrows else ()
        results = (Result.model_validate_json(each, extra="ignore") for each in stored.results_json)
        return Snapshot(tuple(results), str(stored.revision), withdrawn_keys(withdrawn))

    def report(self, misses: Sequence[Problem]) -> str | None:
        with self._open() as db:
            db.targets.add(self._target)
            db.demand.record_misses(self._target.id, [Demand(problem=problem) for problem in misses])
            reasons = db.results.explain_misses(self._target.id, misses)
        return next((miss.detail for miss in reasons if miss.reason == "other_targets"), None)

    def wait_for(self, problem: Problem, wait_s: float) -> Result:
        """A database has no workers, so the problem is tuned here."""
        from gemmtune.tuner.tuner import Tuner

        with self._open() as db:
            [found] = db.results.lookup(self._target.id, [problem])
            known = db.results.guidance(self._target, problem)
        if found is not None:
            return found
        budget_s = min(wait_s, Settings().budget_s)
        settings = Settings(budget_s=budget_s, workspace_bytes=self._options.workspace)
        with Tuner(self._device) as tuner:
            result = tuner.tune(problem, settings, known)
        with self._open() as db:
            db.results.add(result)
        return result

    def close(self) -> None:
        """Nothing stays open."""


class _File:
    local_copy: Path | None = None

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: tuple[int, int, int] | None = None

    def fetch(self, etag: str | None) -> Snapshot | None:
        try:
            status = self._path.stat()
        except OSError as error:
            raise DamagedSnapshot(f"cannot read the snapshot {self._path}: {error.strerror}") from error
        version = (status.st_ino, status.st_mtime_ns, status.st_size)
        if version == self._seen:
            return None
        snapshot = read_snapshot(self._path)
        self._seen = version
        return snapshot

    def report(self, misses: Sequence[Problem]) -> None:
        """A file has nobody to tell."""

    def wait_for(self, problem: Problem, wait_s: float) -> Result:
        raise GemmtuneError("a snapshot file cannot tune; use a service or a database")

    def close(self) -> None:
        """Nothing stays open."""
