"""Element types as NumPy knows them."""

from typing import Any

import ml_dtypes
import numpy as np

from gemmtune.model import DType

NUMPY_TYPES: dict[DType, np.dtype[Any]] = {
    "f64": np.dtype(np.float64),
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f8e4m3fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "f8e5m2fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "i8": np.dtype(np.int8),
    "i32": np.dtype(np.int32),
}


def is_integer(dtype: DType) -> bool:
    return dtype in ("i8", "i32")


def significant_bits(dtype: DType) -> int:
    """Every whole number below two to this power is exact in the type."""
    if is_integer(dtype):
        return np.iinfo(NUMPY_TYPES[dtype]).bits - 1
    return int(ml_dtypes.finfo(NUMPY_TYPES[dtype]).nmant) + 1  # type: ignore[no-untyped-call]


def activate(epilogue: str, values: Any) -> Any:
    """The epilogue's activation; GELU in the tanh form that both libraries use."""
    if epilogue.startswith("relu"):
        return np.maximum(values, 0)
    if epilogue.startswith("gelu"):
        return 0.5 * values * (1 + np.tanh(0.7978845608028654 * values * (1 + 0.044715 * values * values)))
    return values
