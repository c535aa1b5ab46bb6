"""Choosing one copy of hipBLASLt, and making hip-python, ctypes and the HIP runtime agree on it."""

import ctypes
import os
import threading
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

from rocm.bindings.util import paths

from gemmtune.errors import DeviceUnavailable
from gemmtune.tuner.backends.loading import FILE_VARIABLES, applications_copy

_STEM = "libhipblaslt"
_LT_SYMBOL, _HIP_SYMBOL = "hipblasLtGetVersion", "hipGetDevice"
_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class LoadedLibrary:
    library: ctypes.CDLL
    path: Path


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def load() -> LoadedLibrary:
    """The application's copy, else the one that hip-python finds."""
    with _lock:
        return _load()


def hip_runtime_of(library: ctypes.CDLL) -> Path:
    """The file of the HIP runtime that a library is linked to."""
    return _defining_file(library, _HIP_SYMBOL)


@cache
def _load() -> LoadedLibrary:
    wanted = applications_copy(_STEM, f"torch/lib/{_STEM}.so*") or _search("hipblaslt")
    library = _open(wanted)
    # Use the HIP runtime that this copy is linked to. Another runtime's streams and pointers would not work.
    _point_hip_python("hip", "amdhip64", hip_runtime_of(library), _HIP_SYMBOL)
    library = _point_hip_python("hipblaslt", "hipblaslt", wanted, _LT_SYMBOL)
    return LoadedLibrary(library, _defining_file(library, _LT_SYMBOL))


def _point_hip_python(module_name: str, short_name: str, path: Path, symbol: str) -> ctypes.CDLL:
    """Make one of hip-python's modules use `path`. Returns what it has opened."""
    module = import_module(f"rocm.bindings.{module_name}")
    search = paths.get_library_path
    asked = False

    def redirect(name: str, *more: object, **options: object) -> object:
        nonlocal asked
        if name != short_name:
            return search(name, *more, **options)
        asked = True
        return os.fsencode(path)

    # hip-python has no setting for a file. It asks this function, once, at a module's first call.
    paths.get_library_path = redirect
    try:
        module.has_symbol(symbol)
    finally:
        paths.get_library_path = search
    if asked:
        return _open(path)

    opened = _open(_search(short_name))
    theirs, ours = _defining_file(opened, symbol), _defining_file(_open(path), symbol)
    if not theirs.samefile(ours):
        raise DeviceUnavailable(
            f"hip-python has already loaded {theirs}, but this process uses {ours}; "
            "open gemmtune's device before calling hip-python, or point ROCM_PATH at the same ROCm"
        )
    return opened


def _search(short_name: str) -> Path:
    try:
        return Path(os.fsdecode(paths.get_library_path(short_name)))
    except (OSError, ImportError) as error:  # ROCm's wheels are installed, but not the one with this library
        raise _missing(error) from error


def _open(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise _missing(error) from error


def _missing(error: Exception) -> DeviceUnavailable:
    return DeviceUnavailable(
        f"cannot load hipBLASLt ({error}); install ROCm or PyTorch for ROCm, "
        f"or set ROCM_PATH or {FILE_VARIABLES[_STEM]}"
    )


def _defining_file(library: ctypes.CDLL, symbol: str) -> Path:
    """The file that defines a symbol: the library itself, or one that it is linked to."""
    try:
        function = library[symbol]
    except AttributeError as error:
        raise _missing(error) from error
    info = _SymbolInfo()
    ctypes.CDLL("libdl.so.2").dladdr(function, ctypes.byref(info))
    return Path(os.fsdecode(info.file))
