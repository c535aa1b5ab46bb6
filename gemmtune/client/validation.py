"""Having the loaded library confirm a stored result. It would launch a foreign index without complaint."""

from contextlib import closing
from typing import Literal, NamedTuple

from gemmtune.errors import LibraryError, Unfit, Untunable
from gemmtune.model import Result, Target
from gemmtune.tuner.backends.protocols import Kernel, Library, Plan


class Verdict(NamedTuple):
    status: Literal["valid", "stale", "invalid"]
    reason: str | None = None
    detail: str = ""


def examine(library: Library, result: Result) -> Verdict:
    """Whether a result can run here, within the workspace that it was tuned for. Launches nothing."""
    if why := staleness(result, library.target):
        return Verdict("stale", "stale", why)
    try:
        with closing(library.plan(result.problem)) as plan:
            confirm(plan, result, result.settings.workspace_on(library.target))
    except Unfit as error:
        return Verdict("invalid", error.reason, str(error))
    except (Untunable, LibraryError) as error:
        return Verdict("invalid", "unsupported", str(error))
    return Verdict("valid")


def staleness(result: Result, target: Target) -> str | None:
    """How the target that a result was tuned on differs from this one, if it does."""
    differences = target.differences(result.target)
    return f"it was tuned with {'; '.join(differences)}" if differences else None


def confirm(plan: Plan, result: Result, workspace_bytes: int) -> Kernel:
    """Raises Unfit. A record can be wrong about its target, so this is needed even when that matches."""
    if result.solution.index is not None and not result.solution.name:
        raise Unfit("unknown", f"{result.solution} is stored without a name, so it cannot be recognised")
    return plan.rebuild(result.solution, workspace_bytes)
