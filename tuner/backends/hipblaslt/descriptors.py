"""A Problem in hipBLASLt's terms, and the two C calls that take it: the heuristic and the GEMM."""

import ctypes
import struct
from collections.abc import Mapping
from contextlib import ExitStack
from functools import cache
from typing import Any

from rocm.bindings import hip, hipblas
from rocm.bindings import hipblaslt as lt

from gemmtune.errors import LibraryError, Untunable
from gemmtune.model import DType, Matrix, Problem
from gemmtune.model.operands import vectors_of
from gemmtune.tuner.backends.hipblaslt.loader import load
from gemmtune.tuner.backends.hipblaslt.status import call, failure

VERSION_1_0 = 100_000  # of ROCm 7.0; ROCm 6.4 has 0.12

_TYPES = {
    "f64": hip.hipDataType.HIP_R_64F,
    "f32": hip.hipDataType.HIP_R_32F,
    "f16": hip.hipDataType.HIP_R_16F,
    "bf16": hip.hipDataType.HIP_R_16BF,
    "f8e4m3": hip.hipDataType.HIP_R_8F_E4M3,
    "f8e5m2": hip.hipDataType.HIP_R_8F_E5M2,
    "f8e4m3fnuz": hip.hipDataType.HIP_R_8F_E4M3_FNUZ,
    "f8e5m2fnuz": hip.hipDataType.HIP_R_8F_E5M2_FNUZ,
    "i8": hip.hipDataType.HIP_R_8I,
    "i32": hip.hipDataType.HIP_R_32I,
}
# The compute type, the declared type of alpha and beta, and the `struct` format in which they are read.
# For f16 the last two disagree: the library accepts only f32 as the declared type, and then reads halves.
_COMPUTE: dict[str, tuple[Any, DType, str]] = {
    "f64": (hipblas.hipblasComputeType_t.HIPBLAS_COMPUTE_64F, "f64", "d"),
    "f32": (hipblas.hipblasComputeType_t.HIPBLAS_COMPUTE_32F, "f32", "f"),
    "tf32": (hipblas.hipblasComputeType_t.HIPBLAS_COMPUTE_32F_FAST_TF32, "f32", "f"),
    "f16": (hipblas.hipblasComputeType_t.HIPBLAS_COMPUTE_16F, "f32", "e"),
    "i32": (hipblas.hipblasComputeType_t.HIPBLAS_COMPUTE_32I, "i32", "i"),
}
_OPERATIONS = {"N": hipblas.hipblasOperation_t.HIPBLAS_OP_N, "T": hipblas.hipblasOperation_t.HIPBLAS_OP_T}
_ROW_SCALES = lt.hipblasLtMatmulMatrixScale_t.HIPBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F
_POINTER_ARRAY = lt.hipblasLtBatchMode_t.HIPBLASLT_BATCH_MODE_POINTER_ARRAY
_MAX_WORKSPACE = lt.hipblasLtMatmulPreferenceAttributes_t.HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
_Attribute = lt.hipblasLtMatmulDescAttributes_t
_VECTOR_ATTRIBUTES = {
    "bias": _Attribute.HIPBLASLT_MATMUL_DESC_BIAS_POINTER,
    "scale_a": _Attribute.HIPBLASLT_MATMUL_DESC_A_SCALE_POINTER,
    "scale_b": _Attribute.HIPBLASLT_MATMUL_DESC_B_SCALE_POINTER,
}
# Before 1.0 there are no scale modes, and per-row scales are set as A_ and B_SCALE_POINTER_VEC_EXT.
# hip-python has these numbers only under the names of their later use.
_OLD_ROW_SCALE_ATTRIBUTES = {"scale_a": _Attribute(102), "scale_b": _Attribute(103)}
# The library chooses kernels by which vector pointers are not null. This stands for one that is not set yet.
_PLACEHOLDER = 256


