"""Deciding what runs for a problem: a result that the library has confirmed, or else the default."""

from gemmtune.client.options import Options
from gemmtune.client.refresher import Refresher
from gemmtune.client.stats import WarningLog
from gemmtune.client.stream_contexts import Binding, StreamContext, StreamContexts
from gemmtune.errors import GemmtuneError, LibraryError, Unfit, Untunable
from gemmtune.model import Problem, Result
from gemmtune.tuner.backends.protocols import Kernel, Plan
from gemmtune.tuner.confirmation import confirm, staleness


class Dispatcher:
    def __init__(self, lanes: StreamContexts, feed: Refresher, notices: WarningLog, options: Options) -> None:
        self.lanes = lanes
        self.feed = feed
        self.notices = notices
        self.options = options
        self.closed = False

    def bind(self, problem: Problem, stream: int | None) -> Binding:
        """This thread's binding for a problem on a stream. The device must be current."""
        self.check_open()
        lane = self.lane(stream)
        version = self.feed.version  # before the index, which a refresh replaces first
        key = problem.key
        binding = lane.bindings.get(key)
        if binding is None or binding.version is not version:
            stored = self._look_up(problem)
            if binding is None or binding.stored != stored:
                binding = Binding(lane, problem, version, stored)
                self._judge(binding)
                lane.keep(key, binding)
            binding.version = version
        return binding

    def check_open(self) -> None:
        if self.closed:
            raise GemmtuneError("this client is closed; make a new one")

    def prepared(self, binding: Binding) -> tuple[Plan, Kernel]:
        """The confirmed kernel, or the library's own pick."""
        if binding.plan is None:
            binding.plan = binding.lane.library.plan(binding.problem)
        if binding.kernel is None:
            binding.kernel = binding.plan.default(self.lanes.workspace_bytes)
        return binding.plan, binding.kernel

    def reject(self, binding: Binding, reason: str, why: object) -> None:
        binding.outcome, binding.result, binding.kernel = reason, None, None
        # All results of an older library are stale at once, and one warning says it for all.
        topic = reason if reason == "stale" else (reason, binding.problem.key)
        self.notices.warn_once(
            topic,
            f"the stored solution for {binding.problem} is not used ({reason}): {why}; running the default",
        )

    def close(self, *, graphs_destroyed: bool = False) -> None:
        if not self.closed:
            self.closed = True
            self.feed.close()
            self.lanes.close(graphs_destroyed=graphs_destroyed)

    def lane(self, stream: int | None) -> StreamContext:
        capturing = stream is not None and self.lanes.runtime.is_capturing(stream)
        had_spare = self.lanes.has_spare
        lane = self.lanes.get(stream, capturing=capturing)
        if stream is not None and not capturing:
            self.lanes.restock()
        elif had_spare and not self.lanes.has_spare:
            self.feed.expire_bindings()  # so that the next call outside a capture comes here to restock
        return lane

    def _look_up(self, problem: Problem) -> Result | None:
        self.feed.keep_running()
        index = self.feed.index
        stored = index.find(problem)
        if stored is None or stored.target != self.lanes.target:
            self.feed.report(problem)
            if self.options.borrow:
                return index.borrow(problem, self.lanes.workspace_bytes) or stored
        return stored

    def _judge(self, binding: Binding) -> None:
        stored, workspace_bytes = binding.stored, self.lanes.workspace_bytes
        if stored is None:
            if not self.options.disable:
                message = (
                    f"{binding.problem} is not tuned; running the default (stats() counts further misses)"
                )
                self.notices.warn_once("miss", message)
        elif why := staleness(stored, self.lanes.target):
            self.reject(binding, "stale", f"{why}. `gemmtune retune` carries results over")
        elif not (stored.verified or self.options.allow_unverified):
            self.reject(binding, "unverified", "its numbers were never checked")
        elif (fitting := stored.within(workspace_bytes)) is None:
            needed = stored.solution.workspace_bytes
            self.reject(binding, "workspace", f"it needs {needed} bytes, and {workspace_bytes} are allowed")
        else:
            self._confirm(binding, fitting)

    def _confirm(self, binding: Binding, result: Result) -> None:
        try:
            binding.plan = binding.lane.library.plan(binding.problem)
            binding.kernel = confirm(binding.plan, result.solution, self.lanes.workspace_bytes)
        except Unfit as error:
            self.reject(binding, error.reason, error)
        except (Untunable, LibraryError) as error:
            self.reject(binding, "unsupported", error)
        else:
            binding.outcome = "hit" if result.borrowed_from_n is None else "borrowed"
            # A borrowed solution needs another workspace at this size than at its own.
            binding.result = result.model_copy(update={"solution": binding.kernel.solution})
