"""The `hipblaslt_ext` calls, which exist only in C++, called by their mangled names.

They trust their arguments: an algo that did not come from the library crashes the process.
"""

import ctypes
from ctypes import POINTER, byref, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

from gemmtune.tuner.backends.hipblaslt.descriptors import Algo, Descriptors

_GET_ALL = (
    "_ZN13hipblaslt_ext11getAllAlgosEPvNS_8GemmTypeE18hipblasOperation_tS2_11hipDataTypeS3_S3_S3_"
    "20hipblasComputeType_tRSt6vectorI33_hipblasLtMatmulHeuristicResult_tSaIS6_EE"
)
_GET_BY_INDEX = (
    "_ZN13hipblaslt_ext17getAlgosFromIndexEPvRSt6vectorIiSaIiEE"
    "RS1_I33_hipblasLtMatmulHeuristicResult_tSaIS5_EE"
)
_IS_SUPPORTED = (
    "_ZN13hipblaslt_ext21matmulIsAlgoSupportedEPvP27hipblasLtMatmulDescOpaque_tPKv"
    "P29hipblasLtMatrixLayoutOpaque_tS6_S4_S6_S6_R22_hipblasLtMatmulAlgo_tRm"
)
_GET_NAME = "_ZN13hipblaslt_ext23getSolutionNameFromAlgoB5cxx11EPvR22_hipblasLtMatmulAlgo_t"
_DELETE = "_ZdlPv"
_PLAIN_GEMM = 1  # hipblaslt_ext::GemmType, as opposed to grouped


class _Vector(ctypes.Structure):
    """libstdc++'s std::vector."""

    _fields_ = (("begin", c_size_t), ("end", c_size_t), ("capacity", c_size_t))


class _String(ctypes.Structure):
    """libstdc++'s std::string. A function returns one by filling a hidden first argument."""

    _fields_ = (("data", c_size_t), ("size", c_size_t), ("inline", ctypes.c_char * 16))


class Extension:
    """It caches listings and names. They are the same for every handle on a device, so handles share it."""

    def __init__(self, library: ctypes.CDLL) -> None:
        def function(symbol: str, returns: Any, *takes: Any) -> Any:
            return ctypes.CFUNCTYPE(returns, *takes)((symbol, library))

        algo, vector = POINTER(Algo), POINTER(_Vector)
        self._get_all = function(_GET_ALL, c_int, c_void_p, *[c_int] * 8, vector)
        self._get_by_index = function(_GET_BY_INDEX, c_int, c_void_p, vector, vector)
        self._is_supported = function(_IS_SUPPORTED, c_int, *[c_void_p] * 8, algo, POINTER(c_size_t))
        self._get_name = function(_GET_NAME, c_void_p, POINTER(_String), c_void_p, algo)
        self._delete = function(_DELETE, None, c_void_p)
        self._listings: dict[tuple[int, ...], list[Algo]] = {}
        self._names: dict[int, str] = {}

    def list_algos(self, gemm: Descriptors) -> list[Algo]:
        """Every algorithm for the types and transposes, in the order in which hipblaslt-bench tries them."""
        if gemm.kind not in self._listings:
            found = _Vector()
            self._get_all(gemm.handle, _PLAIN_GEMM, *gemm.kind, found)
            self._listings[gemm.kind] = self._take(found)
        return self._listings[gemm.kind]

    def find(self, handle: int, index: int) -> Algo | None:
        """Any solution of this build is found, also one for other types or another architecture."""
        wanted, found = ctypes.c_int32(index), _Vector()
        begin = ctypes.addressof(wanted)
        end = begin + ctypes.sizeof(wanted)
        self._get_by_index(handle, _Vector(begin, end, end), found)
        return next((algo for algo in self._take(found) if algo.index == index), None)

    def fit(self, gemm: Descriptors, algo: Algo, workspace_bytes: int) -> Algo | None:
        """A copy that says how much workspace it needs; None if it cannot do this GEMM with that much."""
        fitted, needed = Algo.from_buffer_copy(algo), c_size_t()
        fitted.workspace_limit_bytes = workspace_bytes
        a, b, c, d = gemm.layouts
        operands = (gemm.operation, gemm.alpha, a, b, gemm.beta, c, d)
        if self._is_supported(gemm.handle, *operands, fitted, byref(needed)):
            return None
        fitted.workspace_bytes = needed.value
        return fitted if needed.value <= workspace_bytes else None

    def name(self, handle: int, algo: Algo) -> str:
        """The solution's name. Kernel names are shorter, but many solutions share one."""
        if algo.index not in self._names:
            text = _String()
            self._get_name(text, handle, algo)
            self._names[algo.index] = ctypes.string_at(text.data, text.size).decode(errors="replace")
            if text.data != ctypes.addressof(text) + _String.inline.offset:
                self._delete(text.data)
        return self._names[algo.index]

    def _take(self, vector: _Vector) -> list[Algo]:
        data = ctypes.string_at(vector.begin, vector.end - vector.begin)
        self._delete(vector.begin)
        return [Algo.from_buffer_copy(data, offset) for offset in range(0, len(data), ctypes.sizeof(Algo))]


@cache
def load_extension(library: ctypes.CDLL, device_index: int) -> Extension | None:
    """One for each device; None if this build lacks one of the calls."""
    try:
        return Extension(library)
    except AttributeError:
        return None
