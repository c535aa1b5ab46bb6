"""Asking the libraries in this process whether a stored solution is still the kernel that was tuned.

Nothing may run or be exported without this: hipBLASLt launches any index that it is given, even another
build's. Nothing is launched here.
"""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from gemmtune.errors import LibraryError, Unfit, Untunable
from gemmtune.model import Problem, Result, Solution, Target
from gemmtune.tuner.backends.protocols import Kernel, Library, Plan

if TYPE_CHECKING:  # a provider may itself confirm the library's solutions
    from gemmtune.tuner.providers import Providers


class Validity(NamedTuple):
    """`stale`: tuned on another target. `invalid`: the target matches, but the library refuses it."""

    status: Literal["valid", "stale", "invalid"]
    reason: str | None = None
    detail: str = ""


@dataclass(frozen=True, slots=True)
class _Limited:
    solution: Solution
    kernel: Kernel
    limit_bytes: int

    def launch(
        self, a: int, b: int, c: int, d: int, workspace: int, workspace_bytes: int, stream: int
    ) -> None:
        self.kernel.launch(a, b, c, d, workspace, min(workspace_bytes, self.limit_bytes), stream)


def confirm(plan: Plan, solution: Solution, workspace_bytes: int) -> Kernel:
    """The kernel of a stored solution, if the plan's provider recognises and supports it. Raises Unfit.

    A record can be wrong about its target, so this is needed even when the targets match.
    """
    if solution.provider != plan.provider:
        raise Unfit("unknown", f"{solution} belongs to the provider {solution.provider}, not {plan.provider}")
    if solution.index is not None and not solution.name:
        raise Unfit("unknown", f"{solution} is stored without a name, so it cannot be recognised")
    return plan.rebuild(solution, workspace_bytes)


def as_timed(plan: Plan, kernel: Kernel, timed: Solution) -> Kernel:
    """`kernel`, held to the workspace that it had when it was timed and checked as `timed`.

    A Stream-K kernel divides its work in one way if the workspace is large enough, and in another if not.
    """
    if kernel.solution.workspace_bytes > timed.workspace_bytes:
        with suppress(Unfit):
            return within(plan, timed, timed.workspace_bytes)
    return kernel


def within(plan: Plan, solution: Solution, limit_bytes: int) -> Kernel:
    """A kernel that is never offered more than this much workspace. Raises Unfit."""
    kernel = plan.rebuild(solution, limit_bytes)
    return _Limited(kernel.solution, kernel, limit_bytes)


def examine(library: Library, result: Result) -> Validity:
    """Whether a result's Lt winner can run here, within the workspace that it was tuned for."""
    if why := staleness(result, library.target):
        return Validity("stale", "stale", why)
    return _validity(library.plan, result, result.solution)


def examine_best(providers: "Providers", result: Result) -> Validity | None:
    """The same for the result's `best`, if it has one. Where that is invalid, clients run the Lt winner."""
    if result.best is None:
        return None
    if why := staleness(result, providers.lt.target):
        return Validity("stale", "stale", why)
    solution = result.best.solution
    return _validity(partial(providers.plan, solution.provider), result, solution)


def _validity(plan_for: Callable[[Problem], Plan], result: Result, solution: Solution) -> Validity:
    try:
        with closing(plan_for(result.problem)) as plan:
            confirm(plan, solution, result.settings.workspace_on(result.target))
    except Unfit as error:
        if error.reason != "uncompiled":  # a client compiles it before it is needed
            return Validity("invalid", error.reason, str(error))
    except (Untunable, LibraryError) as error:
        return Validity("invalid", "unsupported", str(error))
    return Validity("valid")


def staleness(result: Result, target: Target) -> str | None:
    """How the target that a result was tuned on differs from this one, if it does."""
    differences = target.differences(result.target)
    return f"it was tuned with {'; '.join(differences)}" if differences else None
