"""How one operand lies in memory, and how row-major tensors map onto that."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gemmtune.model.dtypes import ITEM_BYTES, DType


class Matrix(NamedTuple):
    """A column-major operand as stored (before any transpose). Distances count elements."""

    dtype: DType
    rows: int
    cols: int
    ld: int
    stride: int
    batch: int

    @property
    def span(self) -> int:
        """Elements from the first to one past the last, gaps included."""
        if not (self.rows and self.cols and self.batch):
            return 0
        return self.stride * (self.batch - 1) + self.ld * (self.cols - 1) + self.rows

    @property
    def span_bytes(self) -> int:
        return self.span * ITEM_BYTES[self.dtype]

    @property
    def data_bytes(self) -> int:
        """The bytes that belong to it; a broadcast operand counts once."""
        return self.rows * self.cols * (self.batch if self.stride else 1) * ITEM_BYTES[self.dtype]

    @property
    def overlaps_itself(self) -> bool:
        """Whether batch entries neither follow one another nor interleave column by column."""
        if self.batch == 1 or not self.span:
            return False
        consecutive = self.stride >= self.ld * (self.cols - 1) + self.rows
        interleaved = self.stride >= self.rows and self.ld >= self.stride * (self.batch - 1) + self.rows
        return not (consecutive or interleaved)


def fields_from_strides(
    a: tuple[Sequence[int], Sequence[int]],
    b: tuple[Sequence[int], Sequence[int]],
    out_strides: Sequence[int] | None,
) -> dict[str, Any]:
    """Problem fields for the row-major `a @ b`, each given as (shape, element strides)."""
    for name, (shape, strides) in (("a", a), ("b", b)):
        if len(shape) < 2 or len(shape) != len(strides):
            raise ValueError(f"{name}: needs at least two dimensions, and one stride for each")
        if min(shape) < 0:
            raise ValueError(f"{name}: has a negative size")
    (rows, inner), (b_inner, cols) = a[0][-2:], b[0][-2:]
    if inner != b_inner:
        raise ValueError(f"b: has {b_inner} rows, but a has {inner} columns")
    batch_shape = _broadcast(a[0][:-2], b[0][:-2])
    batch = 1
    for size in batch_shape:
        batch *= size
    fields: dict[str, Any] = {"m": cols, "n": rows, "k": inner, "batch": batch}
    if 0 in fields.values():
        return fields
    # Read column-major, a row-major product is its own transpose, so the operands trade places.
    for name, side, (shape, strides) in (("b", "a", b), ("a", "b", a)):
        fields[f"trans_{side}"], fields[f"ld{side}"] = _orientation(name, shape, strides)
        fields[f"stride_{side}"] = _batch_stride(name, batch_shape, shape, strides)
    if out_strides is not None:
        out_shape = (*batch_shape, rows, cols)
        if len(out_strides) != len(out_shape):
            raise ValueError(f"out: needs {len(out_shape)} strides for its shape {out_shape}")
        trans, fields["ldd"] = _orientation("out", out_shape, out_strides)
        if trans == "T":
            raise ValueError("out: its last stride must be 1; for a column-major output compute b.T @ a.T")
        fields["stride_d"] = _batch_stride("out", batch_shape, out_shape, out_strides)
    return fields


def _broadcast(a: Sequence[int], b: Sequence[int]) -> list[int]:
    rank = max(len(a), len(b))
    pairs = list(zip([1] * (rank - len(a)) + list(a), [1] * (rank - len(b)) + list(b), strict=True))
    if any(left != right and 1 not in (left, right) for left, right in pairs):
        raise ValueError(f"b: its batch shape {tuple(b)} does not broadcast with a's {tuple(a)}")
    return [right if left == 1 else left for left, right in pairs]


def packed_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def lies_by_rows(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """A dimension of size 1 may have any stride, so that stride is ignored."""
    (rows, cols), (row_step, col_step) = shape[-2:], strides[-2:]
    return (col_step == 1 or cols == 1) and (rows == 1 or row_step >= cols)


def lies_by_columns(shape: Sequence[int], strides: Sequence[int]) -> bool:
    rows, (row_step, col_step) = shape[-2], strides[-2:]
    return (row_step == 1 or rows == 1) and col_step >= rows


def _orientation(name: str, shape: Sequence[int], strides: Sequence[int]) -> tuple[str, int]:
    (rows, cols), (row_step, col_step) = shape[-2:], strides[-2:]
    steps = [step for size, step in ((rows, row_step), (cols, col_step)) if size > 1]
    if 0 in steps:
        raise ValueError(f"{name}: a matrix dimension is broadcast (stride 0); make it contiguous")
    if any(step < 0 for step in steps):
        raise ValueError(f"{name}: has a negative stride; make it contiguous")
    if lies_by_rows(shape, strides):
        return "N", row_step if rows > 1 else cols
    if lies_by_columns(shape, strides):
        return "T", col_step
    why = "its rows and columns overlap" if 1 in steps else "neither matrix dimension has unit stride"
    raise ValueError(f"{name}: {why} (strides {row_step}, {col_step}); make it contiguous")


def _batch_stride(name: str, batch_shape: Sequence[int], shape: Sequence[int], strides: Sequence[int]) -> int:
    own = [0 if size == 1 else step for size, step in zip(shape[:-2], strides[:-2], strict=True)]
    steps = [0] * (len(batch_shape) - len(own)) + own
    axes = [(size, step) for size, step in zip(batch_shape, steps, strict=True) if size > 1]
    if not axes:
        return 0
    stride = expected = axes[-1][1]
    for size, step in reversed(axes):
        if step != expected or step < 0:
            raise ValueError(
                f"{name}: its batch dimensions do not collapse to one stride; make it contiguous"
            )
        expected = step * size
    return stride