class Algo(ctypes.Structure):
    """hipblasLtMatmulHeuristicResult_t. It starts with the algo, so its address is also the algo's."""

    _fields_ = (
        ("index", ctypes.c_int32),
        ("opaque", ctypes.c_byte * 12),
        ("workspace_limit_bytes", ctypes.c_size_t),
        ("workspace_bytes", ctypes.c_size_t),
        ("rest", ctypes.c_byte * 24),
    )


class Descriptors:
    """Raises Untunable if the library cannot express the problem."""

    def __init__(self, handle: int, version: int, problem: Problem) -> None:
        if problem.groups or problem.has_block_scales:
            raise _unsupported(problem, "its C interface has neither groups nor scales for blocks of 128")
        self.handle = handle
        self._problem = problem
        self._has_scale_modes = version >= VERSION_1_0
        self._vectors = {name: _VECTOR_ATTRIBUTES[name] for name in vectors_of(problem)}
        self._matmul = _bare_matmul()
        # The library wants one type for C and D. With beta 0 nothing reads C, so its type is free.
        c = problem.c if problem.beta else problem.d
        if c.dtype != problem.d_type:
            raise _unsupported(problem, "C and D must have the same type")
        if (problem.scale_a == "row") != (problem.scale_b == "row"):
            raise _unsupported(problem, "per-row scales must be on both A and B, or on neither")
        matrices = (problem.a, problem.b, c, problem.d)
        compute, scale_type, self._scalar_format = _COMPUTE[problem.compute_type]
        operations = (_OPERATIONS[problem.trans_a], _OPERATIONS[problem.trans_b])
        self.kind: tuple[int, ...] = (*operations, *(_TYPES[matrix.dtype] for matrix in matrices), compute)

        self._scalars = ctypes.create_string_buffer(32)
        self.alpha = ctypes.addressof(self._scalars)
        self.beta = self.alpha + 16
        self._owned = ExitStack()
        try:
            self.set_scalars(problem.alpha, problem.beta)
            self.operation = int(call(lt.hipblasLtMatmulDescCreate, compute, _TYPES[scale_type]))
            self._owned.callback(lt.hipblasLtMatmulDescDestroy, self.operation)
            self._describe_operation()
            self.layouts = tuple(self._create_layout(matrix) for matrix in matrices)
        except LibraryError as error:
            self.close()
            raise _unsupported(problem, str(error)) from error

    def set_scalars(self, alpha: float, beta: float) -> None:
        number = int if self._scalar_format == "i" else float
        try:
            for offset, value in ((0, alpha), (16, beta)):
                struct.pack_into(f"={self._scalar_format}", self._scalars, offset, number(value))
        except (struct.error, OverflowError, ValueError) as error:
            raise LibraryError(f"alpha and beta must fit in {self._problem.compute_type}") from error

    def set_vectors(self, pointers: Mapping[str, int]) -> None:
        self._lacks_vectors = False
        for name, attribute in self._vectors.items():
            pointer = pointers.get(name)
            value = ctypes.c_uint64(pointer or _PLACEHOLDER)
            _set_attribute(lt.hipblasLtMatmulDescSetAttribute, self.operation, attribute, value)
            self._lacks_vectors |= not pointer

    def heuristic(self, count: int, workspace_bytes: int) -> list[Algo]:
        """Up to `count` algorithms, the library's own pick first."""
        # Asked for just one, the library crashes under hip-python when an override file has the problem.
        algos = (Algo * max(count, 2))()
        preference = call(lt.hipblasLtMatmulPreferenceCreate)
        try:
            limit = ctypes.c_uint64(workspace_bytes)
            _set_attribute(lt.hipblasLtMatmulPreferenceSetAttribute, preference, _MAX_WORKSPACE, limit)
            found = call(
                lt.hipblasLtMatmulAlgoGetHeuristic,
                *(self.handle, self.operation, *self.layouts),
                *(preference, len(algos), ctypes.addressof(algos)),
            )
        finally:
            lt.hipblasLtMatmulPreferenceDestroy(preference)
        return list(algos[: min(found, count)])

    def launch(
        self, algo: Algo, a: int, b: int, c: int, d: int, workspace: int, workspace_bytes: int, stream: int
    ) -> None:
        if self._lacks_vectors:
            raise LibraryError("this GEMM has a bias or scales, and their pointers have not been set")
        la, lb, lc, ld = self.layouts
        operands = (self.alpha, a, la, b, lb, self.beta, c, lc, d, ld)
        how = (ctypes.addressof(algo), workspace, workspace_bytes, stream)
        if status := self._matmul(self.handle, self.operation, *operands, *how):
            raise failure("hipblasLtMatmul", hipblas.hipblasStatus_t(status))

    def close(self) -> None:
        self._owned.close()
        self.operation, self.layouts = 0, (0, 0, 0, 0)  # a late launch then fails instead of crashing

    def _describe_operation(self) -> None:
        problem = self._problem
        self._set("TRANSA", ctypes.c_int32(_OPERATIONS[problem.trans_a]))
        self._set("TRANSB", ctypes.c_int32(_OPERATIONS[problem.trans_b]))
        if problem.epilogue != "none":
            epilogue = lt.hipblasLtEpilogue_t[f"HIPBLASLT_EPILOGUE_{problem.epilogue.upper()}"]
            self._set("EPILOGUE", ctypes.c_uint32(epilogue))
        if problem.has_bias and problem.bias_type:
            self._set("BIAS_DATA_TYPE", ctypes.c_int32(_TYPES[problem.bias_type]))
        if problem.scale_a == "row" and self._has_scale_modes:
            self._set("A_SCALE_MODE", ctypes.c_int32(_ROW_SCALES))
            self._set("B_SCALE_MODE", ctypes.c_int32(_ROW_SCALES))
        elif problem.scale_a == "row":
            self._vectors |= _OLD_ROW_SCALE_ATTRIBUTES
        self.set_vectors({})

    def _create_layout(self, matrix: Matrix) -> int:
        shape = (matrix.rows, matrix.cols, matrix.ld)
        layout = int(call(lt.hipblasLtMatrixLayoutCreate, _TYPES[matrix.dtype], *shape))
        self._owned.callback(lt.hipblasLtMatrixLayoutDestroy, layout)
        if matrix.batch != 1:
            _set_layout(layout, "BATCH_COUNT", ctypes.c_int32(matrix.batch))
            _set_layout(layout, "STRIDED_BATCH_OFFSET", ctypes.c_int64(matrix.stride))
        if self._problem.uses_pointer_arrays:
            try:
                _set_layout(layout, "BATCH_MODE", ctypes.c_int32(_POINTER_ARRAY))
            except LibraryError as error:
                raise LibraryError("this release has no pointer-array batches") from error
        return layout

    def _set(self, name: str, value: Any) -> None:
        attribute = _Attribute[f"HIPBLASLT_MATMUL_DESC_{name}"]
        _set_attribute(lt.hipblasLtMatmulDescSetAttribute, self.operation, attribute, value)


@cache
def _bare_matmul() -> Any:
    """hipblasLtMatmul through ctypes. hip-python wraps all 16 arguments, which triples the cost of a call."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 14, ctypes.c_size_t, ctypes.c_void_p)
    return signature(("hipblasLtMatmul", load().library))


def _set_layout(layout: int, name: str, value: Any) -> None:
    attribute = lt.hipblasLtMatrixLayoutAttribute_t[f"HIPBLASLT_MATRIX_LAYOUT_{name}"]
    _set_attribute(lt.hipblasLtMatrixLayoutSetAttribute, layout, attribute, value)


def _set_attribute(setter: Any, owner: object, attribute: Any, value: Any) -> None:
    (status,) = setter(owner, attribute, ctypes.addressof(value), ctypes.sizeof(value))
    if status:
        raise failure(f"setting {attribute.name}", status)


def _unsupported(problem: Problem, why: str) -> Untunable:
    return Untunable("no_solution", f"{problem} is not supported by hipBLASLt here: {why}")
