"""Describing a matrix to the tensor memory accelerator, which GPUs have since Hopper."""

import ctypes

from cuda.bindings import driver

from gemmtune.model import ITEM_BYTES, Matrix
from gemmtune.tuner.backends.cublaslt.runtime import ok

_MAP_BYTES, _MAP_ALIGNMENT_BYTES = 128, 128
_ANY_ALIGNED_ADDRESS = 256


class TensorMap:
    """It lies at `address`, from which a launch copies it. Loads beyond the matrix give zeros."""

    def __init__(self, matrix: Matrix, box_columns: int, box_rows: int, swizzle_bytes: int) -> None:
        item_bytes = ITEM_BYTES[matrix.dtype]
        swizzle = f"{swizzle_bytes}B" if swizzle_bytes else "NONE"
        encoded = ok(
            driver.cuTensorMapEncodeTiled(
                getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * item_bytes}"),
                2,
                _ANY_ALIGNED_ADDRESS,
                [driver.cuuint64_t(matrix.rows), driver.cuuint64_t(matrix.cols)],
                [driver.cuuint64_t(matrix.ld * item_bytes)],
                [driver.cuuint32_t(box_rows), driver.cuuint32_t(box_columns)],
                [driver.cuuint32_t(1), driver.cuuint32_t(1)],
                driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
                getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
                driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        )
        self._memory = ctypes.create_string_buffer(_MAP_BYTES + _MAP_ALIGNMENT_BYTES)
        start = ctypes.addressof(self._memory)
        self.address = start + -start % _MAP_ALIGNMENT_BYTES
        ctypes.memmove(self.address, encoded.getPtr(), _MAP_BYTES)
        self._map = driver.CUtensorMap(self.address)

    def point_to(self, matrix_address: int) -> None:
        if (answer := driver.cuTensorMapReplaceAddress(self._map, matrix_address))[0]:
            ok(answer)
