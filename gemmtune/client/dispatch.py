"""Finding a problem's stored result, and preparing it for the calling thread and its stream."""

from contextlib import AbstractContextManager

from gemmtune.client.options import Options
from gemmtune.client.prepared import PreparedGemm
from gemmtune.client.refresher import Refresher
from gemmtune.client.stats import MISS, WarningLog
from gemmtune.client.stream_contexts import StreamContext, StreamContexts
from gemmtune.errors import GemmtuneError
from gemmtune.model import Problem, Result
from gemmtune.tuner.backends.protocols import on_device
from gemmtune.tuner.confirmation import staleness


class Dispatcher:
    def __init__(
        self, contexts: StreamContexts, refresher: Refresher, warnings: WarningLog, options: Options
    ) -> None:
        self.contexts = contexts
        self.refresher = refresher
        self.warnings = warnings
        self._options = options
        self.closed = False

    def on_device(self) -> AbstractContextManager[None]:
        """Binding and launching need the client's device to be current."""
        return on_device(self.contexts.runtime)

    def bind(self, problem: Problem, stream: int | None) -> PreparedGemm:
        """What this thread runs for a problem on a stream. With no stream, it cannot be launched."""
        self.check_open()
        # A grouped key covers a range of n, but a plan has its own n built in.
        context, key = self.context(stream), (problem.key, problem.n)
        prepared = context.prepared.get(key)
        if prepared is None or not prepared.is_current:
            # Read the version first. If a refresh comes in between, the next call then looks again.
            version = self.refresher.version
            stored = self._look_up(problem)
            if prepared is None or prepared.stored != stored or prepared.lacks_binary:
                prepared = self._prepare(problem, stored, context)
                context.prepared.replace(key, prepared)
            prepared.version = version
        return prepared

    def bind_when_compiled(self, problem: Problem, stream: int) -> PreparedGemm:
        """For a caller whose kernel must not change later. It waits, within the client's limit."""
        self.bind(problem, stream).version = None
        self.refresher.compiling.wait()
        return self.bind(problem, stream)

    def bind_default(self, problem: Problem, stream: int) -> PreparedGemm:
        """For a GEMM of our own, which is neither looked up nor counted. The caller closes it."""
        return PreparedGemm(problem, self.context(stream), self.refresher, self.warnings, counted=False)

    def context(self, stream: int | None) -> StreamContext:
        capturing = stream is not None and self.contexts.runtime.is_capturing(stream)
        had_spare = self.contexts.has_spare
        context = self.contexts.get(stream, capturing=capturing)
        if stream is not None and not capturing:
            self.contexts.ensure_spare()
        elif had_spare and not self.contexts.has_spare:
            # A capture took the spare context. Make callers bind again, since a bind outside a capture
            # opens a new spare.
            self.refresher.invalidate_prepared()
        return context

    def check_open(self) -> None:
        if self.closed:
            raise GemmtuneError("this client is closed; make a new one")

    def close(self, *, graphs_destroyed: bool = False) -> None:
        if not self.closed:
            self.closed = True
            self.refresher.close()
            self.contexts.close(graphs_destroyed=graphs_destroyed)

    def _look_up(self, problem: Problem) -> Result | None:
        self.refresher.keep_running()
        index = self.refresher.index
        stored = index.find(problem)
        if stored is None or stored.target != self.contexts.target:
            self.refresher.report(problem, index)
            if self._options.borrow:
                return index.borrow(problem, self.contexts.workspace_bytes) or stored
        return stored

    def _prepare(self, problem: Problem, stored: Result | None, context: StreamContext) -> PreparedGemm:
        prepared = PreparedGemm(problem, context, self.refresher, self.warnings)
        prepared.stored = stored
        if stored is None:
            if not self._options.disable:
                message = f"{problem} is not tuned; running the default (stats() counts further misses)"
                self.warnings.warn_once(MISS, message)
        elif why := staleness(stored, self.contexts.target):
            prepared.reject("stale", f"{why}. `gemmtune retune` carries results over")
        elif not (stored.verified or self._options.allow_unverified):
            prepared.reject("unverified", "its numbers were never checked")
        else:
            prepared.use(stored)
        return prepared
