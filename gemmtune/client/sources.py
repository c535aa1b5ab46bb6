"""The three places that a client's results can come from: a service, a database or a file."""

import hashlib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Protocol

from platformdirs import user_cache_path

from gemmtune.client.api import Api
from gemmtune.client.fork_guard import using_sqlite
from gemmtune.client.options import Options
from gemmtune.client.snapshot_files import (
    DamagedSnapshot,
    read_snapshot,
)
from gemmtune.client.waiting import within
from gemmtune.errors import GemmtuneError
from gemmtune.model import Demand, Problem, Result, Settings, Target
from gemmtune.model.clients import ClientReport
from gemmtune.model.compatibility import is_understood
from gemmtune.model.features import FEATURES, format_features
from gemmtune.model.queries import split_by_storable, why_unstorable
from gemmtune.model.schedule import Effort
from gemmtune.model.snapshot import Snapshot
from gemmtune.model.store import Store
from gemmtune.model.wire import MAX_WAIT_S
from gemmtune.tuner.devices import Device

# An answer may always stall for this long, as on a lossy link. No quarantine arrives while one does.
MIN_LAG_S = 5.0
# `wait_s` may be infinite, and a database's setting cannot be.
_MAX_LOCK_WAIT_S = 86_400

_SERVICE_ADDRESS = re.compile(r"https?://.*|[\w.-]+:\d+/?", re.IGNORECASE)


class Source(Protocol):
    """Calls may block, and raise GemmtuneError. None is made on the path of a GEMM."""

    name: str
    local_copy: Path | None  # the folder in which the last snapshot is kept
    start_timeout_s: float | None  # for the first snapshot

    def fetch(self, held: Snapshot) -> Snapshot:
        """`held` may come back, if nothing has changed."""

    def report_misses(self, misses: Sequence[Problem]) -> str | None:
        """If any of them is tuned for another target only, return the sentence that says so."""

    def report_calls(self, report: ClientReport) -> None: ...

    def wait_for(self, problem: Problem, wait_s: float) -> Result:
        """A source that does not answer is given up `timeout_s` after `wait_s`."""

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
    # Judged by name, not content: opening and closing an SQLite file would drop this process's locks on it.
    if options.db and options.db.lower().endswith((".json", ".jsonl")):
        return _File(Path(options.db).expanduser())
    return _Database(options, device, target)


class _StoreSource:
    """A service or a database. Only what happens on `wait_for` differs between them."""

    local_copy: Path | None = None
    start_timeout_s: float | None

    def __init__(
        self, open_store: Callable[[], AbstractContextManager[Store]], target: Target, options: Options
    ) -> None:
        self._open = open_store
        self._target = target
        self._options = options

    def fetch(self, held: Snapshot) -> Snapshot:
        with self._open() as store:
            return store.results.snapshot(self._target.id, held, evidence=self._options.borrow)

    def report_calls(self, report: ClientReport) -> None:
        with self._open() as store:
            store.clients.report(report)

    def report_misses(self, misses: Sequence[Problem]) -> str | None:
        with self._open() as store:
            reasons = store.demand.report_misses(self._target, misses)
        return next((miss.detail for miss in reasons if miss.reason == "other_targets"), None)


