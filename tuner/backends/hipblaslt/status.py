"""hip-python returns `(status, *values)` and never raises for a bad status."""

from typing import Any

from rocm.bindings import hip

from gemmtune.errors import LibraryError, OutOfMemory

_OUT_OF_MEMORY = ("hipErrorOutOfMemory", "hipErrorMemoryAllocation", "HIPBLAS_STATUS_ALLOC_FAILED")


def call(function: Any, *arguments: object) -> Any:
    """What a hip-python function gives besides its status: None, one value, or a list of them."""
    status, *values = function(*arguments)
    if status:
        raise failure(function.__name__, status)
    return values if len(values) > 1 else values[0] if values else None


def failure(function_name: str, status: Any) -> LibraryError:
    # HIP keeps an error until it is read, and PyTorch would blame its own next launch for it.
    hip.hipGetLastError()
    kind = OutOfMemory if status.name in _OUT_OF_MEMORY else LibraryError
    return kind(f"{function_name} returned {status.name}")
