"""Opening cuBLASLt on one device."""

import ctypes
from collections import defaultdict
from functools import cache

from cuda.bindings import driver
from nvmath.bindings import cublasLt as lt

from gemmtune.errors import DeviceUnavailable, LibraryError
from gemmtune.model import Problem, Target
from gemmtune.tuner.backends.cublaslt.algo import LIBRARY_STEM
from gemmtune.tuner.backends.cublaslt.catalog import Algorithm
from gemmtune.tuner.backends.cublaslt.plan import CublasPlan
from gemmtune.tuner.backends.cublaslt.runtime import CudaRuntime, ok
from gemmtune.tuner.backends.loading import (
    FILE_VARIABLES,
    applications_copy,
    file_digest,
    loaded_copy,
    pytorch_built_for,
)
from gemmtune.tuner.backends.protocols import on_device

# cuda-bindings 13 times events with cuEventElapsedTime_v2, which drivers have had since CUDA 12.8.
_BINDINGS_13, _OLDEST_DRIVER_FOR_BINDINGS_13 = 13000, 12080

# By device. They are used again and never destroyed: destroying one waits for the whole device, which breaks
# a graph that any thread is capturing.
idle_handles: defaultdict[int, list[int]] = defaultdict(list)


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
        if "cuGetProcAddress" in str(error):  # the bindings find every other function through this one
            raise DeviceUnavailable(
                "the NVIDIA driver is older than CUDA 12; install R525 or later"
            ) from error
        raise DeviceUnavailable("no NVIDIA driver was found (libcuda.so.1 does not load)") from error


def open_runtime(index: int) -> CudaRuntime:
    if index >= (count := count_devices()):
        raise DeviceUnavailable(f"there is no device cuda:{index}: this process sees {count} NVIDIA GPU(s)")
    try:
        _check_driver_suits_bindings()
        return CudaRuntime(index)
    except LibraryError as error:
        raise DeviceUnavailable(f"cuda:{index} could not be opened: {error}") from error


def _check_driver_suits_bindings() -> None:
    version = ok(driver.cuDriverGetVersion())
    if driver.CUDA_VERSION >= _BINDINGS_13 and version < _OLDEST_DRIVER_FOR_BINDINGS_13:
        raise DeviceUnavailable(
            f"the NVIDIA driver is for {_cuda_release(version)}, too old for the installed cuda-bindings; "
            "run `pip install 'cuda-bindings<13'`, or install driver R570 or later"
        )


def _check_driver_suits_library(library_version: int) -> None:
    """cuBLASLt runs on any driver of its own major CUDA version or a later one."""
    version, needed_major = ok(driver.cuDriverGetVersion()), library_version // 10_000
    if version // 1000 < needed_major:
        raise DeviceUnavailable(
            f"the NVIDIA driver is for {_cuda_release(version)}, too old for {loaded_copy(LIBRARY_STEM)}; "
            f"install PyTorch or cuBLAS for CUDA {version // 1000}, or a driver for CUDA {needed_major}"
        )


def _cuda_release(version: int) -> str:
    return f"CUDA {version // 1000}.{version % 1000 // 10}"


@cache
def _load() -> tuple[str, str]:
    """Load cuBLASLt, and give its version and digest. nvmath uses whichever copy is loaded first."""
    # The wheels for CUDA 12 (nvidia/cublas) and CUDA 13 (nvidia/cu13) can both be installed.
    in_wheel = f"nvidia/cu*/lib/{LIBRARY_STEM}.so.{pytorch_built_for('cuda') or '*'}"
    try:
        if path := applications_copy(LIBRARY_STEM, f"torch/lib/{LIBRARY_STEM}*.so*", in_wheel):
            ctypes.CDLL(str(path))
        version = str(lt.get_version())
    except (OSError, RuntimeError) as error:
        cause = f" ({error})" if isinstance(error, OSError) else ""  # nvmath's lists every folder it tried
        raise DeviceUnavailable(
            f"cuBLASLt could not be loaded{cause}; install PyTorch, the nvidia-cublas package or the CUDA "
            f"toolkit, or set {FILE_VARIABLES[LIBRARY_STEM]}"
        ) from error
    path = loaded_copy(LIBRARY_STEM)
    return version, file_digest(path) if path else ""


def _take_handle(runtime: CudaRuntime) -> int:
    try:
        return idle_handles[runtime.index].pop()
    except IndexError:
        with on_device(runtime):
            return int(lt.create())


class CublasLibrary:
    def __init__(self, runtime: CudaRuntime) -> None:
        version, digest = _load()
        self.runtime = runtime
        try:
            _check_driver_suits_library(int(version))
            self._handle = _take_handle(runtime)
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
            idle_handles[self.runtime.index].append(handle)
