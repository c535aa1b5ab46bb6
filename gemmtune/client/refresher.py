"""Keeping a client's index current and sending its reports, on a thread that no GEMM waits for."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gemmtune.client.compiling import Compiling
from gemmtune.client.local_copy import LocalCopy
from gemmtune.client.options import Options
from gemmtune.client.pin_file import shared_pin
from gemmtune.client.reporter import REPORT_AGAIN_S, Reporter
from gemmtune.client.result_index import ResultIndex
from gemmtune.client.snapshot_files import DamagedSnapshot
from gemmtune.client.sources import Source
from gemmtune.client.stats import Stats, WarningLog
from gemmtune.client.waiting import in_background, silence
from gemmtune.errors import GemmtuneError, QueueFull
from gemmtune.model import Problem, Result, Target
from gemmtune.model.snapshot import Snapshot
from gemmtune.units import counted

REPORT_EVERY_S = 1.0
REPORT_CALLS_EVERY_S = 30.0
LOOK_FOR_PIN_EVERY_S = 0.5

_log = logging.getLogger(__name__)
# A forked child keeps its parent's sources here. Garbage-collecting one would close the parent's sockets.
_inherited: list[Source] = []


class Refresher:
    """A change replaces `index` whole and then `version`. What was prepared at an older version is redone."""

    def __init__(
        self,
        connect: Callable[[], Source] | None,
        target: Target,
        options: Options,
        warnings: WarningLog,
        counts: Callable[[], Mapping[str, int]],
        compiling: Compiling,
    ) -> None:
        self.compiling = compiling
        self._connect = connect
        self._target = target
        self._options = options
        self._warnings = warnings
        self._counts = counts
        self._warn_of_skipped = partial(_warn_of_skipped, warnings)
        self.index = ResultIndex(Snapshot(), target, self._warn_of_skipped)
        self.version = object()
        self.error: str | None = None
        self._pinned = False  # nothing is fetched any more
        self._unread_pin = options.pin if isinstance(options.pin, Path) else None
        self._refreshes = 0  # that the source has answered
        self._solved: list[Result] = []  # by `wait_for`, since the last refresh began
        self._source = connect() if connect else None
        folder = self._source.local_copy if self._source else None
        self._copy = LocalCopy(folder, warnings) if folder else None
        self._reset_thread()

    def start(self) -> None:
        """Load the first snapshot. If that takes too long, it is used when it comes."""
        if self._source is None:
            return
        self._pin_if_possible()
        if not self._pinned:
            self._load(self._source)
            self._pin_if_possible()
        if self._options.pin and not self._pinned:
            why = "the results could not be fetched in time, so other ranks may run other kernels"
            self._warnings.warn_once("unpinned", f"not pinned yet: {why} until they are")
        self.keep_running()

    def keep_running(self) -> None:
        """Start the thread if there is none, as after a fork."""
        if self._connect is not None and self._unstarted.acquire(blocking=False):
            self._thread.start()
            if self._unread_pin:
                in_background(self._await_pin)

    def invalidate_prepared(self) -> None:
        self.version = object()

    def stats(self) -> Stats:
        index = self.index
        return Stats.of(
            self._counts(),
            results=index.size,
            skipped=index.skipped,
            etag=index.snapshot.etag,
            error=self.error,
        )

    def report(self, miss: Problem, index: ResultIndex) -> None:
        if self._options.report:
            self._reporter.note_miss(miss, index.state_of(miss))

    def refresh(self) -> bool:
        """Whether the source answered in time. A later answer is used when it comes."""
        if self._pinned or self._connect is None:
            return False
        timeout_s = self._options.least_timeout_s
        fetching = in_background(partial(self._fetch, lock_wait_s=timeout_s))
        if wait([fetching], timeout_s).done:
            return fetching.result()
        self._fail(silence(self._connected().name, timeout_s))
        return False

    def wait_for(self, problem: Problem, wait_s: float) -> None:
        if self._pinned or self._connect is None:
            return
        refreshes = self._refreshes
        try:
            result = self._connected().wait_for(problem, wait_s)
        except GemmtuneError as error:
            self._warnings.warn_once(("wait", problem.key), f"no result for {problem}: {error}")
            return
        with self._swapping:
            if self._refreshes == refreshes:
                self._solved.append(result)
                self._adopt(self.index.snapshot, [*self.index.solved.values(), result])
                return
        # A refresh ended during the wait. If it lacks the result, it was either made before the tuning or
        # after a quarantine, and only a new one can tell which.
        if self.index.find(problem) is None:
            self.refresh()

    def close(self) -> None:
        """Give the last reports `timeout_s` to be sent. Only misses are worth that with a failing source."""
        self.invalidate_prepared()
        has_calls = self._options.report and self.error is None and self._reporter.has_news(closed=True)
        is_worth_waiting = has_calls or self._reporter.has_misses
        self._stop.set()
        if is_worth_waiting and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(self._options.timeout_s)

    def after_fork(self) -> None:
        if self._source is not None:
            _inherited.append(self._source)
        self._source = None
        self.compiling.after_fork()
        self._reset_thread()
        self.invalidate_prepared()

    def _reset_thread(self) -> None:
        self._reporter = Reporter(self._target.id, self.stats)
        self._stop = threading.Event()
        self._unstarted = threading.Lock()
        self._fetching = threading.Lock()
        self._pinning = threading.Lock()
        self._swapping = threading.RLock()
        self._thread = threading.Thread(target=self._run, name="gemmtune-client", daemon=True)

    def _connected(self) -> Source:
        assert self._connect is not None
        self._source = self._source or self._connect()
        return self._source

    def _load(self, source: Source) -> None:
        timeout_s = source.start_timeout_s
        began = time.monotonic()
        copy_is_read = threading.Event()

        def load() -> None:
            with self._fetching, self._never_raising():
                if self._copy:
                    self._adopt(self._copy.read())
            copy_is_read.set()
            self._fetch()

        loading = in_background(load)
        copy_is_read.wait(self._options.least_timeout_s)
        wait([loading], None if timeout_s is None else began + timeout_s - time.monotonic())
        with self._swapping:
            if timeout_s is not None and not (self._refreshes or loading.done()):
                self._fail(silence(source.name, timeout_s))
        if self._copy and timeout_s is not None and not self._refreshes:
            wait(
                [in_background(partial(self._use_old_copy, self._copy))], began + timeout_s - time.monotonic()
            )

    def _use_old_copy(self, copy: LocalCopy) -> None:
        if snapshot := copy.read_from_release_0_1():
            with self._swapping:
                if not self._refreshes:
                    self._adopt(snapshot)

    def _fetch(self, lock_wait_s: float = -1) -> bool:
        if not self._fetching.acquire(timeout=lock_wait_s):
            return False
        try:
            with self._never_raising():
                source = self._connected()
                with self._swapping:
                    self._solved.clear()
                    held = self.index.snapshot
                snapshot = source.fetch(held)
                with self._swapping:
                    # It may be older than what was solved meanwhile. The next refresh decides about that.
                    self._adopt(snapshot, self._solved)
                    self._refreshes += 1
                    self.error = None
                    self._warnings.forget("source")
                if self._copy:
                    self._copy.write(snapshot)
                self._pin_if_possible()
                return True
            return False
        finally:
            self._fetching.release()

    def _pin_if_possible(self) -> None:
        """That takes a fetch that succeeded, or another rank's file. A local copy may be far out of date."""
        if not self._options.pin:
            return
        with self._pinning:
            path = self._unread_pin
            with self._swapping:
                own = self.index.snapshot if self._refreshes and not self._pinned else None
                self._pinned |= bool(self._refreshes or (path and os.path.exists(path)))
            if self._pinned and path:
                self._read_pin(path, own)

    def _read_pin(self, path: Path, own: Snapshot | None) -> None:
        try:
            snapshot = shared_pin(path, own, self._warnings)
            self._unread_pin = self.error = None
        except DamagedSnapshot as error:  # the defaults are the same on every rank
            snapshot, self.error = Snapshot(), str(error)
            self._warnings.warn_once("damaged pin", f"{error}; running the defaults until it can be read")
        self.index = self._indexed(snapshot)
        self.invalidate_prepared()

    def _await_pin(self) -> None:
        """On a thread of its own, since a silent service can block the refreshing thread for a minute."""
        # Looking for the file is cheap, but reading a damaged one again is not.
        while self._unread_pin and not self._stop.wait(
            self._options.refresh_s if self._pinned else LOOK_FOR_PIN_EVERY_S
        ):
            self._pin_if_possible()

    def _adopt(self, snapshot: Snapshot, solved: Sequence[Result] = ()) -> None:
        with self._swapping:
            held = self.index
            if self._pinned or (snapshot is held.snapshot and not (solved or held.solved)):
                return
            self.index = self._indexed(snapshot, solved)
            if snapshot.digest != held.snapshot.digest or solved or held.solved:
                self.invalidate_prepared()

    def _indexed(self, snapshot: Snapshot, solved: Sequence[Result] = ()) -> ResultIndex:
        if snapshot.skipped:
            self._warn_of_skipped(snapshot.skipped)
        self.compiling.start_for(snapshot, self.index.snapshot, solved)
        return ResultIndex(snapshot, self._target, self._warn_of_skipped, self.index, solved)

    def _run(self) -> None:
        refresh_s, began = self._options.refresh_s, time.monotonic()
        refresh_at, look_again_at, misses_at, calls_at = began + refresh_s, began + REPORT_AGAIN_S, 0.0, 0.0
        while not self._stop.wait(min(REPORT_EVERY_S, max(refresh_at - time.monotonic(), 0))):
            if time.monotonic() >= refresh_at:
                if not self._pinned:
                    self._fetch()
                refresh_at = time.monotonic() + refresh_s
            now = time.monotonic()
            if now >= look_again_at:  # a miss is noted only when its problem is looked up
                self.invalidate_prepared()
                look_again_at = now + REPORT_AGAIN_S
            if now >= misses_at and not self._send_misses():
                misses_at = refresh_at  # try again only at the next refresh, to spare a failing service
            if now >= calls_at:
                self._send_calls(closed=False)
                calls_at = now + min(refresh_s, REPORT_CALLS_EVERY_S)
        self._send_misses()
        self._send_calls(closed=True)
        if self._source is not None:
            self._source.close()

    def _send_misses(self) -> bool:
        """Whether none is left."""
        if not self._reporter.has_misses:
            return True
        try:
            if stale := self._reporter.send_misses(self._connected()):
                self._warnings.warn_once("stale", f"stale results are not used: {stale}")
        except Exception as error:  # the results may well be readable, as from a read-only database
            if self.error is None and not isinstance(error, QueueFull):
                self._warnings.warn_once("report", f"cannot report the misses: {error}")
            return False
        self._warnings.forget("report")
        return True

    def _send_calls(self, *, closed: bool) -> None:
        try:
            if self._options.report and self._reporter.has_news(closed=closed):
                self._reporter.send_calls(self._connected(), pinned=self._pinned, closed=closed)
        except Exception as error:  # the application loses nothing by it, so it is not worth a warning
            _log.debug("cannot report the calls: %s", error)

    @contextmanager
    def _never_raising(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever goes wrong here, the application runs on
            self._fail(str(error) or repr(error))

    def _fail(self, why: str) -> None:
        if self._stop.is_set() or self._pinned:
            return
        self.error = why
        self._warnings.warn_once("source", f"{why}; running on with the {self.index.size} result(s) at hand")


def _warn_of_skipped(warnings: WarningLog, count: int = 1) -> None:
    warnings.warn_once(
        "skipped", f"skipped {counted(count, 'result')} that only a newer gemmtune understands"
    )
