"""Whether a tool would run a row's kernel as it was timed, with the right output for all that it serves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from gemmtune.errors import Unfit, Untunable
from gemmtune.formats.exports.exporter import Exporter, NoRow, NotExportable, Workspace
from gemmtune.model import Problem, Rejection, Result, Solution, Target
from gemmtune.model.checks import was_checked_for
from gemmtune.model.solution import ROCBLAS
from gemmtune.units import format_bytes


class Gpu(Protocol):
    """What an export asks of this machine's GPU. Each call raises Untunable if it cannot be answered."""

    @property
    def target(self) -> Target: ...

    def confirm(self, problem: Problem, solution: Solution) -> None:
        """Raise Unfit unless the library recognises a stored solution, and supports it for the problem."""

    def is_listed(self, problem: Problem, solution: Solution) -> bool:
        """Whether the library names the kernel when it is asked for all that suit the problem."""

    def needed_bytes(self, problem: Problem, solution: Solution, offered_bytes: int) -> int:
        """The kernel's workspace when it is offered that much. Raises Unfit."""

    def check(self, problem: Problem, solution: Solution, workspace_bytes: int) -> Rejection | None:
        """Launch it and compare its output with a reference. This takes far longer than the other calls."""


@dataclass(frozen=True, slots=True)
class RowChecks:
    """`gpu` is the target's own."""

    exporter: Exporter
    gpu: Gpu

    def require_runs_as_timed(self, problem: Problem, solution: Solution) -> None:
        """`problem` is the one that `solution` was tuned for. Raises NoRow."""
        try:
            self.gpu.confirm(problem, solution)
            if self.exporter.takes_only_listed and not self.gpu.is_listed(problem, solution):
                raise NoRow(
                    "unfit",
                    f"the library does not list {solution} here, so the tool would not know it; "
                    "were other TENSILE_* variables set when it was tuned?",
                )
            needed_bytes = self.needed_bytes(problem, solution)
        except (Unfit, Untunable) as error:
            raise _refusal(error, str(error)) from error
        # A Stream-K kernel that is offered less than it wants reports no workspace, and runs other code.
        if needed_bytes != solution.workspace_bytes:
            raise NoRow(
                "workspace",
                f"{solution} was timed with {format_bytes(solution.workspace_bytes)} of workspace, but the "
                f"tool would run a variant of it that takes {format_bytes(needed_bytes)}",
            )

    def require_right(self, stored: Result, solution: Solution, served: Sequence[Problem]) -> None:
        """Check one of the result's solutions for each problem that its search did not. Raises NoRow."""
        # The library's answers are quick, so all of them come before the first launch.
        unchecked = [problem for problem in served if self._needs_check(stored, solution, problem)]
        for problem in unchecked:
            try:
                rejection = self.gpu.check(problem, solution, self._workspace(problem, solution).most_bytes)
            except Untunable as error:
                if not error.permanent:  # leaving rows out would strip a good file beside a busy application
                    raise NotExportable(
                        f"the row for {stored.problem} could not be checked: {error}"
                    ) from error
                raise NoRow("unfit", _about(problem, stored, f"it could not be checked: {error}")) from error
            if rejection:
                why = f"{solution} failed the check: {rejection.detail or rejection.reason}"
                raise NoRow("unfit", _about(problem, stored, why))

    def needed_bytes(self, problem: Problem, solution: Solution) -> int:
        """The kernel's workspace, asked for as the tool asks. Raises Unfit, also if the tool has less."""
        workspace = self._workspace(problem, solution)
        needed_bytes = self.gpu.needed_bytes(problem, solution, workspace.offered_bytes)
        if needed_bytes > workspace.most_bytes:
            raise Unfit("workspace", _too_large(solution, needed_bytes, workspace))
        return needed_bytes

    def _workspace(self, problem: Problem, solution: Solution) -> Workspace:
        rocblas = self.exporter.rocblas if solution.provider == ROCBLAS else None
        return rocblas.workspace if rocblas else self.exporter.workspace(problem)

    def _needs_check(self, stored: Result, solution: Solution, problem: Problem) -> bool:
        try:
            needed_bytes = self.needed_bytes(problem, solution)
        except (Unfit, Untunable) as error:
            if self.exporter.falls_back:
                return False
            raise _refusal(error, _about(problem, stored, str(error))) from error
        return needed_bytes != solution.workspace_bytes or not was_checked_for(stored, problem)


def _refusal(error: Unfit | Untunable, detail: str) -> NoRow:
    return NoRow("workspace" if error.reason == "workspace" else "unfit", detail)


def _too_large(solution: Solution, needed_bytes: int, workspace: Workspace) -> str:
    return (
        f"asked as the tool asks, {solution} needs {format_bytes(needed_bytes)} of workspace, "
        f"which does not fit in the tool's {format_bytes(workspace.most_bytes)}"
    )


def _about(problem: Problem, stored: Result, why: str) -> str:
    return why if problem.key == stored.problem.key else f"its row would also serve {problem}, where {why}"
