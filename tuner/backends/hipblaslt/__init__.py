"""AMD's hipBLASLt, through hip-python and, for the C++ calls that it lacks, ctypes."""

from gemmtune.tuner.backends.hipblaslt.binding import bind
from gemmtune.tuner.backends.protocols import Library

# Both functions import late: hip-python's modules are large, and of no use on a machine without ROCm.


def count_devices() -> int:
    bind()
    from gemmtune.tuner.backends.hipblaslt.runtime import count_gpus

    return count_gpus()


def open_library(index: int) -> Library:
    binding = bind()
    from gemmtune.tuner.backends.hipblaslt.library import HipblasLt

    return HipblasLt(binding, index)
