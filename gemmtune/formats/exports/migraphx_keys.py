"""MIGraphX's keys for a problem. They hold the shapes of the model's tensors, which a Problem lacks."""

from collections.abc import Iterator
from math import isqrt
from typing import Any

from gemmtune.formats.readers.migraphx import TYPE_NAMES
from gemmtune.model import Matrix, Problem

Json = dict[str, Any]

# The keys include a workspace, which at the time of the look-up is always this size.
WORKSPACE_BYTES = 256 << 20
WORKSPACE_SHAPE = {"type": "uint8_type", "lens": [WORKSPACE_BYTES], "strides": [1]}


def ordinary_keys(problem: Problem, shape_extras: Json) -> Iterator[Json]:
    """For tensors of rank 2 to 4, the lowest rank first. `shape_extras` are further fields of every shape."""
    for batch_lens in _batch_lens(problem.batch):
        weights = [problem.a]
        if batch_lens and problem.batch == 1:
            # A plain matrix is broadcast to the other input's rank, with strides of 0 even for a size of 1.
            weights.append(problem.a._replace(stride=0))
        for weight in weights:
            shapes = [
                _shape(problem.b, problem.trans_b, batch_lens),
                _shape(weight, problem.trans_a, batch_lens),
                *[_shape(problem.c, "N", batch_lens)] * bool(problem.beta),
                WORKSPACE_SHAPE,
                *[_shape(problem.d, "N", batch_lens)] * 2,
            ]
            yield {"name": "hipblaslt", "problem": [shape | shape_extras for shape in shapes]}


def for_library(key: Json, name: str, shape_extras: Json) -> Json:
    """The key of the same operation when MIGraphX uses that library. Only hipBLASLt's has a workspace."""
    shapes = list(key["problem"])
    if key["name"] == "hipblaslt" and name != "hipblaslt":
        del shapes[-3]
    elif key["name"] != "hipblaslt" and name == "hipblaslt":
        shapes.insert(-2, WORKSPACE_SHAPE | shape_extras)
    return {"name": name, "problem": shapes}


def _batch_lens(batch: int) -> list[tuple[int, ...]]:
    """Each way to write the batch count in up to two dimensions."""
    small = [size for size in range(1, isqrt(batch) + 1) if batch % size == 0]
    outer_sizes = sorted({*small, *(batch // size for size in small)})
    return [*[()] * (batch == 1), (batch,), *((size, batch // size) for size in outer_sizes)]


def _shape(matrix: Matrix, trans: str, batch_lens: tuple[int, ...]) -> Json:
    """Read row-major, a column-major matrix is its own transpose."""
    lens, strides = [matrix.cols, matrix.rows], [matrix.ld, 1]
    if trans == "T":
        lens, strides = lens[::-1], strides[::-1]
    batch_strides = [matrix.stride] * len(batch_lens)
    if len(batch_lens) == 2:
        batch_strides[0] *= batch_lens[1]
        if batch_lens[0] == 1 and matrix.stride:
            # An unused stride spans the whole tensor, also where attention heads lie between its rows.
            batch_strides[0] = max(batch_strides[0], matrix.ld * matrix.cols)
    return {
        "type": TYPE_NAMES[matrix.dtype],
        "lens": [*batch_lens, *lens],
        "strides": [*batch_strides, *strides],
    }
