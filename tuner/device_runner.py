"""The Runner on a real device, in the process that owns it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import deepcopy
from functools import cached_property, partialmethod
from itertools import islice

from gemmtune.errors import LibraryError, OutOfMemory, Unfit, Untunable
from gemmtune.model import Problem, Solution
from gemmtune.model.checks import with_other_scalars
from gemmtune.model.solution import LT
from gemmtune.tuner.backends.protocols import Kernel, KernelWithState, Plan
from gemmtune.tuner.buffers import Buffers
from gemmtune.tuner.check_inputs import scalars_for_checking
from gemmtune.tuner.checking import Checker
from gemmtune.tuner.confirmation import as_timed, within
from gemmtune.tuner.providers import Providers
from gemmtune.tuner.pytorch_race import PYTORCH
from gemmtune.tuner.repeatability import require_same_bits
from gemmtune.tuner.runner import Checked, Offer, Rejected, Screened
from gemmtune.tuner.space import ListedSpace, Space
from gemmtune.tuner.timing import Stopwatch, Timer


class DeviceRunner:
    """The default and the space are the Lt library's. A solution runs through the provider that it names."""

    def __init__(
        self, providers: Providers, stopwatch: Stopwatch, problem: Problem, workspace_bytes: int
    ) -> None:
        self._providers, self._stopwatch, self._workspace_bytes = providers, stopwatch, workspace_bytes
        alpha, beta = scalars_for_checking(problem)
        self._problem = problem.replace(alpha=alpha, beta=beta)
        with ExitStack() as stack:
            # A problem that nothing can compute is refused before it takes any memory.
            self._plans = {} if problem.may_lack_lt_kernel else {LT: providers.lt.plan(self._problem)}
            stack.callback(self._close_plans)
            self._buffers = Buffers(stopwatch.runtime, stopwatch.stream, self._problem, workspace_bytes)
            stack.callback(self._buffers.close)
            for plan in self._plans.values():
                self._buffers.attach(plan)
            self._buffers.randomize(all_copies=True)
            self._timer = stack.enter_context(closing(Timer(stopwatch, self._buffers)))
            self._resources = stack.pop_all()
        self._inputs_are_random = True
        self._finalists: dict[Solution, Kernel] = {}

    def default(self, workspace_bytes: int) -> Solution:
        return self._plan(LT).default(workspace_bytes).solution

    def space(self, hints: Sequence[Solution], exhaustive: bool) -> Space:
        own_hints = [hint for hint in hints if hint.provider == LT]
        return self._plan(LT).space(self._workspace_bytes, own_hints, exhaustive=exhaustive)

    def offer_of(self, provider: str, hints: Sequence[Solution], most_compiled: int | None) -> Offer | None:
        own_hints, exhaustive = [hint for hint in hints if hint.provider == provider], most_compiled is None
        try:
            space = self._plan(provider).space(self._workspace_bytes, own_hints, exhaustive=exhaustive)
        except (Unfit, Untunable) as refusal:
            raise Rejected("unsupported", str(refusal)) from refusal
        if not self._providers.compiles(provider):
            return Offer(space) if deepcopy(space).propose() else None  # proposing uses a candidate up
        solutions = list(islice(iter(space.propose, None), most_compiled))
        self._providers.compile(solutions)
        return Offer(ListedSpace(solutions), solutions) if solutions else None

    def await_compilers(self, solutions: Sequence[Solution]) -> list[str]:
        wait(self._providers.compile(solutions))
        return list(filter(None, map(self._providers.compile_fault, solutions)))

    def screen(
        self,
        solution: Solution,
        best_us: float | None,
        allow_lossy: bool,
        limit_bytes: int | None = None,
        *,
        spaced: bool = False,
    ) -> Screened:
        self._restore_random_inputs()
        with self._rejecting():
            plan = self._plan_ready_for(solution)
            if limit_bytes is None:
                kernel = plan.rebuild(solution, self._workspace_bytes)
            else:
                kernel = within(plan, solution, limit_bytes)
            if kernel.solution.lossy_reduction and not allow_lossy:
                raise Rejected("lossy_reduction", "it sums split K in low precision or with atomics")
            return Screened(kernel.solution, *self._timer.screen(kernel, best_us, spaced=spaced))

    spaced_screen = partialmethod(screen, spaced=True)

    def time_us(self, solution: Solution) -> float:
        self._restore_random_inputs()
        with self._rejecting():
            return self._timer.sample_us(self._finalist(solution))

    def spaced_time_us(self, solution: Solution) -> float:
        self._restore_random_inputs()
        with self._rejecting():
            return self._timer.spaced_sample_us(self._finalist(solution))

    def times_under_load_us(self, order: Sequence[Solution], warm_up_s: float) -> list[float]:
        self._restore_random_inputs()
        with self._rejecting():
            return self._timer.samples_under_load_us([self._finalist(each) for each in order], warm_up_s)

    def check(self, solution: Solution, other_scalars: bool = False) -> Checked:
        self._inputs_are_random = False  # the checker writes its own patterns over them
        with self._rejecting():
            plan, kernel = self._plan(solution.provider), self._finalist(solution)
            try:
                checked = self._checker.check(plan, kernel, kernel.solution.workspace_bytes)
            except (Rejected, LibraryError):
                # It may need more workspace than it reports. If it passes with all of it, that is stored.
                if kernel.solution.workspace_bytes == self._workspace_bytes:
                    raise
                checked = self._checker.check(plan, kernel, self._workspace_bytes)
            for variant in with_other_scalars(self._problem) if other_scalars else ():
                self._check_variant(variant, checked.solution)
            # Some of cuBLASLt's kernels for block scales are wrong in ways that vary between launches.
            is_doubtful = self._problem.has_block_scales and not kernel.solution.lossy_reduction
            if isinstance(kernel, KernelWithState) or is_doubtful:
                self._restore_random_inputs()
                require_same_bits(self._stopwatch.runtime, self._buffers, kernel)
            return checked

    def close(self) -> None:
        self._resources.close()

    @cached_property
    def _checker(self) -> Checker:
        return Checker(self._problem, self._buffers)

    def _check_variant(self, variant: Problem, solution: Solution) -> None:
        # Where the library says that it does not support the variant, no export will claim otherwise.
        with suppress(Unfit, Untunable), closing(self._providers.plan(solution.provider, variant)) as plan:
            plan.set_vectors(self._buffers.vectors())
            kernel = plan.rebuild(solution, solution.workspace_bytes)
            self._checker.check_variant(variant, plan, kernel, solution.workspace_bytes)

    def _plan(self, provider: str) -> Plan:
        if provider not in self._plans:
            self._plans[provider] = self._new_plan(provider)
            self._buffers.attach(self._plans[provider])
        return self._plans[provider]

    def _plan_ready_for(self, solution: Solution) -> Plan:
        """A child that has just taken over, or that only checks, has compiled nothing yet."""
        wait(self._providers.compile([solution], urgent=True))
        return self._plan(solution.provider)

    def _new_plan(self, provider: str) -> Plan:
        if provider == LT:
            return self._providers.lt.plan(self._problem)
        if provider != PYTORCH:
            return self._providers.plan(provider, self._problem)
        from gemmtune.tuner.pytorch_calls import PyTorchPlan  # imports PyTorch

        return PyTorchPlan(self._problem, self._providers.device)

    def _finalist(self, solution: Solution) -> Kernel:
        if solution not in self._finalists:
            plan = self._plan_ready_for(solution)
            self._finalists[solution] = as_timed(
                plan, plan.rebuild(solution, self._workspace_bytes), solution
            )
        return self._finalists[solution]

    def _close_plans(self) -> None:
        for plan in self._plans.values():
            plan.close()

    def _restore_random_inputs(self) -> None:
        if not self._inputs_are_random:
            self._buffers.randomize(all_copies=False)
            self._inputs_are_random = True

    @contextmanager
    def _rejecting(self) -> Iterator[None]:
        """Turn the errors that are a candidate's fault into Rejected."""
        try:
            yield
        except Unfit as unfit:
            raise Rejected(
                "workspace" if unfit.reason == "workspace" else "unsupported", str(unfit)
            ) from unfit
        except Untunable as error:  # a solution of the Lt library, which cannot express the problem
            raise Rejected("unsupported", str(error)) from error
        except OutOfMemory:
            raise  # the device's fault, not the candidate's
        except LibraryError as error:
            # If the device itself has faulted, this raises too, and the parent replaces the process.
            self._stopwatch.runtime.synchronize(self._stopwatch.stream)
            raise Rejected("launch_failed", str(error)) from error
