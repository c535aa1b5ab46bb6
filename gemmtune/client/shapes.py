"""The shape rules of `@` and of a linear layer, reduced to a product of matrices or batches of them."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from gemmtune.client.operands import BadOperand, Operand
from gemmtune.model import DType, Problem

Shape = tuple[int, ...]


class Product(NamedTuple):
    """`operands` holds a and b, and `shape` is that of the output as the caller sees it."""

    operands: Mapping[str, Operand]
    shape: Shape
    missing_axes: Shape = ()  # where the output lacks an axis of size 1, because an operand was a vector
    is_linear: bool = False  # then all rows of a are one matrix, if they can be

    @property
    def output_type(self) -> DType:
        return self.operands["c"].dtype if "c" in self.operands else _usual_output(self.operands["b"].dtype)

    def with_output(self, out: Operand) -> dict[str, Operand]:
        if out.shape != self.shape:
            raise BadOperand(f"out: has the shape {out.shape}, but the product has {self.shape}")
        operands = {**self.operands, "out": out}
        for name in operands.keys() & {"out", "c"}:
            for axis in self.missing_axes:
                operands[name] = operands[name].with_axis(axis)
        if self.is_linear:
            rows, out_rows = _as_rows(operands["a"]), _as_rows(out)
            if rows and out_rows:  # otherwise it may still be a batch
                operands |= {"a": rows, "out": out_rows}
                scales = operands.get("scale_a")
                if scales and scales.shape and scales.shape[:-1] == self.shape[:-1]:
                    operands["scale_a"] = _as_rows(scales) or scales
        return operands


def of_matmul(given: Mapping[str, Operand]) -> Product:
    a, b = (_required(given, name) for name in ("a", "b"))
    if "offsets" in given:
        if (len(a.shape), len(b.shape)) != (2, 3):
            raise BadOperand(
                f"offsets: need an a of (rows, k) and a b of (groups, k, out), not {a.shape} and {b.shape}"
            )
        return Product(given, (a.shape[0], b.shape[-1]))
    missing = [axis for axis, x in ((-1, b), (-2, a)) if len(x.shape) == 1]
    a = a.with_axis(-2) if -2 in missing else a
    b = b.with_axis(-1) if -1 in missing else b
    full = _product_shape(a, b)
    shape = tuple(size for axis, size in enumerate(full, -len(full)) if axis not in missing)
    return Product({**given, "a": a, "b": b}, shape, tuple(missing))


def of_linear(given: Mapping[str, Operand]) -> Product:
    x, weight = (_required(given, name) for name in ("x", "weight"))
    leading = ("groups", "out_features") if "offsets" in given else ("out_features",)
    if weight.shape[len(leading) :] != x.shape[-1:]:
        raise BadOperand(
            f"weight: must have the shape ({', '.join(leading)}, {x.shape[-1]}), not {weight.shape}"
        )
    transposed = weight._replace(shape=swap_last_two(weight.shape), strides=swap_last_two(weight.strides))
    vectors = {name: each for name, each in given.items() if name not in ("x", "weight")}
    return Product({**vectors, "a": x, "b": transposed}, (*x.shape[:-1], weight.shape[-2]), is_linear=True)


def swap_last_two(sizes: Shape) -> Shape:
    return (*sizes[:-2], sizes[-1], sizes[-2])


def _product_shape(a: Operand, b: Operand) -> Shape:
    """Whether they can be multiplied at all is checked with their layout."""
    rank = max(len(a.shape), len(b.shape))
    left, right = ((1,) * (rank - len(x.shape)) + x.shape[:-2] for x in (a, b))
    batch = (theirs if ours == 1 else ours for ours, theirs in zip(left, right, strict=True))
    return (*batch, a.shape[-2], b.shape[-1])


def merge_rows(shape: Shape, strides: Shape) -> tuple[Shape, Shape] | None:
    """The shape and strides of all rows as one matrix, if they are evenly spaced."""
    axes = [(size, step) for size, step in zip(shape[:-1], strides, strict=False) if size != 1]
    rows, row_step = 1, axes[-1][1] if axes else shape[-1]
    for size, step in reversed(axes):
        if step != rows * row_step and 0 not in shape:
            return None
        rows *= size
    return (rows, shape[-1]), (row_step, strides[-1])


@cache
def _usual_output(dtype: DType) -> DType:
    return Problem(m=1, n=1, k=1, dtype=dtype).d_type


def _as_rows(x: Operand) -> Operand | None:
    merged = merge_rows(x.shape, x.strides)
    return merged and x._replace(shape=merged[0], strides=merged[1])


def _required(given: Mapping[str, Operand], name: str) -> Operand:
    if name not in given or not given[name].shape:
        raise BadOperand(f"{name}: must be an array of at least one dimension")
    return given[name]
