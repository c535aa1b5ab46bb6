"""cuBLASLt's algorithm struct. Its bytes are valid in one process only, so its nine attributes are stored."""

import ctypes
from functools import cache
from typing import Any

from nvmath.bindings import cublasLt as lt

from gemmtune.model import Config
from gemmtune.tuner.backends.cublaslt.descriptors import Descriptors, put
from gemmtune.tuner.backends.loading import loaded_copy

LIBRARY_STEM = "libcublasLt"
Capability = lt.MatmulAlgoCapAttribute
_Attribute = lt.MatmulAlgoConfigAttribute
_ATTRIBUTES: dict[str, tuple[int, Any]] = {
    "id": (_Attribute.ID, ctypes.c_int32),
    "tile": (_Attribute.TILE_ID, ctypes.c_uint32),
    "split_k": (_Attribute.SPLITK_NUM, ctypes.c_int32),
    "reduction": (_Attribute.REDUCTION_SCHEME, ctypes.c_uint32),
    "swizzle": (_Attribute.CTA_SWIZZLING, ctypes.c_uint32),
    "custom": (_Attribute.CUSTOM_OPTION, ctypes.c_uint32),
    "stages": (_Attribute.STAGES_ID, ctypes.c_uint32),
    "inner_shape": (_Attribute.INNER_SHAPE_ID, ctypes.c_uint16),
    "cluster": (_Attribute.CLUSTER_SHAPE_ID, ctypes.c_uint16),
}


class HeuristicResult(ctypes.Structure):
    """cublasLtMatmulHeuristicResult_t. It starts with the algorithm, so both have one address."""

    _fields_ = (
        ("algo", ctypes.c_uint64 * 8),
        ("workspace_bytes", ctypes.c_size_t),
        ("state", ctypes.c_int32),
        ("waves", ctypes.c_float),
        ("reserved", ctypes.c_int32 * 4),
    )


@cache
def _raw_algo_check() -> Any:
    """cublasLtMatmulAlgoCheck through ctypes. nvmath raises for each refusal, which slows a survey."""
    library = ctypes.CDLL(str(loaded_copy(LIBRARY_STEM)))
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 8)(("cublasLtMatmulAlgoCheck", library))


class Algo:
    """Calls that the library refuses raise its cuBLASLtError."""

    def __init__(self, handle: int, descriptors: Descriptors, start: int | HeuristicResult) -> None:
        self._struct = (
            HeuristicResult() if isinstance(start, int) else HeuristicResult.from_buffer_copy(start)
        )
        self._check_result = HeuristicResult()
        self.address = ctypes.addressof(self._struct)
        problem = (handle, descriptors.operation, *descriptors.layouts)
        self._check_arguments = (*problem, self.address, ctypes.addressof(self._check_result))
        if isinstance(start, int):
            lt.matmul_algo_init(handle, *descriptors.types, start, self.address)

    def configure(self, **values: int) -> None:
        for field, value in values.items():
            attribute, kind = _ATTRIBUTES[field]
            put(lt.matmul_algo_config_set_attribute, self.address, attribute, kind(value))

    def config(self) -> Config:
        values = {}
        for field, (attribute, kind) in _ATTRIBUTES.items():
            value, written = kind(), ctypes.c_size_t()
            place = (ctypes.addressof(value), ctypes.sizeof(value), ctypes.addressof(written))
            lt.matmul_algo_config_get_attribute(self.address, attribute, *place)
            values[field] = value.value
        return Config(**values)

    def workspace_bytes(self) -> int | None:
        """What it needs for the problem; None if it does not support the problem."""
        refused = _raw_algo_check()(*self._check_arguments) or self._check_result.state
        return None if refused else int(self._check_result.workspace_bytes)

    def capability(self, which: int) -> int:
        value, written = ctypes.c_uint32(), ctypes.c_size_t()
        lt.matmul_algo_cap_get_attribute(
            self.address, which, ctypes.addressof(value), 4, ctypes.addressof(written)
        )
        return value.value

    def capabilities(self, which: int) -> list[int]:
        size = ctypes.c_size_t()
        lt.matmul_algo_cap_get_attribute(self.address, which, 0, 0, ctypes.addressof(size))
        values = (ctypes.c_uint32 * (size.value // 4))()
        if size.value:
            place = (ctypes.addressof(values), size.value, ctypes.addressof(size))
            lt.matmul_algo_cap_get_attribute(self.address, which, *place)
        return list(values)

    def alignment_bytes(self) -> int:
        return max(self.capability(Capability[f"MIN_ALIGNMENT_{operand}_BYTES"]) for operand in "ABCD")
