"""The loaded rocBLAS: the C functions that we call, and their statuses."""

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path

from rocm.bindings import hip

from gemmtune.errors import DeviceUnavailable, LibraryError
from gemmtune.tuner.backends.hipblaslt.loader import hip_runtime_of, load
from gemmtune.tuner.backends.loading import FILE_VARIABLES, loaded_copy
from gemmtune.tuner.rocblas.files import STEM

# The GEMMs and their lists have no argument types here. Their callers convert the many arguments only once.
_ARGUMENTS = {
    "rocblas_get_version_string": (c_char_p, c_size_t),
    "rocblas_status_to_string": (c_int,),
    "rocblas_device_malloc_set_default_memory_size": (c_size_t,),
    "rocblas_create_handle": (POINTER(c_void_p),),
    "rocblas_set_stream": (c_void_p, c_void_p),
    "rocblas_set_workspace": (c_void_p, c_void_p, c_size_t),
    "rocblas_set_atomics_mode": (c_void_p, c_int),
    "rocblas_start_device_memory_size_query": (c_void_p,),
    "rocblas_stop_device_memory_size_query": (c_void_p, POINTER(c_size_t)),
    "rocblas_gemm_ex": None,
    "rocblas_gemm_ex_get_solutions": None,
    "rocblas_gemm_strided_batched_ex": None,
    "rocblas_gemm_strided_batched_ex_get_solutions": None,
}


class Bindings:
    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        for name, types in _ARGUMENTS.items():
            getattr(library, name).argtypes = types
        library.rocblas_status_to_string.restype = c_char_p
        text = ctypes.create_string_buffer(256)
        self.call("rocblas_get_version_string", text, len(text))
        self.version = text.value.decode(errors="replace")

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, name)(*arguments):
            raise self.failure(name, status)

    def failure(self, name: str, status: int) -> LibraryError:
        hip.hipGetLastError()  # or PyTorch would blame its own next launch for it
        return LibraryError(f"{name} returned {self.library.rocblas_status_to_string(status).decode()}")


@cache
def load_rocblas(path: Path) -> Bindings:
    """Raises DeviceUnavailable."""
    # The application may have loaded another copy since this one was chosen.
    if (loaded := loaded_copy(STEM)) and not loaded.samefile(path):
        raise DeviceUnavailable(f"this process uses {loaded}, not {path}; name it in {FILE_VARIABLES[STEM]}")
    try:
        bindings = Bindings(ctypes.CDLL(str(path)))
    except (OSError, AttributeError) as error:  # the last is a missing symbol
        raise DeviceUnavailable(f"cannot load rocBLAS ({error})") from error
    theirs, ours = hip_runtime_of(bindings.library), hip_runtime_of(load().library)
    if not theirs.samefile(ours):
        raise DeviceUnavailable(
            f"{path} runs on {theirs}, but hipBLASLt on {ours}; name the rocBLAS of the same ROCm "
            f"in {FILE_VARIABLES[STEM]}"
        )
    return bindings
