"""PyTorch TunableOp: results and untuned files, from 2.3 on."""

import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from gemmtune.formats.readers.bench import profile_fields
from gemmtune.formats.readers.cells import element_type
from gemmtune.formats.readers.errors import Unsupported
from gemmtune.formats.readers.fields import build_problem, counted_if_unsupported
from gemmtune.formats.readers.parsed import ParsedGemm, Reading
from gemmtune.formats.readers.workload import Origin, Winner
from gemmtune.model import Config, DType, Problem, Solution
from gemmtune.model.solution import ROCBLAS

TYPE_NAMES: dict[DType, str] = {
    "f64": "double",
    "f32": "float",
    "f16": "Half",
    "bf16": "BFloat16",
    "f8e4m3": "Float8_e4m3fn",
    "f8e5m2": "Float8_e5m2",
    "f8e4m3fnuz": "Float8_e4m3fnuz",
    "f8e5m2fnuz": "Float8_e5m2fnuz",
}
# The words of a cuBLASLt solution's name, in order, and the Config fields that they introduce.
CONFIG_WORDS = {
    "id": "id",
    "tile": "tile",
    "stages": "stages",
    "splitk": "split_k",
    "red": "reduction",
    "swizzle": "swizzle",
    "custom": "custom",
    "inner": "inner_shape",
    "cluster": "cluster",
}

_OP = re.compile(r"(Gemm|GemmStridedBatched|GemmAndBias|ScaledGemm)TunableOp_(\S{1,100})_([NT]{2})")
_PARAMS = re.compile(
    r"(?P<trans>[ntc]{2})_(?P<m>#)_(?P<n>#)_(?P<k>#)(?:_B_(?P<batch>#))?"
    r"(?:_ld_(?P<lda>#)_(?P<ldb>#)_(?P<ldc>#))?(?:_rw_(?P<rw>[01]))?(?:_bias_(?P<bias>\w+))?".replace(
        "#", r"\d{1,19}"
    ),
    re.IGNORECASE,
)
_TYPE_NAME = re.compile(r"Float[48]_[^_]+(?:_x2)?|[^_]+")
_HIPBLASLT_SOLUTION = re.compile(r"Gemm_Hipblaslt_(?:[NT]{2}_)?(-?\d{1,10})")
_ROCBLAS_SOLUTION = re.compile(r"Gemm_Rocblas_(-?\d{1,10})")
_CUBLASLT_SOLUTION = re.compile(r"Gemm_Cublaslt(?:_[a-z]+_-?\d{1,10}){1,9}")
# PyTorch writes commas; the others are what a spreadsheet makes of them.
_DELIMITER = re.compile(r"[,;\t]")


@dataclass(frozen=True, slots=True)
class Row:
    """An untuned file's rows have no solution and no time."""

    op: str
    params: str
    solution: str | None = None
    time_ms: float | None = None


def parse_validator(line: str) -> tuple[str, str] | None:
    word, *cells = _cells(line)
    return (cells[0], ",".join(cells[1:])) if word == "Validator" and len(cells) > 1 else None


def parse_row(line: str) -> Row:
    op, *cells = _cells(line.partition("BLAS_PARAMS")[0])
    if not cells:
        raise ValueError("a TunableOp row needs an op and its sizes")
    try:
        time_ms = float(cells[2])
    except (IndexError, ValueError):
        time_ms = None
    return Row(op, cells[0], cells[1] if len(cells) > 1 else None, time_ms)


def parse_problem(op: str, params: str) -> Problem:
    """The problem behind a key. Its leading dimensions stay as the key spells them."""
    named, sized = _OP.fullmatch(op), _PARAMS.fullmatch(params)
    if not named:
        raise ValueError(f"{reprlib.repr(op)} is not a GEMM op of TunableOp")
    kind, type_names, trans = named.groups()
    if not sized or bool(sized["batch"]) != (kind == "GemmStridedBatched"):
        raise ValueError(f"{reprlib.repr(params)} are not the sizes of a {kind}TunableOp")
    if sized["trans"].upper().replace("C", "T") != trans:
        raise ValueError("the op and its sizes have different transposes")
    sizes = ("m", "n", "k", "batch", "lda", "ldb", "ldc")
    values: dict[str, Any] = {name: int(sized[name]) for name in sizes if sized[name]}
    values |= {"trans_a": trans[0], "trans_b": trans[1], **_types(type_names, scaled=kind == "ScaledGemm")}
    if sized["rw"] == "1":
        values |= {"scale_a": "row", "scale_b": "row"}
    if sized["bias"] not in (None, "None"):
        values |= {"epilogue": "bias", "bias_type": element_type(sized["bias"])}
    if kind == "GemmAndBias":
        values["epilogue"] = "bias"
    return _with_interleaved_strides(Problem.model_validate(values))


