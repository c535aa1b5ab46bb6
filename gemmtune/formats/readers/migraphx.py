"""MIGraphX's problem cache: pairs of a key, which lists row-major shapes, and a solution."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter

from gemmtune.formats.readers.cells import element_type
from gemmtune.formats.readers.errors import NotAGemm, Unsupported
from gemmtune.formats.readers.fields import counted_if_unsupported
from gemmtune.formats.readers.parsed import Located, ParsedGemm, parse_or_skip
from gemmtune.formats.readers.workload import Origin, Winner
from gemmtune.model import DType, Problem, Solution
from gemmtune.model.solution import LT, ROCBLAS
from gemmtune.model.value import BigCount

TYPE_NAMES: dict[DType, str] = {
    "f64": "double_type",
    "f32": "float_type",
    "f16": "half_type",
    "bf16": "bf16_type",
    "f8e4m3": "fp8e4m3fn_type",
    "f8e5m2": "fp8e5m2_type",
    "f8e4m3fnuz": "fp8e4m3fnuz_type",
    "f8e5m2fnuz": "fp8e5m2fnuz_type",
    "i8": "int8_type",
    "i32": "int32_type",
}
# A key's shapes: two inputs, a workspace (hipBLASLt only), the output's buffer and the output. C adds one.
_SHAPES_WITHOUT_C = {"hipblaslt": 5, "rocblas": 4}
_MAX_RANK = 32


class _Shape(BaseModel):
    type: str
    lens: list[BigCount] = Field(max_length=_MAX_RANK)
    strides: list[BigCount] = Field(max_length=_MAX_RANK)


class _Device(BaseModel):
    gfx_name: str | None = None
    cu_count: int | None = None
    device_name: str | None = None


_SHAPES = TypeAdapter(list[_Shape])


def is_cache(document: object) -> bool:
    return isinstance(document, list) and bool(document) and _is_pair(document[0])


def sections(document: object) -> list[tuple[dict[str, Any] | None, list[Any]]]:
    """Each device (None in a flat cache) with its pairs. Changing a list changes the document."""
    if not isinstance(document, list) or not all(map(_is_pair, document)):
        raise ValueError("a MIGraphX problem cache is a list of [key, solution] pairs")
    if not document or any("name" in key or not isinstance(pairs, list) for key, pairs in document):
        return [(None, document)]
    if not all(_is_pair(pair) for _, pairs in document for pair in pairs):
        raise ValueError("each device in a MIGraphX problem cache has a list of [key, solution] pairs")
    return [(device, pairs) for device, pairs in document]


def parse_key(key: dict[str, Any]) -> Problem:
    """The problem that MIGraphX gives the library for a `hipblaslt` or `rocblas` key."""
    name = str(key.get("name"))
    if name not in _SHAPES_WITHOUT_C:
        raise NotAGemm(f"an entry for {name[:40]}, not for a BLAS library")
    shapes = _SHAPES.validate_python(key.get("problem"))
    has_c = len(shapes) - _SHAPES_WITHOUT_C[name]
    if has_c not in (0, 1):
        raise ValueError(f"a {name} key cannot have {len(shapes)} shapes")
    left, right, out = shapes[0], shapes[1], shapes[-1]
    operands = (left.lens, left.strides, right.lens, right.strides)
    problem = Problem.from_strides(
        *operands,
        element_type(right.type),
        out_strides=out.strides,
        b_type=element_type(left.type),
        d_type=element_type(out.type),
        # MIGraphX scales fp8 outside the GEMM.
        scale_a="none",
        scale_b="none",
    )
    if has_c:
        problem = _with_c(shapes[2], problem)
    return _fold_batch(problem) if name == "rocblas" else problem


def parse_solution(key: dict[str, Any], value: object) -> Solution | None:
    """None for another kind of entry, and for 0, which means no choice here."""
    provider = {"hipblaslt": LT, "rocblas": ROCBLAS}.get(str(key.get("name")))
    return Solution(provider=provider, index=value) if provider and isinstance(value, int) and value else None


def read_cache(document: object) -> Iterator[Located]:
    pairs = ((device, pair) for device, pairs in sections(document) for pair in pairs)
    for number, (device, (key, solution)) in enumerate(pairs, start=1):
        for parsed in parse_or_skip(partial(_read_pair, device, key, solution)):
            yield f"entry {number}", "", parsed


def _is_pair(item: object) -> bool:
    return isinstance(item, list) and len(item) == 2 and isinstance(item[0], dict)


def _read_pair(device: dict[str, Any] | None, key: dict[str, Any], solution: object) -> list[ParsedGemm]:
    with counted_if_unsupported({}):
        problem = parse_key(key)
    winner = None
    if chosen := parse_solution(key, solution):
        gpu = _Device.model_validate(device or {})
        origin = Origin("hipblaslt", gpu.gfx_name, gpu.cu_count, gpu.device_name)
        winner = Winner(problem, chosen, origin)
    return [ParsedGemm("MIGraphX problem cache", problem, winner=winner)]


def _with_c(c: _Shape, problem: Problem) -> Problem:
    if len(c.strides) < 2:
        raise ValueError("C needs at least two dimensions")
    if problem.n > 1 and c.strides[-2] == 0:
        raise Unsupported("a C that is broadcast along a matrix dimension")
    batch_strides = [stride for size, stride in zip(c.lens[:-2], c.strides, strict=False) if size > 1]
    return problem.replace(beta=1, ldc=c.strides[-2], stride_c=batch_strides[-1] if batch_strides else 0)


def _fold_batch(problem: Problem) -> Problem:
    """For rocBLAS, a batch that shares its second input becomes one product with more rows."""
    packed = all(matrix.stride == matrix.ld * matrix.cols for matrix in (problem.b, problem.c, problem.d))
    if problem.batch == 1 or problem.stride_a or problem.trans_b == "T" or not packed:
        return problem
    return problem.replace(batch=1).with_n(problem.n * problem.batch)
