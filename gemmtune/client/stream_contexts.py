"""Library handles and workspace. Each thread has its own for each stream, so a launch needs no lock."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gemmtune.errors import GemmtuneError
from gemmtune.model import Problem, Result, Settings
from gemmtune.tuner.backends.protocols import Kernel, Library, Plan
from gemmtune.tuner.devices import Device, open_library

# A server meets thousands of token counts, and each keeps descriptors in the library.
MAX_BINDINGS = 8192


class NotPrepared(GemmtuneError):
    """Graph capture needs something that can only be made outside it."""


@dataclass(slots=True, eq=False)
class Binding:
    """What one lane runs for one problem. Valid while `version` is the feed's."""

    lane: "StreamContext"
    problem: Problem
    version: object
    stored: Result | None
    outcome: str = "miss"  # or hit, borrowed, or the reason for a rejection
    result: Result | None = None  # once the library has confirmed it
    plan: Plan | None = None
    kernel: Kernel | None = None

    def close(self) -> None:
        self.version = None
        if self.plan is not None:
            self.plan.close()
        self.plan = self.kernel = None


class StreamContext:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.workspace = 0
        self.workspace_bytes = 0
        self.captured = False
        self.counts: Counter[str] = Counter()
        self.bindings: dict[str, Binding] = {}

    def keep(self, key: str, binding: Binding) -> None:
        if key in self.bindings:
            self.bindings.pop(key).close()
        elif len(self.bindings) >= MAX_BINDINGS:
            self.bindings.pop(next(iter(self.bindings))).close()
        self.bindings[key] = binding

    def close(self) -> None:
        while self.bindings:
            self.bindings.popitem()[1].close()
        if self.workspace:
            self.library.runtime.free(self.workspace)
        self.library.close()


# Graphs point to these lanes' memory, and nothing tells us when the last of them is destroyed.
_held_by_graphs: list[StreamContext] = []


class StreamContexts:
    """The lanes of one device. One more is kept spare, since nothing can be allocated during a capture."""

    def __init__(self, device: Device, workspace_bytes: int | None) -> None:
        self._device = device
        self._first = open_library(device)
        self.target = self._first.target
        self.runtime = self._first.runtime
        self.workspace_bytes = Settings(workspace_bytes=workspace_bytes).workspace_on(self.target)
        # A thread's number is reused after it ends, so short-lived threads do not pile up lanes.
        self._lanes: dict[tuple[int, int | None], StreamContext] = {}
        self._spares: list[StreamContext] = []
        self._released_counts: Counter[str] = Counter()
        with self.on_device():
            self.restock()

    @contextmanager
    def on_device(self) -> Iterator[None]:
        before = self.runtime.make_current()
        try:
            yield
        finally:
            self.runtime.select(before)

    def get(self, stream: int | None, *, capturing: bool) -> StreamContext:
        """This thread's lane for a stream. That for no stream only validates, and has no workspace."""
        key = (threading.get_ident(), stream)
        if key not in self._lanes:
            self._lanes[key] = self._take_spare() if capturing else self._open(stream is not None)
        lane = self._lanes[key]
        lane.captured |= capturing
        return lane

    @property
    def has_spare(self) -> bool:
        return bool(self._spares)

    def restock(self) -> None:
        if not self._spares:
            self._spares.append(self._open(with_workspace=True))

    def counts(self) -> Counter[str]:
        total = self._released_counts.copy()
        for lane in list(self._lanes.values()):
            total.update(dict(lane.counts))
        return total

    def release(self, stream: int | None, *, graphs_destroyed: bool) -> None:
        with self.on_device():
            for key in [key for key in list(self._lanes) if key[1] == stream]:
                lane = self._lanes.pop(key)
                self._released_counts.update(lane.counts)
                if lane.captured and not graphs_destroyed:
                    _held_by_graphs.append(lane)
                else:
                    lane.close()

    def close(self, *, graphs_destroyed: bool) -> None:
        for stream in {stream for _, stream in list(self._lanes)}:
            self.release(stream, graphs_destroyed=graphs_destroyed)
        with self.on_device():
            while self._spares:
                self._spares.pop().close()
        self._first.close()

    def forget(self) -> None:
        """After a fork: the handles and the counts are the parent's."""
        self._lanes, self._spares, self._released_counts = {}, [], Counter()

    def _take_spare(self) -> StreamContext:
        try:
            return self._spares.pop()
        except IndexError:
            raise NotPrepared(
                "this stream has no workspace yet; call client.prepare(stream) before capturing it"
            ) from None

    def _open(self, with_workspace: bool) -> StreamContext:
        lane = StreamContext(open_library(self._device))
        if with_workspace and self.workspace_bytes:
            try:
                lane.workspace = lane.library.runtime.allocate(self.workspace_bytes)
            except GemmtuneError:
                lane.close()
                raise
            lane.workspace_bytes = self.workspace_bytes
        return lane
