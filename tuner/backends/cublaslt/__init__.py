"""cuBLASLt through nvmath-python's bindings.

`catalog`, `grid` and `guided` need neither the bindings nor a GPU, so that recordings can drive them.
"""

from types import ModuleType

from gemmtune.errors import DeviceUnavailable
from gemmtune.tuner.backends.protocols import Library, Runtime


def count_devices() -> int:
    return int(_library_module().count_devices())


def open_runtime(index: int) -> Runtime:
    runtime: Runtime = _library_module().open_runtime(index)
    return runtime


def open_library(runtime: Runtime) -> Library:
    library: Library = _library_module().CublasLibrary(runtime)
    return library


def _library_module() -> ModuleType:
    try:
        from gemmtune.tuner.backends.cublaslt import library
    except ImportError as error:
        cure = "install gemmtune with its `cuda` extra"
        raise DeviceUnavailable(
            f"NVIDIA GPUs need nvmath-python and cuda-bindings: {cure} ({error})"
        ) from error
    return library
