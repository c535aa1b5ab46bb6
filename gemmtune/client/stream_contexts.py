"""Provider handles and workspace. Each thread has its own for each stream, so a launch needs no lock."""

import threading
import weakref
from collections import Counter, defaultdict

from cachetools import FIFOCache

from gemmtune.client.prepared import PreparedGemm
from gemmtune.errors import GemmtuneError
from gemmtune.model import Settings
from gemmtune.tuner.backends.protocols import Runtime, beside_captures, on_device
from gemmtune.tuner.devices import Device
from gemmtune.tuner.providers import Providers

# For each context. A server meets thousands of token counts, and each keeps descriptors in the library.
MAX_PREPARED = 8192
# A new thread usually gets the number of one that has just ended, and then takes over its context for free.
MAX_UNOWNED = 4

# A thread's number and a stream.
_Key = tuple[int, int | None]
# A problem's key and its n.
_ProblemId = tuple[str, int]


class NotPrepared(GemmtuneError):
    """Graph capture needs something that can only be made outside it."""


class _PreparedCache(FIFOCache[_ProblemId, PreparedGemm]):
    """It closes the GEMMs that it evicts or replaces."""

    def popitem(self) -> tuple[_ProblemId, PreparedGemm]:
        key, prepared = super().popitem()
        prepared.close()
        return key, prepared

    def replace(self, key: _ProblemId, prepared: PreparedGemm) -> None:
        if key in self:
            self.pop(key).close()
        self[key] = prepared


class StreamContext:
    """What one thread needs to launch on one stream."""

    def __init__(self, runtime: Runtime, providers: Providers, workspace_bytes: int) -> None:
        self._runtime = runtime
        self.providers = providers
        self.stream = 0
        self.workspace = 0  # not allocated in a context that only confirms solutions
        self.workspace_bytes = workspace_bytes
        self.captured = False
        self.counts: defaultdict[str, int] = defaultdict(int)  # by outcome; faster to add to than a Counter
        self.prepared = _PreparedCache(MAX_PREPARED)

    def close(self) -> None:
        while self.prepared:
            self.prepared.popitem()
        with beside_captures(self._runtime):
            if self.workspace:
                self._runtime.free(self.workspace)
            self.providers.close()


# Captured graphs point to these contexts' memory, and nothing tells us when the last graph is destroyed.
_held_by_graphs: list[StreamContext] = []


class _ThreadLife:
    """Only a thread's local storage holds this, so it goes when the thread ends."""

    def __init__(self, owned: dict[_Key, StreamContext], unowned: dict[_Key, StreamContext]) -> None:
        weakref.finalize(self, _disown, threading.get_ident(), owned, unowned).atexit = False


def _disown(thread: int, owned: dict[_Key, StreamContext], unowned: dict[_Key, StreamContext]) -> None:
    """Frees nothing, since freeing waits for the device and would hold up the thread's end."""
    for key, context in owned.copy().items():
        # What a graph points to stays until `release` or `close` says that the graph is gone.
        if key[0] == thread and not context.captured:
            # The next thread with this number must bind, and so take the context over, before it launches.
            for prepared in list(context.prepared.values()):
                prepared.version = None
            if owned.pop(key, None):
                unowned[key] = context


