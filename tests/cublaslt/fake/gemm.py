"""What a set of cuBLASLt descriptors means: whether the library supports it, and the numbers that it gives.

The descriptors' fields are named like the attributes in the real bindings, and have the same defaults.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided
from nvmath import CudaDataType
from nvmath.bindings.cublas import ComputeType, Operation
from nvmath.bindings.cublasLt import BatchMode, Epilogue, MatmulMatrixScale

from tests.cublaslt.fake.recordings import alignment_bytes, recording_for

_ELEMENTS = {
    "64F": np.float64,
    "32F": np.float32,
    "16F": np.float16,
    "16BF": ml_dtypes.bfloat16,
    "8F_E4M3": ml_dtypes.float8_e4m3fn,
    "8F_E5M2": ml_dtypes.float8_e5m2,
    "8I": np.int8,
    "32I": np.int32,
}
_NAMES = {CudaDataType[f"CUDA_R_{name}"]: name for name in _ELEMENTS}
DTYPES = {number: np.dtype(_ELEMENTS[name]) for number, name in _NAMES.items()}
# The types of the arithmetic, the scalars, A, B, C and D that go together. The real library has a few more.
_COMBINATIONS = """
    64F 64F 64F 64F 64F 64F
    32F 32F 32F 32F 32F 32F
    32F_FAST_TF32 32F 32F 32F 32F 32F
    16F 16F 16F 16F 16F 16F
    32F 32F 16F 16F 16F 16F
    32F 32F 16F 16F 32F 32F
    32F 32F 16BF 16BF 16BF 16BF
    32F 32F 16BF 16BF 32F 32F
    32F 32F 8F_E4M3 8F_E4M3 16BF 16BF
    32F 32F 8F_E4M3 8F_E4M3 16BF 8F_E4M3
    32F 32F 8F_E4M3 8F_E5M2 16F 16F
    32I 32I 8I 8I 32I 32I
