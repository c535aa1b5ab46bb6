"""The workspace that PyTorch gives a TunableOp row's kernel. A kernel that needs more is never launched."""

import re
from collections.abc import Iterable, Mapping

from gemmtune.formats.exports.exporter import UNLIMITED_BYTES, ExportOptions, Workspace
from gemmtune.formats.exports.rocblas_rows import usual_workspace_bytes
from gemmtune.model import SMALL_WORKSPACE_BYTES, Problem, Settings, Solution, Target
from gemmtune.units import format_bytes


class PytorchWorkspace:
    """The export's own environment stands for the application's."""

    def __init__(self, target: Target, version: tuple[int, int], options: ExportOptions) -> None:
        self._target, self._version, self._environ = target, version, options.environ
        self._on_rocm = target.backend == "hipblaslt"
        # Builds for ROCm read both variables, and prefer the first. Both are in KiB.
        names = ["CUBLASLT_WORKSPACE_SIZE", *["HIPBLASLT_WORKSPACE_SIZE"] * self._on_rocm]
        self._variable = next(
            (name for name in names if _number(options.environ, name) is not None), names[-1]
        )
        self._size_bytes = self._size_with(options.environ)
        self._wanted_bytes = options.workspace_or(self._size_bytes)

    def of(self, problem: Problem) -> Workspace:
        return Workspace(
            most_bytes=self._largest_need(self._size_bytes),
            row_bytes=self._largest_need(min(self._wanted_bytes, self._size_bytes)),
            # On ROCm, PyTorch asks for a kernel's need with no limit, and compares afterwards.
            offered_bytes=UNLIMITED_BYTES if self._on_rocm else self._size_bytes,
            # Without a bias the default may be cuBLAS or rocBLAS, which have a workspace of their own.
            default_bytes=self._size_bytes if problem.has_bias else UNLIMITED_BYTES,
        )

    def rocblas_bytes(self) -> int:
        """Never more than usual, so that a row does not depend on the application having a variable."""
        usual_bytes = usual_workspace_bytes(self._target)
        names = (f"{library}_WORKSPACE_CONFIG" for library in ("CUBLAS", "HIPBLAS", "ROCBLAS"))
        chosen = _configured_bytes(next((self._environ[name] for name in names if name in self._environ), ""))
        return usual_bytes if chosen is None else min(chosen, usual_bytes)

    def warnings(self, solutions: Iterable[Solution]) -> list[str]:
        """About a file with these solutions."""
        warnings = [self._limited()] if self._wanted_bytes > self._size_bytes else []
        usual_bytes = self._size_with({})
        if any(solution.workspace_bytes > self._largest_need(usual_bytes) for solution in solutions):
            warnings.append(
                f"run the application with {self._variable}={self._environ[self._variable].strip()} too: "
                f"with its usual {format_bytes(usual_bytes)} of workspace, PyTorch would skip some of these "
                "GEMMs and leave their output unwritten"
            )
        return warnings

    def _limited(self) -> str:
        size_kib = -(-self._wanted_bytes // 1024)
        setting = f"{self._variable}={size_kib}"
        if self._size_with({**self._environ, self._variable: str(size_kib)}) < self._wanted_bytes:
            setting += " and a CUBLAS_WORKSPACE_CONFIG that is as large"
        return (
            f"rows are limited to PyTorch's {format_bytes(self._size_bytes)} of workspace, not the "
            f"{format_bytes(self._wanted_bytes)} asked for, since it skips a GEMM whose row needs more. "
            f"If the application runs with {setting}, set the same for `gemmtune export`"
        )

    def _largest_need(self, size_bytes: int) -> int:
        # On ROCm, PyTorch accepts a kernel only if it needs strictly less than the workspace.
        return size_bytes - int(self._on_rocm)

    def _size_with(self, environ: Mapping[str, str]) -> int:
        chosen_kib = _number(environ, self._variable)
        if self._on_rocm:
            usual_bytes = Settings().workspace_on(self._target) if self._version >= (2, 6) else 32 << 20
            return usual_bytes if chosen_kib is None else chosen_kib << 10
        # cuBLASLt borrows cuBLAS's buffer, so it never has more than that.
        own_bytes = SMALL_WORKSPACE_BYTES if chosen_kib is None else chosen_kib << 10
        return min(own_bytes, _cublas_bytes(self._target, environ))


def _cublas_bytes(target: Target, environ: Mapping[str, str]) -> int:
    if (chosen := _configured_bytes(environ.get("CUBLAS_WORKSPACE_CONFIG", ""))) is not None:
        return chosen
    return 32 << 20 if re.fullmatch(r"sm_(9|1\d)\d", target.arch) else 8320 << 10


def _configured_bytes(config: str) -> int | None:
    """It lists buffers as `:KIB:COUNT`, which PyTorch adds up."""
    buffers = re.findall(r":(\d{1,9}):(\d{1,9})", config)
    return sum(int(size_kib) * int(count) for size_kib, count in buffers) << 10 if buffers else None


def _number(environ: Mapping[str, str], name: str) -> int | None:
    match = re.match(r"\s*(\d{1,9})", environ.get(name, ""))
    return int(match[1]) if match else None