class StreamContexts:
    """The contexts of one device. One more is kept spare, since nothing can be allocated during a capture."""

    def __init__(self, device: Device, runtime: Runtime, workspace_bytes: int | None) -> None:
        self.runtime = runtime
        with beside_captures(runtime):
            self.providers = Providers(device, runtime)
        self.target = self.providers.lt.target
        self.workspace_bytes = Settings(workspace_bytes=workspace_bytes).workspace_on(self.target)
        self._contexts: dict[_Key, StreamContext] = {}
        # The contexts of finished threads, oldest first. Popping one is atomic, so no lock is needed.
        self._unowned: dict[_Key, StreamContext] = {}
        self._threads = threading.local()
        self._spares: list[StreamContext] = []
        self.other_counts: Counter[str] = Counter()  # of released contexts, and of calls that needed none
        with on_device(runtime):
            self.ensure_spare()

    def get(self, stream: int | None, *, capturing: bool) -> StreamContext:
        """This thread's context for a stream. The one for no stream only confirms solutions."""
        key = (threading.get_ident(), stream)
        context = self._contexts.get(key) or self._own(key, capturing=capturing)
        if len(self._unowned) > MAX_UNOWNED and stream is not None and not capturing:
            self._free_unowned()
        context.captured |= capturing
        return context

    @property
    def has_spare(self) -> bool:
        return bool(self._spares)

    @property
    def need_upkeep(self) -> bool:
        """Whether the next binding has a spare to open, or finished threads' contexts to free."""
        return not self._spares or len(self._unowned) > MAX_UNOWNED

    def ensure_spare(self) -> None:
        # The null stream counts as captured while any blocking stream is, even another thread's.
        if not self._spares and not self.runtime.is_capturing(0):
            self._spares.append(self._open(with_workspace=True))

    def counts(self) -> Counter[str]:
        total = self.other_counts.copy()
        for context in self._all().values():
            total.update(dict(context.counts))  # a copy, as its thread may be adding to it
        return total

    def release(self, stream: int | None, *, graphs_destroyed: bool) -> None:
        with on_device(self.runtime):
            for key in [key for key in self._all() if key[1] == stream]:
                if context := self._contexts.pop(key, None) or self._unowned.pop(key, None):
                    self._discard(context, graphs_destroyed=graphs_destroyed)

    def close(self, *, graphs_destroyed: bool) -> None:
        for stream in {stream for _, stream in self._all()}:
            self.release(stream, graphs_destroyed=graphs_destroyed)
        with on_device(self.runtime), beside_captures(self.runtime):
            while self._spares:
                self._spares.pop().close()
            self.providers.close()

    def after_fork(self) -> None:
        """Drop the parent's handles and counts, without closing anything."""
        self._contexts, self._spares, self.other_counts = {}, [], Counter()
        self._unowned, self._threads = {}, threading.local()

    def _all(self) -> dict[_Key, StreamContext]:
        return self._contexts.copy() | self._unowned.copy()

    def _own(self, key: _Key, *, capturing: bool) -> StreamContext:
        if not hasattr(self._threads, "life"):
            self._threads.life = _ThreadLife(self._contexts, self._unowned)
        stream = key[1]
        context = self._unowned.pop(key, None)
        if context is None:
            context = self._take_spare() if capturing else self._open(with_workspace=stream is not None)
            context.stream = stream or 0
        self._contexts[key] = context
        return context

    def _free_unowned(self) -> None:
        """Called before a launch outside a capture, which is when `_open` may allocate too."""
        if self.runtime.is_capturing(0):
            return
        for key in list(self._unowned)[:-MAX_UNOWNED]:
            if context := self._unowned.pop(key, None):
                self._discard(context, graphs_destroyed=False)

    def _discard(self, context: StreamContext, *, graphs_destroyed: bool) -> None:
        self.other_counts.update(context.counts)
        if context.captured and not graphs_destroyed:
            _held_by_graphs.append(context)
        else:
            context.close()

    def _take_spare(self) -> StreamContext:
        try:
            return self._spares.pop()
        except IndexError:
            raise NotPrepared(
                "this stream has no workspace yet; call client.prepare(stream) before capturing it"
            ) from None

    def _open(self, *, with_workspace: bool) -> StreamContext:
        with beside_captures(self.runtime):
            context = StreamContext(self.runtime, self.providers.open_another(), self.workspace_bytes)
            if with_workspace and self.workspace_bytes:
                try:
                    context.workspace = self.runtime.allocate(self.workspace_bytes)
                except GemmtuneError:
                    context.close()
                    raise
        return context
