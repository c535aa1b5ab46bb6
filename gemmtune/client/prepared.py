"""What runs for one problem on one stream. `Client` and the PyTorch integration both launch through this.

The order of choice is `Result.best`, then the Lt library's winner, then `Providers.default`. A solution is
passed over if its provider is missing, does not confirm it, or fails to launch it.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from gemmtune.client.refresher import Refresher
from gemmtune.client.stats import BORROWED, FALLBACK, KEPT_DEFAULT, MISS, TUNED, WarningLog
from gemmtune.errors import LibraryError, Unfit
from gemmtune.model import Problem, Result, Solution
from gemmtune.tuner.backends.protocols import Kernel, Plan
from gemmtune.tuner.confirmation import as_timed, confirm

if TYPE_CHECKING:
    from gemmtune.client.stream_contexts import StreamContext

# These hold for many results at once, as after a library upgrade, so one warning serves for all.
_SHARED_REASONS = ("stale", "renamed", "unavailable", "uncompiled")


class PreparedGemm:
    """It belongs to the thread that bound it. It runs the default until `use` gives it a result."""

    def __init__(
        self,
        problem: Problem,
        context: "StreamContext",
        refresher: Refresher,
        warnings: WarningLog,
        *,
        counted: bool = True,
    ) -> None:
        self._problem, self._context, self._refresher, self._warnings = problem, context, refresher, warnings
        self._counts = context.counts if counted else defaultdict(int)
        self.outcome = MISS  # what a call counts as
        self._plan: Plan | None = None
        self._kernel: Kernel | None = None
        self.stored: Result | None = None  # what the snapshot holds for the problem
        self.version: object = None  # of the snapshot in which `stored` was last looked up
        self.result: Result | None = None  # what runs; it has a `best` only while that is what runs
        self.lacks_binary = False  # whether `best` may still come to run
        self.fallback = ""  # what each call also counts as, if `best` cannot run
        self.is_lossy = False  # whether the result's kernel sums split K in low precision or with atomics

    @property
    def is_current(self) -> bool:
        """False once the results have changed or its resources are freed. Then bind the problem again."""
        return self.version is self._refresher.version

    def launch(
        self,
        a: int,
        b: int,
        c: int,
        d: int,
        vectors: Mapping[str, int] | None = None,
        scalars: tuple[float, float] | None = None,
        outcome: str | None = None,
    ) -> bool:
        """Queue the GEMM and `count` it. The device must be current. `scalars` are alpha and beta.

        False if a stored solution failed to launch. The next choice has then taken its place, and the caller
        may launch again. If the default fails, this raises.
        """
        context, plan, kernel = self._context, self._plan, self._kernel
        if plan is None or kernel is None:
            plan, kernel = self._use_default()
        try:
            if scalars:
                plan.set_scalars(*scalars)
            if vectors:
                plan.set_vectors(vectors)
            kernel.launch(a, b, c, d, context.workspace, context.workspace_bytes, context.stream)
        except LibraryError as error:
            if self.result is None:
                raise
            self._fall_back(self.result, "launch_failed", error)
            return False
        self._counts[outcome or self.outcome] += 1
        if self.fallback:
            self._counts[self.fallback] += 1
        return True

    def count(self, outcome: str | None = None) -> None:
        """Count a call that did not go through `launch`. `outcome` overrules this GEMM's own."""
        self._counts[outcome or self.outcome] += 1
        if self.fallback:
            self._counts[self.fallback] += 1

    def use(self, result: Result) -> None:
        """Run the first of a result's solutions that its provider confirms."""
        fitting = result.within(self._context.workspace_bytes) or result
        best = result.best
        if best is None and not result.has_lt_kernel:
            self.reject("unsupported", "it names no kernel")
            return
        try:
            confirmed = self._confirm(best.solution if best else fitting.solution, result)
        except Unfit as error:
            self._fall_back(result, error.reason, error)
        except LibraryError as error:
            self._fall_back(result, "unsupported", error)
        else:
            # Keep the provider's description: a borrowed solution needs another workspace at this size.
            update = {"solution": confirmed}
            self.result = fitting.model_copy(
                update={"best": best.model_copy(update=update)} if best else update
            )
            own = TUNED if best or self.result.beats_default else KEPT_DEFAULT
            self.outcome = own if result.borrowed_from_n is None else BORROWED
            self.is_lossy = confirmed.lossy_reduction

    def reject(self, reason: str, why: object) -> None:
        """Run the default, and count each call under `reason`."""
        self._drop_kernel()
        self.outcome = reason
        topic = reason if reason in _SHARED_REASONS else (reason, self._problem.key)
        message = f"the stored solution for {self._problem} is not used ({reason}): {why}"
        self._warnings.warn_once(topic, f"{message}; running the default")

    def close(self) -> None:
        self.version = None
        self._drop_kernel()

    def _confirm(self, solution: Solution, result: Result) -> Solution:
        allowed_bytes = self._context.workspace_bytes
        # The stored figure was seen in the tuner's check, and can be more than the library reports.
        if solution.workspace_bytes > allowed_bytes:
            raise Unfit(
                "workspace", f"it needs {solution.workspace_bytes} bytes, and {allowed_bytes} are allowed"
            )
        self._context.providers.require_warm_up(solution.provider, self._context.stream)
        self._plan = self._context.providers.plan(solution.provider, self._problem)
        self._kernel = confirm(self._plan, solution, allowed_bytes)
        if result.borrowed_from_n is None:
            self._kernel = as_timed(self._plan, self._kernel, solution)
        return self._kernel.solution

    def _fall_back(self, result: Result, reason: str, why: object) -> None:
        if result.best and reason in ("uncompiled", "damaged"):
            self.lacks_binary = True
            self._refresher.compiling.hurry(result.best.solution, self._refresher.invalidate_prepared)
        if result.best is None or not result.has_lt_kernel:
            self.reject(reason, why)
            return
        self._drop_kernel()
        provider = result.best.solution.provider
        self.fallback = f"{FALLBACK}{provider}: {reason}"
        # Most causes, such as another version of the provider, hold for every problem. One warning serves.
        topic = (provider, reason)
        message = f"the {provider} solution for {self._problem} is not used ({reason}): {why}"
        self._warnings.warn_once(topic, f"{message}; falling back on the library's own winner")
        self.use(result.model_copy(update={"best": None}))

    def _use_default(self) -> tuple[Plan, Kernel]:
        self._plan, self._kernel = self._context.providers.default(
            self._problem, self._context.workspace_bytes
        )
        return self._plan, self._kernel

    def _drop_kernel(self) -> None:
        if self._plan is not None:
            self._plan.close()
        self._plan = self._kernel = self.result = None
        self.is_lossy = False
