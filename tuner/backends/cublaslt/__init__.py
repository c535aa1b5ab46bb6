"""cuBLASLt through nvmath-python's bindings.

`catalog`, `grid` and `guided` need neither the bindings nor a GPU, so that recordings can drive them.
"""

from types import ModuleType

from gemmtune.errors import DeviceUnavailable
from gemmtune.tuner.backends.protocols import Library


def count_devices() -> int:
    return int(_bound().count_devices())


def open_library(index: int) -> Library:
    library: Library = _bound().CublasLibrary(index)
    return library


def _bound() -> ModuleType:
    try:
        from gemmtune.tuner.backends.cublaslt import library
    except ImportError as error:
        cure = "install gemmtune with its `cuda` extra"
        raise DeviceUnavailable(
            f"NVIDIA GPUs need nvmath-python and cuda-bindings: {cure} ({error})"
        ) from error
    return library
