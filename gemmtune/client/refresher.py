"""Keeping a client's index current and reporting its misses, on a thread that no GEMM waits for."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gemmtune.client.options import Options
from gemmtune.client.result_index import ResultIndex
from gemmtune.client.snapshot_files import (
    DamagedSnapshot,
    read_snapshot,
    write_snapshot,
    write_snapshot_unless_present,
)
from gemmtune.client.sources import Source
from gemmtune.client.stats import WarningLog
from gemmtune.errors import GemmtuneError
from gemmtune.model import Problem, Result, Target
from gemmtune.model.snapshot import Snapshot
from gemmtune.units import counted

REPORT_EVERY_S = 1.0
MAX_REPORTED = 20_000

# A forked child keeps its parent's sources here. Garbage-collecting one would close the parent's sockets.
_inherited: list[Source] = []


class Refresher:
    """A change replaces `index` whole and then `version`. What was prepared at an older version is redone."""

    def __init__(
        self, connect: Callable[[], Source] | None, target: Target, options: Options, warnings: WarningLog
    ) -> None:
        self.index = ResultIndex(Snapshot(), target)
        self.version = object()
        self.error: str | None = None
        self._connect = connect
        self._target = target
        self._options = options
        self._warnings = warnings
        self._pinned = False
        self._reported: set[str] = set()
        self._refreshes = 0  # that the source has answered
        self._solved: list[Result] = []  # by `wait_for`, since the last refresh began
        self._source = connect() if connect else None
        self._reset_thread()

    def start(self) -> None:
        """Load the first snapshot. A service gets `timeout_s`; a later answer is used when it comes."""
        pin = self._options.pin
        if self._source is None:
            return
        if not (isinstance(pin, Path) and pin.exists()):
            self._load(self._source.local_copy)
        if pin:
            self._pin(pin)
        self.keep_running()

    def keep_running(self) -> None:
        """Start the thread if there is none, as after a fork."""
        if self._connect is not None and self._unstarted.acquire(blocking=False):
            self._thread.start()

    def invalidate_prepared(self) -> None:
        self.version = object()

    def report(self, miss: Problem) -> None:
        if miss.key not in self._reported and len(self._reported) < MAX_REPORTED:
            self._reported.add(miss.key)
            self._unsent.append(miss)

    def refresh(self) -> bool:
        """Whether the source answered."""
        if self._pinned or self._connect is None:
            return False
        with self._fetching, self._never_raising():
            source = self._connected()
            with self._swapping:
                self._solved.clear()
                etag = self.index.snapshot.etag
            snapshot = source.fetch(etag)
            fetched = self._indexed(snapshot) if snapshot else None
            with self._swapping:
                self._refreshes += 1
                if fetched:
                    # It may be older than what was solved meanwhile. The next refresh decides about that.
                    self._adopt(fetched.with_missing(self._solved))
            if snapshot:
                self._keep_copy(snapshot, source.local_copy)
            self.error = None
            self._warnings.forget("source")
            return True
        return False

    def wait_for(self, problem: Problem, wait_s: float) -> None:
        if self._pinned or self._connect is None:
            return
        self._reported.add(problem.key)
        refreshes = self._refreshes
        try:
            result = self._connected().wait_for(problem, wait_s)
        except GemmtuneError as error:
            self._warnings.warn_once(("wait", problem.key), f"no result for {problem}: {error}")
            return
        with self._swapping:
            if self._refreshes == refreshes:
                self._solved.append(result)
                self._adopt(self.index.with_missing([result]))
                return
        # A refresh ended during the wait. If it lacks the result, it was either made before the tuning or
        # after a quarantine, and only a new one can tell which.
        if self.index.find(problem) is None:
            self.refresh()

    def close(self) -> None:
        """Give the misses that are left `timeout_s` to be sent."""
        self.invalidate_prepared()
        has_misses = bool(self._unsent)
        self._stop.set()
        if has_misses and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(self._options.timeout_s)

    def after_fork(self) -> None:
        if self._source is not None:
            _inherited.append(self._source)
        self._source = None
        self._reset_thread()
        self.invalidate_prepared()

    def _reset_thread(self) -> None:
        self._unsent: deque[Problem] = deque()
        self._stop = threading.Event()
        self._unstarted = threading.Lock()
        self._fetching = threading.Lock()
        self._swapping = threading.RLock()
        self._thread = threading.Thread(target=self._run, name="gemmtune-client", daemon=True)

    def _connected(self) -> Source:
        assert self._connect is not None
        self._source = self._source or self._connect()
        return self._source

    def _load(self, local_copy: Path | None) -> None:
        if local_copy is None:
            self.refresh()
            return
        if local_copy.exists():
            self._adopt(self._read(local_copy))
        # In a thread, so that the request can go on after the application has stopped waiting for it.
        fetch = threading.Thread(target=self.refresh, name="gemmtune-client-start", daemon=True)
        fetch.start()
        fetch.join(self._options.timeout_s)
        if fetch.is_alive():
            self._fail(f"the service did not answer within {self._options.timeout_s:g} s")

    def _pin(self, pin: bool | Path) -> None:
        with self._swapping:
            self._pinned = True
        if not isinstance(pin, Path):
            return
        try:
            if not pin.exists():
                write_snapshot_unless_present(self.index.snapshot, pin)
        except OSError as error:
            self._warnings.warn_once(
                "pin", f"cannot write {pin} ({error}), so other ranks may run other kernels"
            )
        else:
            self.index = self._read(pin)

    def _read(self, path: Path) -> ResultIndex:
        try:
            return self._indexed(read_snapshot(path))
        except DamagedSnapshot as error:
            self._warnings.warn_once("damaged", f"{error}; going on without it")
            return ResultIndex(Snapshot(), self._target)

    def _indexed(self, snapshot: Snapshot) -> ResultIndex:
        if snapshot.skipped:
            skipped = counted(snapshot.skipped, "result")
            self._warnings.warn_once("skipped", f"skipped {skipped} that only a newer gemmtune understands")
        return ResultIndex(snapshot, self._target)

    def _adopt(self, index: ResultIndex) -> None:
        with self._swapping:
            if not self._pinned:
                self.index = index
                self.invalidate_prepared()

    def _keep_copy(self, snapshot: Snapshot, path: Path | None) -> None:
        try:
            if path is not None:
                write_snapshot(snapshot, path)
        except OSError as error:
            self._warnings.warn_once("copy", f"cannot keep a local copy of the results: {error}")

    def _run(self) -> None:
        refresh_s = self._options.refresh_s
        refresh_at, report_at = time.monotonic() + refresh_s, 0.0
        while not self._stop.wait(min(REPORT_EVERY_S, max(refresh_at - time.monotonic(), 0))):
            if time.monotonic() >= refresh_at:
                self.refresh()
                refresh_at = time.monotonic() + refresh_s
            if time.monotonic() >= report_at and not self._send_misses():
                report_at = refresh_at  # try again only at the next refresh, to spare a failing service
        self._send_misses()
        if self._source is not None:
            self._source.close()

    def _send_misses(self) -> bool:
        """Whether none is left. They stay in the queue until they have arrived."""
        misses = list(self._unsent)
        if not misses:
            return True
        with self._never_raising():
            if stale := self._connected().report(misses):
                self._warnings.warn_once("stale", f"stale results are not used: {stale}")
            for _ in misses:
                self._unsent.popleft()
            return True
        return False

    @contextmanager
    def _never_raising(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever goes wrong here, the application runs on
            self._fail(str(error) or repr(error))

    def _fail(self, why: str) -> None:
        if self._stop.is_set():
            return
        self.error = why
        held = len(self.index.snapshot.results)
        self._warnings.warn_once("source", f"{why}; running on with the {held} result(s) at hand")
