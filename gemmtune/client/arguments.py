"""From a call's arguments to a Problem and its operands, checking all that the libraries do not."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gemmtune.client import scales
from gemmtune.client.block_tables import BlockTable
from gemmtune.client.operands import BadOperand, Operand
from gemmtune.model import ITEM_BYTES, Problem, explain
from gemmtune.model.matrix import fields_from_strides
from gemmtune.model.operands import ALIGNED_NAMES, operands_of
from gemmtune.model.problem import KERNEL_ALIGNMENT_BYTES, epilogue_of

# Of a row-major call's arguments. Read column-major, its factors trade places, and so do their scales.
NAMES_IN_PROBLEM = {
    "x": "b", "weight": "a", "a": "b", "b": "a", "out": "d", "c": "c", "bias": "bias",
    "scale_a": "scale_b", "scale_b": "scale_a", "offsets": "offsets",
}  # fmt: skip


class Gemm(NamedTuple):
    """`operands` has those that the problem uses, named as in `operands_of`."""

    problem: Problem
    operands: Mapping[str, Operand]


def alignment_fields(pointer_bits: int) -> dict[str, int]:
    """The Problem's alignment for pointers whose bitwise or is given; nothing if no kernel needs more."""
    return {"alignment": pointer_bits & -pointer_bits} if pointer_bits % KERNEL_ALIGNMENT_BYTES else {}


def of_product(
    given: Mapping[str, Operand], *, is_linear: bool, activation: str | None, **options: Any
) -> Gemm:
    """The row-major `out = a @ b`. A linear layer's weight is `b` transposed, and its scales lie like it."""
    a, b, out = given["a"], given["b"], given["out"]
    shape = out.shape
    c = given.get("c", out) if options.get("beta") else None
    used = {NAMES_IN_PROBLEM[name]: x for name, x in {**given, "c": c}.items() if x is not None}
    if activation not in (None, "relu", "gelu"):
        raise BadOperand(f"activation: must be relu or gelu, not {activation!r}")
    groups = _count_groups(a, b, given["offsets"]) if "offsets" in given else 0
    if groups and (activation or c is not None or "bias" in used):
        raise BadOperand("offsets: a grouped product takes no bias, activation or beta")
    names, k = ("scale_x", "scale_weight") if is_linear else ("scale_a", "scale_b"), a.shape[-1]
    mode_of_a, mode_of_b = scales.modes_of(
        scales.Scaled(names[0], given.get("scale_a"), a.dtype, shape[-2], k),
        scales.Scaled(names[1], given.get("scale_b"), b.dtype, shape[-1], k, groups, not is_linear),
    )
    fields = {
        **options,
        "a_type": b.dtype,
        "b_type": a.dtype,
        "d_type": out.dtype,
        "epilogue": epilogue_of(activation, has_bias="bias" in used),
        "scale_a": mode_of_b,
        "scale_b": mode_of_a,
    }
    if groups:
        fields |= {"groups": groups, "stride_a": b.strides[0] if groups > 1 else None}
        b = b._replace(shape=b.shape[1:], strides=b.strides[1:])
    if bias := used.get("bias"):
        _check_vector("bias", bias, shape[-1])
        fields["bias_type"] = bias.dtype
    if c is not None:
        fields["c_type"] = c.dtype
    layouts = ((a.shape, a.strides), (b.shape, b.strides), out.strides, c and _broadcast_strides(c, shape))
    return _with_addresses(_row_major_problem(*layouts, **fields), used)


def of_problem(problem: Problem, given: Mapping[str, Operand]) -> Gemm:
    """Any problem, on buffers that are taken as plain memory."""
    given = {"c": given["d"], **given} if "d" in given else given
    used = {}
    for name, spec in operands_of(problem).items():
        dtype, size_bytes = spec.layout.dtype, spec.size_bytes
        if name not in given:
            raise BadOperand(f"{name}: is needed for {problem}")
        operand = used[name] = given[name]
        if spec.role == "scale" and problem.has_block_scales:
            _check_block_scales(problem, name, operand, size_bytes)
        if operand.owner is None:  # a bare address, of which nothing is known
            if size_bytes and operand.pointer <= 0:
                raise BadOperand(f"{name}: {operand.pointer} is not an address")
            continue
        if spec.is_pointer_array:
            raise BadOperand(f"{name}: must be the address of the device's array of pointers")
        if operand.dtype != dtype:
            raise BadOperand(f"{name}: holds {operand.dtype}, but the problem says {dtype}")
        if operand.span_bytes < size_bytes:
            raise BadOperand(f"{name}: holds {operand.span_bytes} bytes, but the problem needs {size_bytes}")
    if unused := given.keys() - used.keys() - {"c"}:
        raise BadOperand(f"{min(unused)}: is given, but {problem} does not use it")
    return _with_addresses(problem, used)


