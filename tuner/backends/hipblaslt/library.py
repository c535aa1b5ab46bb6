"""A hipBLASLt handle, and the identity of the build behind it."""

import ctypes
import os
from functools import cache
from pathlib import Path

from rocm.bindings import hipblaslt as lt

from gemmtune.errors import DeviceUnavailable, LibraryError
from gemmtune.model import Problem, Target
from gemmtune.tuner.backends.hipblaslt.extension import load_extension
from gemmtune.tuner.backends.hipblaslt.loader import LoadedLibrary
from gemmtune.tuner.backends.hipblaslt.plan import HipblasLtPlan
from gemmtune.tuner.backends.hipblaslt.runtime import HipRuntime
from gemmtune.tuner.backends.hipblaslt.status import call
from gemmtune.tuner.backends.hipblaslt.variables import with_variables
from gemmtune.tuner.backends.loading import file_digest
from gemmtune.tuner.backends.protocols import Plan, on_device

# Where the library looks for its kernels, from the folder that it is in.
_KERNEL_FOLDERS = ("hipblaslt/library", "../Tensile/library", "library")
# Besides an architecture's master file, a release has one index table, one for each architecture, or none.
_INDEX_TABLES = ("TensileLibrary_lazy_{}.*", "TensileLibrary_{}.*", "*_lazy_Mapping.*", "*_{}_Mapping.*")
# hipblasLtCreate ends the process if its own allocation fails. It takes about 25 MiB.
_HANDLE_BYTES = 32 << 20
_NULL_STREAM = 0


class HipblasLt:
    def __init__(self, loaded: LoadedLibrary, runtime: HipRuntime) -> None:
        self.runtime = runtime
        try:
            self._handle = _create_handle(runtime)
            self.target = self._identify(loaded.path)
        except (LibraryError, OSError, RuntimeError) as error:  # the last is hip-python's missing symbol
            raise DeviceUnavailable(f"cannot start hipBLASLt on hip:{runtime.index}: {error}") from error
        self._extension = load_extension(loaded.library, runtime.index)

    def plan(self, problem: Problem) -> Plan:
        return HipblasLtPlan(self._handle, self._extension, self.target, problem)

    def close(self) -> None:
        handle, self._handle = self._handle, 0
        if handle:
            call(lt.hipblasLtDestroy, handle)

    def _identify(self, path: Path) -> Target:
        revision = ctypes.create_string_buffer(256)
        call(lt.hipblasLtGetGitRevision, self._handle, ctypes.addressof(revision))
        return Target(
            backend="hipblaslt",
            version=str(call(lt.hipblasLtGetVersion, self._handle)),
            revision=revision.value.decode(errors="replace"),
            build_digest=_build_digest(path, self.runtime.processor),
            arch=self.runtime.arch,
            device_name=self.runtime.device_name,
            compute_units=self.runtime.compute_units,
        )


def _create_handle(runtime: HipRuntime) -> int:
    with on_device(runtime):
        if runtime.is_capturing(_NULL_STREAM):
            raise LibraryError("a graph is being captured, and a new handle would end the process")
        free_bytes, _ = runtime.memory_bytes()
        if free_bytes < _HANDLE_BYTES:
            raise LibraryError(f"only {free_bytes >> 20} MiB of its memory are free")
        handle = int(call(lt.hipblasLtCreate))
        # The library has queued the clearing of the handle's Stream-K flags on the null stream, for which a
        # non-blocking stream does not wait. A flag that is cleared under a running kernel hangs the GPU.
        try:
            runtime.synchronize(_NULL_STREAM)
        except LibraryError:
            lt.hipblasLtDestroy(handle)
            raise
        return handle


@cache
def _build_digest(library: Path, processor: str) -> str:
    """Worked out once, as the library also reads its variables only once."""
    return with_variables(_files_digest(library, processor))


def _files_digest(library: Path, processor: str) -> str:
    """Includes the tables that map indices to kernels, which can change while the library file does not."""
    chosen = os.environ.get("HIPBLASLT_TENSILE_LIBPATH")
    homes = (library.parent, library.resolve().parent)
    roots = [Path(chosen)] if chosen else [home / folder for home in homes for folder in _KERNEL_FOLDERS]
    patterns = [pattern.format(processor) for pattern in _INDEX_TABLES]
    for root in roots:
        for folder in (root / processor, root):
            if tables := [table for pattern in patterns for table in sorted(folder.glob(pattern))]:
                return file_digest(library, *tables)
    return file_digest(library)
