"""Provider handles and workspace. Each thread has its own for each stream, so a launch needs no lock."""

import threading
from collections import Counter, defaultdict

from cachetools import FIFOCache

from gemmtune.client.prepared import PreparedGemm
from gemmtune.errors import GemmtuneError
from gemmtune.model import Settings
from gemmtune.tuner.backends.protocols import Runtime, on_device
from gemmtune.tuner.devices import Device
from gemmtune.tuner.providers import Providers

# For each context. A server meets thousands of token counts, and each keeps descriptors in the library.
MAX_PREPARED = 8192


class NotPrepared(GemmtuneError):
    """Graph capture needs something that can only be made outside it."""


class _PreparedCache(FIFOCache[str, PreparedGemm]):
    """By problem key. It closes the GEMMs that it evicts or replaces."""

    def popitem(self) -> tuple[str, PreparedGemm]:
        key, prepared = super().popitem()
        prepared.close()
        return key, prepared

    def replace(self, key: str, prepared: PreparedGemm) -> None:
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
        if self.workspace:
            self._runtime.free(self.workspace)
        self.providers.close()


# Captured graphs point to these contexts' memory, and nothing tells us when the last graph is destroyed.
_held_by_graphs: list[StreamContext] = []


class StreamContexts:
    """The contexts of one device. One more is kept spare, since nothing can be allocated during a capture."""

    def __init__(self, device: Device, runtime: Runtime, workspace_bytes: int | None) -> None:
        self.runtime = runtime
        self._providers = Providers(device, runtime)
        self.target = self._providers.lt.target
        self.workspace_bytes = Settings(workspace_bytes=workspace_bytes).workspace_on(self.target)
        # By thread and stream. A thread's number is reused after it ends, so contexts do not pile up.
        self._contexts: dict[tuple[int, int | None], StreamContext] = {}
        self._spares: list[StreamContext] = []
        self.other_counts: Counter[str] = Counter()  # of released contexts, and of calls that needed none
        with on_device(runtime):
            self.ensure_spare()

    def get(self, stream: int | None, *, capturing: bool) -> StreamContext:
        """This thread's context for a stream. The one for no stream only confirms solutions."""
        key = (threading.get_ident(), stream)
        if key not in self._contexts:
            new = self._take_spare() if capturing else self._open(with_workspace=stream is not None)
            new.stream = stream or 0
            self._contexts[key] = new
        context = self._contexts[key]
        context.captured |= capturing
        return context

    @property
    def has_spare(self) -> bool:
        return bool(self._spares)

    def ensure_spare(self) -> None:
        # The null stream counts as captured while any blocking stream is, even another thread's.
        if not self._spares and not self.runtime.is_capturing(0):
            self._spares.append(self._open(with_workspace=True))

    def counts(self) -> Counter[str]:
        total = self.other_counts.copy()
        for context in list(self._contexts.values()):
            total.update(dict(context.counts))  # a copy, as its thread may be adding to it
        return total

    def release(self, stream: int | None, *, graphs_destroyed: bool) -> None:
        with on_device(self.runtime):
            for key in [key for key in list(self._contexts) if key[1] == stream]:
                context = self._contexts.pop(key)
                self.other_counts.update(context.counts)
                if context.captured and not graphs_destroyed:
                    _held_by_graphs.append(context)
                else:
                    context.close()

    def close(self, *, graphs_destroyed: bool) -> None:
        for stream in {stream for _, stream in list(self._contexts)}:
            self.release(stream, graphs_destroyed=graphs_destroyed)
        with on_device(self.runtime):
            while self._spares:
                self._spares.pop().close()
            self._providers.close()

    def after_fork(self) -> None:
        """Drop the parent's handles and counts, without closing anything."""
        self._contexts, self._spares, self.other_counts = {}, [], Counter()

    def _take_spare(self) -> StreamContext:
        try:
            return self._spares.pop()
        except IndexError:
            raise NotPrepared(
                "this stream has no workspace yet; call client.prepare(stream) before capturing it"
            ) from None

    def _open(self, *, with_workspace: bool) -> StreamContext:
        context = StreamContext(self.runtime, self._providers.open_another(), self.workspace_bytes)
        if with_workspace and self.workspace_bytes:
            try:
                context.workspace = self.runtime.allocate(self.workspace_bytes)
            except GemmtuneError:
                context.close()
                raise
        return context