"""
TYPES = {
    (ComputeType[f"COMPUTE_{compute}"], *(CudaDataType[f"CUDA_R_{name}"] for name in others))
    for compute, *others in map(str.split, _COMBINATIONS.strip().splitlines())
}


_BLOCK_MODES = (MatmulMatrixScale.VEC128_32F, MatmulMatrixScale.BLK128x128_32F)


def family_of(a_type):
    return {"16BF": "bf16", "8F_E4M3": "f8"}.get(_NAMES[a_type], "f16")


class Desc(NamedTuple):
    compute_type: int
    scale_type: int
    transa: int = Operation.N
    transb: int = Operation.N
    epilogue: int = Epilogue.DEFAULT
    bias_pointer: int = 0
    bias_data_type: int | None = None
    a_scale_pointer: int = 0
    b_scale_pointer: int = 0
    a_scale_mode: int = MatmulMatrixScale.SCALAR_32F
    b_scale_mode: int = MatmulMatrixScale.SCALAR_32F


class Layout(NamedTuple):
    type: int
    rows: int
    cols: int
    ld: int
    batch_count: int = 1
    strided_batch_offset: int = 0
    batch_mode: int = BatchMode.STRIDED

    def shape(self, operation=Operation.N):
        return (self.rows, self.cols) if operation == Operation.N else (self.cols, self.rows)

    def entry(self, bytes_at, address, index):
        """One matrix of the batch, as a view of device memory."""
        dtype = DTYPES[self.type]
        if self.batch_mode == BatchMode.POINTER_ARRAY:
            address = bytes_at(address + 8 * index, 8).view(np.int64).item()
        else:
            address += index * self.strided_batch_offset * dtype.itemsize
        memory = bytes_at(address, ((self.cols - 1) * self.ld + self.rows) * dtype.itemsize)
        strides = (dtype.itemsize, self.ld * dtype.itemsize)
        return as_strided(memory.view(f"u{dtype.itemsize}"), self.shape(), strides).view(dtype)


class Gemm(NamedTuple):
    desc: Desc
    a: Layout
    b: Layout
    c: Layout
    d: Layout

    @property
    def layouts(self):
        return self[1:]

    @property
    def types(self):
        return (self.desc.compute_type, self.desc.scale_type, *(layout.type for layout in self.layouts))

    def recording(self):
        """None if the library has no kernel for these descriptors."""
        desc = self.desc
        (m, k), (inner, n) = self.a.shape(desc.transa), self.b.shape(desc.transb)
        fits = k == inner and self.c.shape() == self.d.shape() == (m, n)
        same_batches = len({(layout.batch_count, layout.batch_mode) for layout in self.layouts}) == 1
        if not (fits and same_batches and self.types in TYPES):
            return None
        family, transposes = family_of(self.a.type), "NT"[desc.transa] + "NT"[desc.transb]
        if (transposes != "TN") if family == "f8" else (desc.a_scale_pointer or desc.b_scale_pointer):
            return None
        if desc.a_scale_mode in _BLOCK_MODES and (m % 4 or n % 4):
            return None
        return recording_for(family, transposes, m, n, k)

    def is_aligned_for(self, algorithm_id):
        needed_bytes = alignment_bytes(algorithm_id)
        return all(each.ld * DTYPES[each.type].itemsize % needed_bytes == 0 for each in self.layouts)


class Launch(NamedTuple):
    gemm: Gemm
    alpha: float
    beta: float
    a: int
    b: int
    c: int
    d: int

    def compute(self, bytes_at):
        gemm, desc = self.gemm, self.gemm.desc
        m, n = gemm.d.shape()
        # Sums of narrow floats are made in f32, as on a GPU. That is also much quicker.
        wide = np.float32 if _NAMES[gemm.a.type] in ("16F", "16BF", "8F_E4M3") else np.float64
        scale_a = _scale(bytes_at, desc.a_scale_pointer, desc.a_scale_mode, m)
        scale_b = _scale(bytes_at, desc.b_scale_pointer, desc.b_scale_mode, n)
        for index in range(gemm.d.batch_count):
            a = gemm.a.entry(bytes_at, self.a, index).astype(wide)
            b = gemm.b.entry(bytes_at, self.b, index).astype(wide)
            if desc.a_scale_mode in _BLOCK_MODES:  # both are stored as K by rows
                a *= _block_scales(bytes_at, desc.a_scale_pointer, desc.a_scale_mode, *a.shape)
                b *= _block_scales(bytes_at, desc.b_scale_pointer, desc.b_scale_mode, *b.shape)
            values = (a.T if desc.transa else a) @ (b.T if desc.transb else b)
            values *= self.alpha * scale_a[:, None] * scale_b
            if self.beta:
                values += self.beta * gemm.c.entry(bytes_at, self.c, index).astype(wide)
            if desc.epilogue & Epilogue.BIAS:
                dtype = DTYPES[gemm.c.type if desc.bias_data_type is None else desc.bias_data_type]
                values += bytes_at(desc.bias_pointer, m * dtype.itemsize).view(dtype).astype(wide)[:, None]
            gemm.d.entry(bytes_at, self.d, index)[...] = _activate(desc.epilogue, values)


def _block_scales(bytes_at, address, mode, k, rows):
    """One for each element, from the layouts in the cuBLAS manual."""
    block, row, blocks = np.arange(k)[:, None] // 128, np.arange(rows), -(-k // 128)
    by_row = mode == MatmulMatrixScale.VEC128_32F
    places = block * rows + row if by_row else row // 128 * (-(-blocks // 4) * 4) + block
    return bytes_at(address, 4 * (places.max() + 1)).view(np.float32)[places]


def _scale(bytes_at, address, mode, length):
    if mode in _BLOCK_MODES:
        return np.ones(1, np.float32)
    count = {MatmulMatrixScale.SCALAR_32F: 1, MatmulMatrixScale.OUTER_VEC_32F: length}[mode]
    return bytes_at(address, 4 * count).view(np.float32) if address else np.ones(1, np.float32)


def _activate(epilogue, values):
    if epilogue & Epilogue.RELU:
        return values.clip(0)
    if epilogue & Epilogue.GELU:
        return values / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (values + 0.044715 * values**3)))
    return values
