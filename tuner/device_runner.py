"""The bench on a real device, in the process that owns it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property

from gemmtune.errors import LibraryError, OutOfMemory, Unfit
from gemmtune.model import Problem, Solution
from gemmtune.tuner.backends.protocols import Kernel, Library
from gemmtune.tuner.buffers import Buffers
from gemmtune.tuner.checking import Checker
from gemmtune.tuner.reference import telling_scalars
from gemmtune.tuner.runner import Checked, Rejected, Screened
from gemmtune.tuner.space import Space
from gemmtune.tuner.timing import Stopwatch, Timer


class DeviceRunner:
    def __init__(
        self, library: Library, stopwatch: Stopwatch, problem: Problem, workspace_bytes: int
    ) -> None:
        self._stopwatch, self._workspace_bytes = stopwatch, workspace_bytes
        alpha, beta = telling_scalars(problem)
        self._problem = problem.replace(alpha=alpha, beta=beta)
        with ExitStack() as stack:
            self._plan = stack.enter_context(closing(library.plan(self._problem)))
            self._buffers = Buffers(library.runtime, stopwatch.stream, self._problem, workspace_bytes)
            stack.callback(self._buffers.close)
            self._plan.set_vectors(*self._buffers.vectors())
            self._buffers.randomize(all_copies=True)
            self._timer = stack.enter_context(closing(Timer(stopwatch, self._buffers)))
            self._resources = stack.pop_all()
        self._holds_patterns = False
        self._finalists: dict[Solution, Kernel] = {}

    def default(self, workspace_bytes: int) -> Solution:
        return self._plan.default(workspace_bytes).solution

    def space(self, hints: Sequence[Solution], exhaustive: bool) -> Space:
        return self._plan.space(self._workspace_bytes, hints, exhaustive=exhaustive)

    def screen(self, solution: Solution, best_us: float | None, allow_lossy: bool) -> Screened:
        self._restore_noise()
        with self._rejecting():
            kernel = self._plan.rebuild(solution, self._workspace_bytes)
            if kernel.solution.lossy_reduction and not allow_lossy:
                raise Rejected("lossy_reduction", "it sums split K in low precision or with atomics")
            return Screened(kernel.solution, self._timer.screen_us(kernel, best_us))

    def time_us(self, solution: Solution) -> float:
        self._restore_noise()
        with self._rejecting():
            return self._timer.sample_us(self._finalist(solution))

    def check(self, solution: Solution) -> Checked:
        self._holds_patterns = True
        with self._rejecting():
            kernel = self._finalist(solution)
            try:
                return self._checker.check(kernel, kernel.solution.workspace_bytes)
            except (Rejected, LibraryError):
                # It may only have understated its workspace, in which case it is stored as needing all.
                if kernel.solution.workspace_bytes == self._workspace_bytes:
                    raise
                return self._checker.check(kernel, self._workspace_bytes)

    def close(self) -> None:
        self._resources.close()

    @cached_property
    def _checker(self) -> Checker:
        return Checker(self._problem, self._buffers)

    def _finalist(self, solution: Solution) -> Kernel:
        if solution not in self._finalists:
            self._finalists[solution] = self._plan.rebuild(solution, self._workspace_bytes)
        return self._finalists[solution]

    def _restore_noise(self) -> None:
        if self._holds_patterns:
            self._buffers.randomize(all_copies=False)
            self._holds_patterns = False

    @contextmanager
    def _rejecting(self) -> Iterator[None]:
        try:
            yield
        except Unfit as unfit:
            raise Rejected(
                "workspace" if unfit.reason == "workspace" else "unsupported", str(unfit)
            ) from unfit
        except OutOfMemory:
            raise  # the device's fault, not the candidate's
        except LibraryError as error:
            # After a fault on the device this raises too, and the process has to be replaced.
            self._stopwatch.runtime.synchronize(self._stopwatch.stream)
            raise Rejected("launch_failed", str(error)) from error