def _check_block_scales(problem: Problem, name: str, operand: Operand, size_bytes: int) -> None:
    rows, groups = (problem.m, problem.groups) if name == "scale_a" else (problem.n, 0)
    mode = getattr(problem, name)
    scales.check_as_memory(name, operand, mode, BlockTable.of(mode, rows, problem.k, groups), size_bytes)


def _with_addresses(problem: Problem, operands: Mapping[str, Operand]) -> Gemm:
    """Check the addresses, and set the problem's `alignment` and `in_place` from them."""
    d = operands["d"]
    if not d.writable:
        raise BadOperand("the output is read-only")
    in_place = "c" in operands and operands["c"].pointer == d.pointer
    if any(_overlap(d, x) for name, x in operands.items() if name != "d" and not (in_place and name == "c")):
        raise BadOperand("the output overlaps an input")
    if "offsets" in operands and operands["offsets"].pointer % ITEM_BYTES["i32"]:
        raise BadOperand("offsets: must be aligned to 4 bytes")
    bits = problem.alignment
    if not problem.uses_pointer_arrays:
        for name, operand in operands.items():
            bits |= operand.pointer if name in ALIGNED_NAMES and operand.size else 0
    return Gemm(_with_pointers(problem, bits % KERNEL_ALIGNMENT_BYTES, in_place), operands)


def _overlap(one: Operand, other: Operand) -> bool:
    """True only where an overlap is certain. Two views with gaps can interleave without touching."""
    start = max(one.pointer, other.pointer)
    meet = start < min(one.pointer + one.span_bytes, other.pointer + other.span_bytes)
    return meet and (one.pointer == other.pointer or (one.is_dense and other.is_dense))


@lru_cache(maxsize=4096)
def _with_pointers(problem: Problem, pointer_bits: int, in_place: bool) -> Problem:
    try:
        return problem.replace(in_place=in_place, **alignment_fields(pointer_bits))
    except ValueError as error:
        raise BadOperand(explain(error)) from None


@lru_cache(maxsize=4096)
def _row_major_problem(
    a: tuple[Sequence[int], Sequence[int]],
    b: tuple[Sequence[int], Sequence[int]],
    out_strides: Sequence[int],
    c_strides: Sequence[int] | None,
    **fields: Any,
) -> Problem:
    try:
        fields = fields_from_strides(a, b, None) | fields
        # With k = 0 that gives no layout for C and D. Theirs does not depend on k, so ask again with k = 1.
        column = ((*a[0][:-1], 1), (*[0] * (len(a[0]) - 2), 1, 1))
        row = ((*b[0][:-2], 1, b[0][-1]), (*[0] * (len(b[0]) - 2), 1, 1))
        for name, strides in (("d", out_strides), ("c", c_strides)):
            if strides is not None:
                layout = fields_from_strides(column, row, strides)
                fields |= {f"ld{name}": layout.get("ldd"), f"stride_{name}": layout.get("stride_d")}
        return Problem.model_validate(fields)
    except ValueError as error:
        raise BadOperand(explain(error)) from None


def _broadcast_strides(c: Operand, shape: tuple[int, ...]) -> tuple[int, ...]:
    while len(c.shape) < len(shape):
        c = c.with_axis(0)
    fits = len(c.shape) == len(shape) and all(n in (1, m) for n, m in zip(c.shape, shape, strict=False))
    if not fits or c.shape[-2:] != shape[-2:]:
        raise BadOperand(f"c: has the shape {c.shape}, but the product has {shape}")
    if c.size and shape[-1] > 1 and c.strides[-1] != 1:
        raise BadOperand("c: its last stride must be 1; make it contiguous")
    return tuple(step if n == m else 0 for n, m, step in zip(c.shape, shape, c.strides, strict=True))


def _count_groups(a: Operand, b: Operand, offsets: Operand) -> int:
    """Only their type and shape are looked at. Their values are on the device, and may change."""
    if len(a.shape) != 2 or (a.size and a.shape[1] > 1 and a.strides[1] != 1):
        raise BadOperand("x: with offsets, its rows must be contiguous and evenly spaced; make it contiguous")
    if not (groups := b.shape[0]):
        raise BadOperand("offsets: there must be at least one group")
    if offsets.dtype != "i32":
        raise BadOperand(f"offsets: holds {offsets.dtype}, but must be i32")
    _check_vector("offsets", offsets, groups)
    return groups


def _check_vector(name: str, vector: Operand, length: int) -> None:
    if vector.size != length or (vector.shape or (1,))[-1] != length or not vector.is_dense:
        raise BadOperand(f"{name}: must be {length} contiguous values, but has the shape {vector.shape}")