class _Service(_StoreSource):
    name = "the service"

    def __init__(self, url: str, options: Options, target: Target) -> None:
        self._api = api = Api(url, options.token, max_lag_s=max(options.timeout_s, MIN_LAG_S))
        super().__init__(lambda: nullcontext(api), target, options)
        service = hashlib.sha256(self._api.location.encode()).hexdigest()[:16]
        name = f"{service}-{target.id}{'-evidence' if options.borrow else ''}"
        # Releases that know other features are served other parts, and would keep replacing each other's.
        release = hashlib.sha256(format_features(FEATURES).encode()).hexdigest()[:8]
        self.local_copy = user_cache_path("gemmtune") / "snapshots" / name / release
        self.start_timeout_s = options.timeout_s

    def wait_for(self, problem: Problem, wait_s: float) -> Result:
        timeout_s = wait_s + self._options.least_timeout_s
        return within(timeout_s, partial(self._solve, problem, wait_s), self.name)

    def _solve(self, problem: Problem, wait_s: float) -> Result:
        deadline = time.monotonic() + wait_s
        if split_by_storable(self._api, [Demand(problem=problem)])[1]:
            raise GemmtuneError(why_unstorable(self._api))
        while True:
            turn_s = min(max(deadline - time.monotonic(), 0), MAX_WAIT_S)
            [answer] = self._api.solve(self._target, [Demand(problem=problem)], wait_s=turn_s)
            if answer.result is not None:
                return answer.result
            if answer.status != "queued" or turn_s < MAX_WAIT_S:
                raise GemmtuneError(answer.detail or f"it was not tuned within {wait_s:g} s")

    def close(self) -> None:
        self._api.close()


class _Database(_StoreSource):
    """Connected only during a call, because an SQLite connection must not be carried across a fork."""

    name = "the database"

    def __init__(self, options: Options, device: Device, target: Target) -> None:
        from gemmtune.cache import Database
        from gemmtune.cache.location import parse_location

        @contextmanager
        def open_database(lock_wait_s: float) -> Iterator[Store]:
            with (
                using_sqlite() if parse_location(options.db).drivername == "sqlite" else nullcontext(),
                # Upgrading the format would lock out the applications that still run an older gemmtune.
                Database(options.db, upgrade=False, lock_wait_s=lock_wait_s) as database,
            ):
                yield database

        super().__init__(partial(open_database, options.least_timeout_s), target, options)
        self.start_timeout_s = options.least_timeout_s
        self._open_patiently = open_database
        self._device = device

    def wait_for(self, problem: Problem, wait_s: float) -> Result:
        """A database has no workers, so the problem is tuned here."""
        from gemmtune.tuner.tuner import Tuner
        from gemmtune.worker.run import Run

        timeout_s = wait_s + self._options.least_timeout_s
        if found := within(timeout_s, partial(self._look_up, problem), self.name):
            return found
        settings = Settings(
            budget_s=min(wait_s, Settings().budget_s), workspace_bytes=self._options.workspace
        )
        with self._open_patiently(min(timeout_s, _MAX_LOCK_WAIT_S)) as store, Tuner(self._device) as tuner:
            run = Run(store, [tuner], [Demand(problem=problem)], Effort(settings), outage_s=0)
            run.execute()
        if run.failed:
            raise GemmtuneError(run.failed[0].why)
        return run.solved[0].result

    def _look_up(self, problem: Problem) -> Result | None:
        with self._open() as store:
            if not is_understood(problem, store.features):
                raise GemmtuneError(
                    f"the format of {store.location} cannot hold it; `gemmtune doctor` upgrades it"
                )
            return store.results.lookup(self._target.id, [problem])[0]

    def close(self) -> None:
        """Nothing stays open."""


class _File:
    name = "the snapshot file"
    local_copy: Path | None = None
    start_timeout_s: float | None = None  # ranks that are given one file must all start with it

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: tuple[int, int, int] | None = None

    def fetch(self, held: Snapshot) -> Snapshot:
        try:
            status = self._path.stat()
        except OSError as error:
            raise DamagedSnapshot(f"cannot read the snapshot {self._path}: {error.strerror}") from error
        version = (status.st_ino, status.st_mtime_ns, status.st_size)
        if version == self._seen:
            return held
        snapshot = read_snapshot(self._path)
        self._seen = version
        return snapshot

    def report_misses(self, misses: Sequence[Problem]) -> None:
        """A file has nobody to tell."""

    def report_calls(self, report: ClientReport) -> None:
        """A file has nobody to tell."""

    def wait_for(self, problem: Problem, wait_s: float) -> Result:
        raise GemmtuneError("a snapshot file cannot tune; use a service or a database")

    def close(self) -> None:
        """Nothing stays open."""
