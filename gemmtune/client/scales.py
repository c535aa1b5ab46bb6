"""Telling a call's scale modes from its tables' shapes, and checking how block scales lie in memory.

cuBLASLt takes any address for a table, and computes wrong numbers from one that is laid out otherwise.
"""

import math
from typing import NamedTuple

from gemmtune.client.block_tables import BLOCK_PAIRS, BlockTable
from gemmtune.client.operands import BadOperand, Operand
from gemmtune.model.dtypes import DType, is_fp8
from gemmtune.model.problem import KERNEL_ALIGNMENT_BYTES
from gemmtune.model.scales import BLOCK_MODES, ScaleMode

_BLOCK_NAMES: dict[ScaleMode, str] = {"block": "1x128", "block2d": "128x128"}
# The libraries take a scalar only with a scalar, so a single value is first tried as another kind.
_PAIRS: tuple[tuple[ScaleMode, ScaleMode], ...] = (
    ("scalar", "scalar"),
    ("row", "row"),
    *BLOCK_PAIRS,
    ("block2d", "block2d"),
)


class Scaled(NamedTuple):
    """One factor's scales, and what they must fit."""

    name: str  # of the argument
    scales: Operand | None
    factor_type: DType
    rows: int  # tokens, or output features
    k: int
    groups: int = 0
    has_k_first: bool = False  # as the right factor of `@`

    def table(self, mode: ScaleMode) -> BlockTable:
        table = BlockTable.of(mode, self.rows, self.k, self.groups)
        return table.transposed() if self.has_k_first else table


def modes_of(activations: Scaled, weight: Scaled) -> tuple[ScaleMode, ScaleMode]:
    """Raises BadOperand."""
    left, right = _fitting_modes(activations), _fitting_modes(weight)
    modes = next(((x, y) for x, y in _PAIRS if x in left and y in right), (left[0], right[0]))
    for factor, mode, other in zip((activations, weight), modes, modes[::-1], strict=True):
        if other in BLOCK_MODES and mode not in BLOCK_MODES:
            raise BadOperand(
                f"{factor.name}: the other factor has block scales, so this must be {_block_options(factor)}"
            )
        if factor.scales and mode in BLOCK_MODES:
            _check_strides(factor.name, factor.scales, mode, factor.table(mode))
            _check_address(factor.name, factor.scales)
    return modes


def check_as_memory(name: str, scales: Operand, mode: ScaleMode, table: BlockTable, size_bytes: int) -> None:
    """For `Client.run`, which takes any shape. One that is the table's, either way round, tells its order.

    A square one is taken to be the right way round.
    """
    if scales.owner is not None and scales.dtype == "f32":  # the caller refuses other types
        if alike := next(
            (each for each in (table, table.transposed()) if each.has_shape(scales.shape)), None
        ):
            _check_strides(name, scales, mode, alike)
        if scales.span_bytes < size_bytes:
            raise BadOperand(
                f"{name}: holds {scales.span_bytes} bytes, but the problem needs {size_bytes}: "
                f"the shape {table.padded_shape} with the strides {table.strides}"
            )
    _check_address(name, scales)


def _check_address(name: str, scales: Operand) -> None:
    if scales.size and scales.pointer % KERNEL_ALIGNMENT_BYTES:
        raise BadOperand(f"{name}: block scales must be aligned to {KERNEL_ALIGNMENT_BYTES} bytes; copy them")


def _fitting_modes(factor: Scaled) -> list[ScaleMode]:
    name, scales, groups = factor.name, factor.scales, factor.groups
    if scales is None:
        return ["none"]
    if scales.dtype != "f32":
        raise BadOperand(f"{name}: holds {scales.dtype}, but a scale must be f32")
    modes: list[ScaleMode] = []
    if _is_vector_for_each(scales, 1, groups):
        modes.append("scalar")
    if _is_vector_for_each(scales, factor.rows, groups):
        modes.append("row")
    if may_have_blocks := is_fp8(factor.factor_type):
        modes += (mode for mode in _BLOCK_NAMES if factor.table(mode).has_shape(scales.shape))
    if not modes:
        each = f" for each of the {groups} groups" if groups else ""
        blocks = f", or {_block_options(factor)}" if may_have_blocks else ""
        raise BadOperand(
            f"{name}: must be {factor.rows} contiguous values or a single one{each}{blocks}; "
            f"but has the shape {scales.shape}"
        )
    return modes


def _is_vector_for_each(scales: Operand, length: int, groups: int) -> bool:
    """Whether it holds that many contiguous values along one axis, for one group after another."""
    shape = scales.shape
    if groups > 1:
        if shape[:1] != (groups,) or (length and scales.strides[0] != length):
            return False
        shape = shape[1:]
    return math.prod(shape) == length and length in (*shape, 1) and scales.is_dense


def _check_strides(name: str, scales: Operand, mode: ScaleMode, table: BlockTable) -> None:
    if not table.describes(scales.shape, scales.strides):
        raise BadOperand(
            f"{name}: {_BLOCK_NAMES[mode]} scales must have {_layout(table)}, "
            f"but have the shape {scales.shape} with the strides {scales.strides}"
        )


def _block_options(factor: Scaled) -> str:
    options = (f"{name} scales of {_layout(factor.table(mode))}" for mode, name in _BLOCK_NAMES.items())
    return " or ".join(options)


def _layout(table: BlockTable) -> str:
    padded = "" if table.padded_shape == table.shape else f" (or padded, {table.padded_shape})"
    return f"the shape {table.shape}{padded} with the strides {table.strides}"
