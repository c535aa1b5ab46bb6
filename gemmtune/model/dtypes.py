"""Element types and the many ways that tools spell them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, ValidationInfo

DType = Literal["f64", "f32", "f16", "bf16", "f8e4m3", "f8e5m2", "f8e4m3fnuz", "f8e5m2fnuz", "i8", "i32"]
ComputeType = Literal["f64", "f32", "tf32", "f16", "i32"]

_SPELLINGS: dict[DType, str] = {
    "f64": "fp64 float64 double d 64f",
    "f32": "fp32 float32 float single s 32f",
    "f16": "fp16 float16 half h 16f",
    "bf16": "bfloat16 16bf",
    "f8e4m3": "f8 fp8 float8 e4m3 e4m3fn f8e4m3fn fp8e4m3 fp8e4m3fn float8e4m3 float8e4m3fn 8fe4m3",
    "f8e5m2": "bf8 e5m2 fp8e5m2 float8e5m2 8fe5m2",
    "f8e4m3fnuz": "f8fnuz e4m3fnuz fp8e4m3fnuz float8e4m3fnuz 8fe4m3fnuz",
    "f8e5m2fnuz": "bf8fnuz e5m2fnuz fp8e5m2fnuz float8e5m2fnuz 8fe5m2fnuz",
    "i8": "int8 s8 8i",
    "i32": "int32 s32 int 32i",
}
_BY_SPELLING = {word: dtype for dtype, words in _SPELLINGS.items() for word in (dtype, *words.split())}
# These name no encoding. They are OCP, as listed above, unless they are read for a GPU that uses FNUZ.
_GENERIC_FP8 = ("f8", "fp8", "float8", "bf8")
_FNUZ_FOR_OCP: dict[DType, DType] = {"f8e4m3": "f8e4m3fnuz", "f8e5m2": "f8e5m2fnuz"}
_FNUZ_ARCHITECTURES = ("gfx940", "gfx941", "gfx942")
# The pydantic context in which a value's generic fp8 spellings mean FNUZ.
FNUZ_CONTEXT = {"fp8": "fnuz"}
_DECORATION = re.compile(r"^(torch\.|numpy\.|np\.|(cuda_|hip_)?r_)|(_r|_type|_t)$")
_UNSIGNED = re.compile(r"(u|uint)\d*|\d+u|byte|unsigned.*")
_COMPLEX = re.compile(r".*complex.*|c|z|c\d+|cfloat|cdouble|.*_c|(cuda_|hip_)?c_\d.*")

ITEM_BYTES: dict[DType, int] = {
    **dict.fromkeys(get_args(DType), 1),
    "f64": 8,
    "f32": 4,
    "i32": 4,
    "f16": 2,
    "bf16": 2,
}


def is_fp8(dtype: DType) -> bool:
    return dtype.startswith("f8")


def uses_fnuz(arch: str) -> bool:
    return arch.lower().startswith(_FNUZ_ARCHITECTURES)


def is_generic_fp8(spelling: object) -> bool:
    """Whether this spelling, such as `fp8` or `bf8_r`, leaves the encoding open."""
    return isinstance(spelling, str) and re.sub("[_-]", "", _undecorated(spelling)) in _GENERIC_FP8


def fp8_mismatch(dtypes: Iterable[DType], arch: str) -> str | None:
    """What to write instead, if one of the types is fp8 in the encoding that this GPU does not use."""
    ocp_for_fnuz = {fnuz: ocp for ocp, fnuz in _FNUZ_FOR_OCP.items()}
    instead, lacks = (_FNUZ_FOR_OCP, "OCP") if uses_fnuz(arch) else (ocp_for_fnuz, "FNUZ")
    if wrong := next((dtype for dtype in dtypes if dtype in instead), None):
        return f"{arch.partition(':')[0]} has no {lacks} fp8; use {instead[wrong]} in place of {wrong}"
    return None


class UnsupportedType(ValueError):
    """An element type that no GEMM takes, such as int64."""


def parse_dtype(spelling: object, *, fnuz: bool = False) -> DType:
    """The type that a name, or a NumPy or PyTorch dtype, stands for. `fnuz` is for generic fp8 spellings."""
    dtype = _parse(str(getattr(spelling, "__name__", spelling)))
    return _FNUZ_FOR_OCP[dtype] if fnuz and is_generic_fp8(spelling) else dtype


def _undecorated(spelling: str) -> str:
    return _DECORATION.sub("", spelling.strip().lower())


@lru_cache(maxsize=256)
def _parse(spelling: str) -> DType:
    bare = _undecorated(spelling)
    if dtype := _BY_SPELLING.get(re.sub("[_-]", "", bare)):
        return dtype
    if bare in ("tf32", "xf32"):
        raise ValueError("tf32 is a way to compute: use the type f32 with compute_type tf32")
    kind = "unsigned" if _UNSIGNED.fullmatch(bare) else "complex" if _COMPLEX.fullmatch(bare) else "unknown"
    advice = f"use one of {', '.join(_SPELLINGS)}"
    raise UnsupportedType(f"{kind} type {spelling[:40]!r} is not supported; {advice}")


def _parse_compute_type(spelling: Any) -> str:
    bare = re.sub(r"^((cu|hip)blas_)?compute_|^c_", "", str(spelling).strip().lower())
    if bare.removesuffix("_r") in ("tf32", "xf32", "32f_fast_tf32"):
        return "tf32"
    try:
        return parse_dtype(bare)
    except ValueError:
        return bare  # the Literal then lists the choices


def _parse_field(spelling: Any, info: ValidationInfo) -> DType:
    return parse_dtype(spelling, fnuz=info.context == FNUZ_CONTEXT)


SpelledDType = Annotated[DType, BeforeValidator(_parse_field)]
SpelledComputeType = Annotated[ComputeType, BeforeValidator(_parse_compute_type)]
