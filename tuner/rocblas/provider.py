"""Opening the provider only finds rocBLAS's files. The library is loaded when a problem needs it."""

import os
from typing import TYPE_CHECKING, cast

from gemmtune.errors import DeviceUnavailable, LibraryError, Unfit
from gemmtune.model import Problem
from gemmtune.tuner.backends.protocols import Library, Plan
from gemmtune.tuner.rocblas import delegation
from gemmtune.tuner.rocblas.bindings import load_rocblas
from gemmtune.tuner.rocblas.files import find_files
from gemmtune.tuner.rocblas.gemm import require_expressible
from gemmtune.tuner.rocblas.handles import HandlePool
from gemmtune.tuner.rocblas.names import Build
from gemmtune.tuner.rocblas.plan import RocblasPlan

if TYPE_CHECKING:
    from gemmtune.tuner.backends.hipblaslt.runtime import HipRuntime

_CHECKING_VARIABLE = "ROCBLAS_CHECK_NUMERICS"
_pools: dict[int, HandlePool] = {}  # by device


class Rocblas:
    def __init__(self, library: Library) -> None:
        self._runtime = cast("HipRuntime", library.runtime)
        if delegation.delegates(self._runtime.arch):
            raise DeviceUnavailable(
                "rocBLAS passes its GEMMs to hipBLASLt here, whose kernels `lt` has; "
                f"for its own, set {delegation.VARIABLE}=0 for the tuner and the application"
            )
        if os.environ.get(_CHECKING_VARIABLE, "0") != "0":
            raise DeviceUnavailable(f"with {_CHECKING_VARIABLE}, rocBLAS reads operands before there are any")
        self._files = find_files(self._runtime.processor)

    @property
    def version(self) -> str:
        return self._files.digest

    @property
    def is_warmed_up(self) -> bool:
        handles = _pools.get(self._runtime.index)
        return handles is not None and handles.has_one_for_thread

    def plan(self, problem: Problem) -> Plan:
        """Also raises Unfit, if rocBLAS cannot be started."""
        require_expressible(problem)
        try:
            bindings = load_rocblas(self._files.library)
            handles = _pools.setdefault(self._runtime.index, HandlePool(bindings))
            handles.add_for_thread(self._runtime)
            build = Build(bindings.version, self._files.digest)
        except (DeviceUnavailable, LibraryError, OSError) as error:
            raise Unfit("unavailable", f"rocBLAS cannot be started: {error}") from error
        return RocblasPlan(handles, build, problem)

    def close(self) -> None:
        """The handles stay for other streams. They hold no device memory."""
