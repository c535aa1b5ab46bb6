"""Two H100s without hardware: a fake of NVIDIA's Python bindings, under which the backend runs unchanged.

It shares no code with gemmtune. Its times are read from recordings, so they measure nothing.
"""

import ctypes
import sys


def install(shared_library):
    """Replace the bindings for the rest of this process's life. Takes the compiled `algo_check.cpp`."""
    from tests.cublaslt.fake import cublaslt, driver

    for name, fake in (("cuda.bindings.driver", driver), ("nvmath.bindings.cublasLt", cublaslt)):
        package, _, module = name.rpartition(".")
        sys.modules[name] = fake
        setattr(sys.modules[package], module, fake)
    pointer = ctypes.c_void_p.in_dll(ctypes.CDLL(shared_library), "algo_check")
    pointer.value = ctypes.cast(cublaslt.ALGO_CHECK, ctypes.c_void_p).value


def types_of(real):
    """A module's `__getattr__` that gives the real binding's enums and classes, but none of its functions."""

    def find(name):
        if not isinstance(value := getattr(real, name), type):
            raise AttributeError(f"{real.__name__}.{name} is not faked")
        return value

    return find
