"""AMD's hipBLASLt, through hip-python and, for the C++ calls that it lacks, ctypes."""

from typing import TYPE_CHECKING

from gemmtune.tuner.backends.hipblaslt.loader import load
from gemmtune.tuner.backends.protocols import Library, Runtime

if TYPE_CHECKING:
    from gemmtune.tuner.backends.hipblaslt.runtime import HipRuntime

# These functions import late: hip-python's modules are large, and of no use on a machine without ROCm.


def count_devices() -> int:
    load()
    from gemmtune.tuner.backends.hipblaslt.runtime import count_gpus

    return count_gpus()


def open_runtime(index: int) -> Runtime:
    load()
    from gemmtune.tuner.backends.hipblaslt.runtime import open_gpu

    return open_gpu(index)


def open_library(runtime: "HipRuntime") -> Library:
    from gemmtune.tuner.backends.hipblaslt.library import HipblasLt

    return HipblasLt(load(), runtime)
