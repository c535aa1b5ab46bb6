"""A table of block scales as an array: the shapes and strides that lie in memory as `scale_table` says."""

from typing import NamedTuple, Self, cast

from gemmtune.client.shapes import Shape, swap_last_two
from gemmtune.model import Matrix
from gemmtune.model.scales import ScaleMode, scale_table

# Of the activations and the weight. These are the pairs that cuBLASLt has.
# One token's table fits either mode. In this order, it gets the mode that more tokens would get.
BLOCK_PAIRS: tuple[tuple[ScaleMode, ScaleMode], ...] = (
    ("block", "block2d"),
    ("block", "block"),
    ("block2d", "block"),
)


class BlockTable(NamedTuple):
    """Indexed by row, or block of rows, and by block of K. With groups, the group comes first."""

    shape: Shape
    padded_shape: Shape
    strides: Shape

    @classmethod
    def of(cls, mode: ScaleMode, rows: int, k: int, groups: int = 0) -> Self:
        table, by_row = (cast(Matrix, scale_table(each, rows, k)) for each in (mode, "block"))
        if mode == "block":
            one = cls((rows, table.cols), (rows, table.cols), (1, table.ld))
        else:
            one = cls((table.cols, by_row.cols), (table.cols, table.rows), (table.ld, 1))
        if not groups:
            return one
        return cls((groups, *one.shape), (groups, *one.padded_shape), (table.stride, *one.strides))

    def transposed(self) -> Self:
        return type(self)(*map(swap_last_two, self))

    def has_shape(self, shape: Shape) -> bool:
        return shape in (self.shape, self.padded_shape)

    def describes(self, shape: Shape, strides: Shape) -> bool:
        """A dimension of size 1 may have any stride, and so may an empty table."""
        steps = zip(shape, strides, self.strides, strict=False)
        return self.has_shape(shape) and (0 in shape or all(n == 1 or x == y for n, x, y in steps))
