"""When a tool that also runs rocBLAS may get rocBLAS's solution as a row."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gemmtune.formats.exports.choices import as_result
from gemmtune.formats.exports.exporter import Lookup, NoRow, Workspace
from gemmtune.model import Problem, Result, Solution, Target
from gemmtune.model.solution import ROCBLAS
from gemmtune.tuner.rocblas import delegation
from gemmtune.tuner.rocblas.names import DEFAULT_INDEX, build_of
from gemmtune.units import format_bytes


@dataclass(frozen=True, slots=True)
class RocblasRows:
    """`version` is that of the tool's rocBLAS, if its files say."""

    lookups: Callable[[Problem], list[Lookup]]
    workspace_bytes: int
    version: str | None = None

    @property
    def workspace(self) -> Workspace:
        return Workspace(*[self.workspace_bytes] * 4)

    def check_row(self, solution: Solution) -> None:
        """Raises NoRow. Where rocBLAS refuses a row, neither tool notices, and the output stays unwritten."""
        build = build_of(solution)
        if build is None or solution.index is None:
            raise NoRow("unfit", "its solution does not say which index of which build it is")
        if solution.index == DEFAULT_INDEX:
            raise NoRow("default_won", "rocBLAS's default won, and no row can name that")
        if self.version and _parts(self.version) != _parts(build.version):
            raise NoRow(
                "unfit", f"it was tuned with rocBLAS {build.version}, and the tool has {self.version}"
            )
        if solution.lossy_reduction:
            raise NoRow("unfit", "it sums with atomics, which the tool's rocBLAS may not allow")
        if solution.workspace_bytes > self.workspace_bytes:
            raise NoRow("workspace", f"it needs more workspace than {format_bytes(self.workspace_bytes)}")


def usual_workspace_bytes(target: Target) -> int:
    """What a rocBLAS handle has, and also what PyTorch gives it."""
    return (128 if target.arch.startswith(("gfx94", "gfx95")) else 32) << 20


def rocblas_pick(result: Result) -> Result | None:
    """The result as rocBLAS's solution makes it, if that won."""
    best = result.best
    return as_result(result, best) if best and best.solution.provider == ROCBLAS else None


def rocblas_raced(result: Result) -> bool:
    return any(build.name == ROCBLAS for build in result.providers)


def delegation_warnings(target: Target, rows: Iterable[Result]) -> list[str]:
    if delegation.delegates_by_default(target.arch) and any(map(is_rocblas_row, rows)):
        return [f"run the application with {delegation.VARIABLE}=0, or its rocBLAS will not know these rows"]
    return []


def is_rocblas_row(pick: Result) -> bool:
    return pick.solution.provider == ROCBLAS


def _parts(version: str) -> list[str]:
    """The library says 4.2.0.54f305c1-dirty where older releases of PyTorch write 4.2.0-54f305c1-dirty."""
    return re.findall(r"[^.-]+", version)
