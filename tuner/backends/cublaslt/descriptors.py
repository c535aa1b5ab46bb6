"""A problem in cuBLASLt's terms."""

import ctypes
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from nvmath.bindings import cublasLt as lt

from gemmtune.errors import Untunable
from gemmtune.model import Matrix, Problem
from gemmtune.model.dtypes import fp8_mismatch
from gemmtune.model.operands import vectors_of

# cudaDataType_t and cublasComputeType_t
_TYPES = {"f32": 0, "f64": 1, "f16": 2, "i8": 3, "i32": 10, "bf16": 14, "f8e4m3": 28, "f8e5m2": 29}
_COMPUTE_TYPES = {"f16": 64, "f32": 68, "f64": 70, "i32": 72, "tf32": 77}
_POINTER_ARRAY = 1  # cublasLtBatchMode_t
_Desc, _Layout = lt.MatmulDescAttribute, lt.MatrixLayoutAttribute
_VECTOR_ATTRIBUTES = {
    "bias": _Desc.BIAS_POINTER,
    "scale_a": _Desc.A_SCALE_POINTER,
    "scale_b": _Desc.B_SCALE_POINTER,
}
_Scale = lt.MatmulMatrixScale
_SCALE_MODES = {"row": _Scale.OUTER_VEC_32F, "block": _Scale.VEC128_32F, "block2d": _Scale.BLK128x128_32F}


def put(setter: Any, owner: Any, attribute: int, value: Any) -> None:
    setter(owner, attribute, ctypes.addressof(value), ctypes.sizeof(value))


class Descriptors:
    def __init__(self, problem: Problem) -> None:
        if problem.groups:
            raise Untunable("no_solution", f"{problem} is not supported by cuBLASLt: it is grouped")
        self._problem = problem
        self.scale_type = problem.compute_type.replace("tf32", "f32")
        stored = problem.matrix_types
        bias = [problem.bias_type] if problem.has_bias and problem.bias_type else []
        if missing := next((dtype for dtype in (*stored, *bias) if dtype not in _TYPES), None):
            why = fp8_mismatch([missing], "an NVIDIA GPU")
            raise Untunable("no_solution", f"{missing} is not supported here: {why}")
        self.types = (_COMPUTE_TYPES[problem.compute_type], *(_TYPES[t] for t in (self.scale_type, *stored)))
        self._owned = ExitStack()
        with self._owned:
            self.operation = self._operation()
            self.layouts = tuple(map(self._layout, (problem.a, problem.b, problem.c, problem.d)))
            self._owned = self._owned.pop_all()
        self._vectors = [(name, _VECTOR_ATTRIBUTES[name]) for name in vectors_of(problem)]
        # Until a launch the library only looks at these pointers' alignment, so any aligned number will do.
        self.set_vectors(dict.fromkeys(_VECTOR_ATTRIBUTES, 256))

    def set_vectors(self, pointers: Mapping[str, int]) -> None:
        for name, attribute in self._vectors:
            put(lt.matmul_desc_set_attribute, self.operation, attribute, ctypes.c_void_p(pointers[name]))

    def close(self) -> None:
        self._owned.close()

    def _set(self, attribute: int, value: Any) -> None:
        put(lt.matmul_desc_set_attribute, self.operation, attribute, value)

    def _operation(self) -> int:
        problem = self._problem
        self.operation = operation = int(lt.matmul_desc_create(*self.types[:2]))
        self._owned.callback(lt.matmul_desc_destroy, operation)
        self._set(_Desc.TRANSA, ctypes.c_int32(problem.trans_a == "T"))
        self._set(_Desc.TRANSB, ctypes.c_int32(problem.trans_b == "T"))
        if problem.epilogue != "none":
            self._set(_Desc.EPILOGUE, ctypes.c_uint32(lt.Epilogue[problem.epilogue.upper()]))
        if problem.has_bias and problem.bias_type:
            self._set(_Desc.BIAS_DATA_TYPE, ctypes.c_int32(_TYPES[problem.bias_type]))
        for mode, attribute in ((problem.scale_a, _Desc.A_SCALE_MODE), (problem.scale_b, _Desc.B_SCALE_MODE)):
            if mode in _SCALE_MODES:
                self._set(attribute, ctypes.c_int32(_SCALE_MODES[mode]))
        return operation

    def _layout(self, matrix: Matrix) -> int:
        layout = int(lt.matrix_layout_create(_TYPES[matrix.dtype], matrix.rows, matrix.cols, matrix.ld))
        self._owned.callback(lt.matrix_layout_destroy, layout)
        setter = lt.matrix_layout_set_attribute
        if matrix.batch > 1:
            put(setter, layout, _Layout.BATCH_COUNT, ctypes.c_int32(matrix.batch))
            if self._problem.uses_pointer_arrays:
                put(setter, layout, _Layout.BATCH_MODE, ctypes.c_int32(_POINTER_ARRAY))
            else:
                put(setter, layout, _Layout.STRIDED_BATCH_OFFSET, ctypes.c_int64(matrix.stride))
        return layout
