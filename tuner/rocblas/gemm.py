"""A Problem in rocBLAS's terms, and the three things that rocBLAS does with it: list, size and launch."""

import ctypes
import struct
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from itertools import takewhile

from gemmtune.errors import LibraryError, Untunable
from gemmtune.model import Matrix, Problem
from gemmtune.model.operands import vectors_of
from gemmtune.model.value import INT32_MAX
from gemmtune.tuner.rocblas.handles import PLACEHOLDER, HandlePool

_TYPES = {"f16": 150, "f32": 151, "f64": 152, "i8": 160, "i32": 162, "bf16": 168}
_OPERATIONS = {"N": 111, "T": 112}
_SCALAR_FORMATS = {"f16": "=e", "f32": "=f", "f64": "=d", "i32": "=i"}
# Inputs, output and sums. TF32 is missing because rocBLAS silently runs another solution for it.
_KINDS = {
    ("f64", "f64", "f64"),
    ("f32", "f32", "f32"),
    ("f16", "f16", "f16"),
    ("f16", "f16", "f32"),
    ("f16", "f32", "f32"),
    ("bf16", "bf16", "f32"),
    ("bf16", "f32", "f32"),
    ("i8", "i32", "i32"),
}
_BY_INDEX, _NO_FLAGS = 1, 0
_SIZE_INCREASED, _SIZE_UNCHANGED = 9, 10  # how a size query succeeds
_MOST_SOLUTIONS = 20_000  # several times what any release has for one kind of GEMM


def require_expressible(problem: Problem) -> None:
    """Raises Untunable."""
    matrices = _matrices(problem)
    a, b, c, d = (matrix.dtype for matrix in matrices)
    if problem.epilogue != "none" or vectors_of(problem):
        why = "it has no bias, activation, scales or groups"
    elif a != b or c != d or (a, d, problem.compute_type) not in _KINDS:
        why = "it has no solutions for these types"
    elif problem.uses_pointer_arrays:
        why = "it may read a pointer array while it lists solutions, and there is none yet"
    elif max(problem.m, problem.n, problem.k, problem.batch, *(each.ld for each in matrices)) > INT32_MAX:
        why = "its solutions take only 32-bit sizes and leading dimensions"
    else:
        return
    raise no_solution(problem, why)


def no_solution(problem: Problem, why: str) -> Untunable:
    return Untunable("no_solution", f"{problem} is not supported by rocBLAS: {why}")


class Gemm:
    """It calls the functions that PyTorch and MIGraphX call, so that rocBLAS's answers hold for them too."""

    def __init__(self, handles: HandlePool, problem: Problem) -> None:
        self._handles, self._bindings, self._problem = handles, handles.bindings, problem
        is_batch = problem.batch != 1
        self._name = "rocblas_gemm_strided_batched_ex" if is_batch else "rocblas_gemm_ex"
        self._function = getattr(self._bindings.library, self._name)
        self._alpha, self._beta = (ctypes.create_string_buffer(8) for _ in range(2))
        self.set_scalars(problem.alpha, problem.beta)

        self._pointers = tuple(c_void_p() for _ in "abcd")
        a, b, c, d = (
            (pointer, _TYPES[matrix.dtype], matrix.ld, *[c_int64(matrix.stride)] * is_batch)
            for pointer, matrix in zip(self._pointers, _matrices(problem), strict=True)
        )
        self._arguments = (
            *(_OPERATIONS[problem.trans_a], _OPERATIONS[problem.trans_b], problem.m, problem.n, problem.k),
            *(self._alpha, *a, *b, self._beta, *c, *d),
            *[problem.batch] * is_batch,
            *(_TYPES[problem.compute_type], _BY_INDEX),
        )

    def set_scalars(self, alpha: float, beta: float) -> None:
        compute_type = self._problem.compute_type
        number = int if compute_type == "i32" else float
        try:
            struct.pack_into(_SCALAR_FORMATS[compute_type], self._alpha, 0, number(alpha))
            struct.pack_into(_SCALAR_FORMATS[compute_type], self._beta, 0, number(beta))
        except (struct.error, OverflowError, ValueError) as error:
            raise LibraryError(f"alpha and beta must fit in {compute_type}") from error

    def list_indices(self, workspace_bytes: int, allow_atomics: bool) -> list[int]:
        """The solutions that rocBLAS finds able to compute the problem, on these terms."""
        self._use_placeholders()
        # Asking for the count first would take as long again. No listed index is 0, so zeros mark the end.
        indices, room = (c_int * _MOST_SOLUTIONS)(), c_int(_MOST_SOLUTIONS)
        handle, name = self._handles.take(), f"{self._name}_get_solutions"
        try:
            handle.configure(PLACEHOLDER, workspace_bytes, allow_atomics)
            self._bindings.call(name, handle.pointer, *self._arguments, _NO_FLAGS, indices, byref(room))
        finally:
            self._handles.give_back(handle)
        return list(takewhile(bool, indices))

    @property
    def reports_workspace(self) -> bool:
        """For other types, rocBLAS says that every solution needs none."""
        return self._problem.a_type in ("f16", "bf16") and self._problem.compute_type == "f32"

    def reported_bytes(self, index: int, allow_atomics: bool) -> int:
        self._use_placeholders()
        handle, size = self._handles.take(), c_size_t()
        try:
            handle.configure(0, 0, allow_atomics)
            self._bindings.call("rocblas_start_device_memory_size_query", handle.pointer)
            try:
                status = self._function(handle.pointer, *self._arguments, index, _NO_FLAGS)
            finally:
                self._bindings.call("rocblas_stop_device_memory_size_query", handle.pointer, byref(size))
        finally:
            self._handles.give_back(handle)
        if status not in (0, _SIZE_INCREASED, _SIZE_UNCHANGED):
            raise self._bindings.failure(self._name, status)
        return size.value

    def launch(
        self,
        index: int,
        allow_atomics: bool,
        a: int,
        b: int,
        c: int,
        d: int,
        workspace: int,
        workspace_bytes: int,
        stream: int,
    ) -> None:
        to_a, to_b, to_c, to_d = self._pointers
        to_a.value, to_b.value, to_c.value, to_d.value = a, b, c, d
        handle = self._handles.take()
        try:
            handle.configure(workspace, workspace_bytes, allow_atomics)
            handle.use_stream(stream)
            status = self._function(handle.pointer, *self._arguments, index, _NO_FLAGS)
        finally:
            self._handles.give_back(handle)
        if status:
            raise self._bindings.failure(self._name, status)

    def _use_placeholders(self) -> None:
        """Some solutions need C to be D, so the two are equal here exactly if they will be at a launch."""
        has_own_c = bool(self._problem.beta) and not self._problem.in_place
        for pointer, multiple in zip(self._pointers, (2, 3, 4 + has_own_c, 4), strict=True):
            pointer.value = PLACEHOLDER * multiple


def _matrices(problem: Problem) -> tuple[Matrix, ...]:
    return problem.a, problem.b, problem.c if problem.beta else problem.d, problem.d