def parse_solution(name: str) -> Solution | None:
    """None for `Default`, and for a name that we do not know."""
    if (match := _ROCBLAS_SOLUTION.fullmatch(name)) and abs(int(match[1])) < 2**31:
        return Solution(provider=ROCBLAS, index=int(match[1]))
    if match := _HIPBLASLT_SOLUTION.fullmatch(name):
        return Solution(index=int(match[1]))
    if _CUBLASLT_SOLUTION.fullmatch(name):
        words = name.split("_")[2:]
        numbers = {
            CONFIG_WORDS.get(word, word): int(n) for word, n in zip(words[::2], words[1::2], strict=True)
        }
        return Solution(config=Config.model_validate(numbers, extra="ignore"))
    return None


def origin_of(validators: Mapping[str, str]) -> Origin:
    origin = Origin("hipblaslt")
    for key, value in validators.items():
        origin = with_validator(origin, key, value)
    return origin


def with_validator(origin: Origin, key: str, value: str) -> Origin:
    match key:
        case "GCN_ARCH_NAME":
            return replace(origin, arch=value)
        case "HIPBLASLT_VERSION":
            version, _, revision = value.partition("-")
            return replace(origin, backend="hipblaslt", version=version, revision=revision)
        case "CUBLASLT_VERSION":
            return replace(origin, backend="cublaslt", version=value)
        case "CUDA_DEVICE":
            capability, _, name = value.partition(":")
            return replace(
                origin, backend="cublaslt", arch=f"sm_{capability.replace('.', '')}", device_name=name
            )
    return origin


def read_row(line: str, origin: Origin, reading: Reading) -> ParsedGemm:
    row = parse_row(line)
    sized = _PARAMS.fullmatch(row.params)
    with counted_if_unsupported(sized.groupdict("1") if sized else {}):
        problem = parse_problem(row.op, row.params)
        if logged := line.partition("BLAS_PARAMS")[2].partition("{")[2]:
            problem = _with_blas_params(problem, "{" + logged, reading)
    if problem.batch > 1 and not logged:
        reading.note("TunableOp records no batch strides; they are inferred from the leading dimensions")
    winner = None
    if solution := parse_solution(row.solution or ""):
        winner = Winner(
            problem, solution, replace(origin, backend="cublaslt" if solution.config else "hipblaslt")
        )
    return ParsedGemm("TunableOp", problem, winner=winner)


def _cells(line: str) -> list[str]:
    return [cell for text in _DELIMITER.split(line) if (cell := text.strip("\"' "))] or [""]


def _types(names: str, *, scaled: bool) -> dict[str, str]:
    if not scaled:
        return {"dtype": "f32", "compute_type": "tf32"} if names == "tf32" else {"dtype": element_type(names)}
    types = [element_type(name) for name in _TYPE_NAME.findall(names.replace("tf32", "float"))]
    if len(types) != 3:
        raise Unsupported(f"a scaled GEMM on {reprlib.repr(names)}")
    return dict(zip(("a_type", "b_type", "d_type"), types, strict=True))


def _with_interleaved_strides(problem: Problem) -> Problem:
    """Where a leading dimension has room for the whole batch, take the batch entries as interleaved.

    A transposed batch axis gives that layout. Read as padding, it would need `batch` times the memory.
    """
    operands = {"a": problem.a, "b": problem.b, "c": problem.d, "d": problem.d}
    strides = {
        f"stride_{name}": matrix.rows
        for name, matrix in operands.items()
        if problem.batch > 1 and matrix.ld >= matrix.rows * problem.batch
    }
    return problem.replace(**strides) if strides else problem


def _with_blas_params(problem: Problem, logged: str, reading: Reading) -> Problem:
    """PYTORCH_TUNABLEOP_BLAS_LOG adds what the key leaves out."""
    extra = {"alpha", "beta", "activation"}
    if problem.batch > 1:
        extra |= {"stride_a", "stride_b", "stride_c", "stride_d"}
    fields = {name: str(value) for name, value in problem.model_dump(exclude_none=True).items()}
    fields |= {name: value for name, value in profile_fields(logged).items() if name in extra}
    detailed = build_problem(fields, reading)
    return detailed.replace(in_place=True) if detailed.beta else detailed
