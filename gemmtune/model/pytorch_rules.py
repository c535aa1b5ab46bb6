"""What PyTorch does with a product's operands. Recordings and profiler traces share it, and so their keys."""

from collections.abc import Sequence

from gemmtune.model.coverage import QUANTISED_WEIGHTS, SPARSE
from gemmtune.model.matrix import lies_by_columns, lies_by_rows

MATRIX_VECTOR = "matrix-vector products"
# The ATen operators with kernels of their own. Of attention and convolutions, only the forward pass counts.
UNTUNABLE_OPERATORS = {
    name: kind
    for kind, names in {
        MATRIX_VECTOR: "addmv addmv_",
        QUANTISED_WEIGHTS: "_weight_int4pack_mm _weight_int4pack_mm_for_cpu _weight_int8pack_mm "
        "_mixed_dtypes_linear",
        SPARSE: "_cslt_sparse_mm _sparse_semi_structured_mm _sparse_semi_structured_addmm",
        "products of two sparse tensors": "_sparse_sparse_matmul",
        "fused attention": "_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
        "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
        "convolutions": "convolution",
        "fused recurrent layers": "_cudnn_rnn miopen_rnn mkldnn_rnn_layer",
    }.items()
    for name in names.split()
}
# Calls of tunable operators that no Problem describes.
EMPTY = "empty products"
ZERO_ALPHA = "products with an alpha of 0"
ADDING_WITH_OUT_DTYPE = "addmm and baddbmm with `out_dtype`"
SCALED_OUTPUT = "fp8 with a scale for the output"
UNSIZED_OUT = "an `out` that has yet to get the result's size"
STRIDED_OUT = "an `out` that is not row-major"
UNUSUAL_GROUPS = "grouped products with unusual arguments"
STRIDED_GROUPS = "grouped products whose rows are not contiguous"

GROUPED_STRIDE_MULTIPLE_BYTES = 16


def is_addressable(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether BLAS can take this matrix as it lies. Of any other, PyTorch makes a packed copy."""
    return lies_by_rows(shape, strides) or lies_by_columns(shape, strides)


def is_vector(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether every row is the same contiguous one, as a bias must be."""
    rows_repeat = all(size == 1 or not step for size, step in zip(shape[:-1], strides, strict=False))
    return bool(shape) and rows_repeat and (strides[-1] == 1 or shape[-1] == 1)


def grouped_output_strides(columns: int, item_bytes: int, *, is_rocm: bool) -> tuple[int, int]:
    """Except in ROCm's builds, PyTorch pads the rows. Compiled code relies on that."""
    multiple = 1 if is_rocm else GROUPED_STRIDE_MULTIPLE_BYTES // item_bytes
    return columns + -columns % multiple, 1


def product_flops(a_shape: Sequence[int], b_shape: Sequence[int], a_type: str) -> int | None:
    """Of `a @ b`, also as a grouped product: the groups of one factor divide an axis of the other."""
    if not {len(a_shape), len(b_shape)} <= {2, 3}:
        return None
    terms_per_element = 2 if "_x2" in a_type else 1  # fp4 comes in pairs
    batch = a_shape[0] if len(a_shape) == len(b_shape) == 3 else 1
    return 2 * batch * a_shape[-2] * a_shape[-1] * terms_per_element * b_shape[-1]
