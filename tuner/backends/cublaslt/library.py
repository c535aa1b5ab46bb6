"""Opening cuBLASLt on one device."""

import ctypes
from functools import cache

from cuda.bindings import driver
from nvmath.bindings import cublasLt as lt

from gemmtune.errors import DeviceUnavailable, LibraryError
from gemmtune.model import Problem, Target
from gemmtune.tuner.backends.cublaslt.algo import LIBRARY_STEM
from gemmtune.tuner.backends.cublaslt.catalog import Algorithm
from gemmtune.tuner.backends.cublaslt.plan import CublasPlan
from gemmtune.tuner.backends.cublaslt.runtime import CudaRuntime, ok
from gemmtune.tuner.backends.loading import file_digest, loaded_copy, pytorch_copy
from gemmtune.tuner.backends.protocols import on_device

_BESIDE_PYTORCH = (f"torch/lib/{LIBRARY_STEM}*.so*", f"nvidia/cu*/lib/{LIBRARY_STEM}.so.*")


def count_devices() -> int:
    try:
        answer = driver.cuInit(0)
        if answer[0] == driver.CUresult.CUDA_ERROR_NO_DEVICE:
            raise DeviceUnavailable(
                "the NVIDIA driver shows no GPU to this process; check CUDA_VISIBLE_DEVICES"
            )
        ok(answer)
        return int(ok(driver.cuDeviceGetCount()))
    except LibraryError as error:
        raise DeviceUnavailable(f"the NVIDIA driver does not start: {error}") from error
    except RuntimeError as error:
        raise DeviceUnavailable("no NVIDIA driver was found (libcuda.so.1 does not load)") from error


def open_runtime(index: int) -> CudaRuntime:
    if index >= (count := count_devices()):
        raise DeviceUnavailable(f"there is no device cuda:{index}: this process sees {count} NVIDIA GPU(s)")
    try:
        return CudaRuntime(index)
    except LibraryError as error:
        raise DeviceUnavailable(f"cuda:{index} could not be opened: {error}") from error


@cache
def _load() -> tuple[str, str]:
    """Load cuBLASLt, and give its version and digest. nvmath uses whichever copy is loaded first."""
    try:
        if not loaded_copy(LIBRARY_STEM) and (path := pytorch_copy(*_BESIDE_PYTORCH)):
            ctypes.CDLL(str(path))
        version = str(lt.get_version())
    except (OSError, RuntimeError) as error:
        cure = "install PyTorch, the nvidia-cublas package or the CUDA toolkit"
        raise DeviceUnavailable(f"cuBLASLt could not be loaded; {cure}") from error
    path = loaded_copy(LIBRARY_STEM)
    return version, file_digest(path) if path else ""


class CublasLibrary:
    def __init__(self, runtime: CudaRuntime) -> None:
        version, digest = _load()
        self.runtime = runtime
        try:
            with on_device(runtime):
                self._handle = int(lt.create())
        except (LibraryError, lt.cuBLASLtError) as error:
            raise DeviceUnavailable(f"cuda:{runtime.index} could not be opened: {error}") from error
        self._surveys: dict[object, list[Algorithm]] = {}
        self.target = Target(
            backend="cublaslt",
            version=version,
            build_digest=digest,
            arch=runtime.arch,
            device_name=runtime.name,
            compute_units=runtime.multiprocessors,
        )

    def plan(self, problem: Problem) -> CublasPlan:
        return CublasPlan(self._handle, self.target.compute_units, self._surveys, problem)

    def close(self) -> None:
        handle, self._handle = self._handle, 0
        if handle:
            lt.destroy(handle)
