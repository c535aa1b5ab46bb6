"""Building a Problem from named values: flags, profile keys, table columns or JSON members."""

import re
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from gemmtune.formats.readers.cells import cell_text, element_type, is_set, parse_bool, parse_float, parse_int
from gemmtune.formats.readers.errors import NotAGemm, Unsupported
from gemmtune.formats.readers.parsed import Reading, Sizes, UnsupportedGemm, UntunableGemm, View
from gemmtune.formats.readers.scale_modes import parse_scale_mode, parse_scales
from gemmtune.model import DType, Problem, parse_dtype
from gemmtune.model.coverage import GROUPED
from gemmtune.model.dtypes import is_generic_fp8
from gemmtune.model.scales import BLOCK_MODES
from gemmtune.model.value import INT32_MAX

Fields = dict[str, str]

_INTEGERS = (
    *("m", "n", "k", "batch", "groups", "alignment"),
    *(f"{prefix}{operand}" for prefix in ("ld", "stride_") for operand in "abcd"),
)
_TYPES = ("dtype", "a_type", "b_type", "c_type", "d_type")
_PROBLEM_FIELDS = frozenset(Problem.model_fields)
# Features that a Problem cannot express. They are refused, as ignoring one would tune a different GEMM.
_UNSUPPORTED = {
    "grouped_gemm": GROUPED,
    "gradient": "a gradient epilogue",
    "use_e": "an auxiliary output",
    "amax_d": "an amax output",
    "scale_alpha_vector": "a vector of alphas",
    "scale_c": "a scale on C",
    "scale_d": "a scale on D",
    "swizzle_a": "a swizzled operand",
    "swizzle_b": "a swizzled operand",
    "bias_stride": "a bias for each batch entry",
}
_ALIASES = {
    "m": "sizem",
    "n": "sizen",
    "k": "sizek",
    "batch": "batchcount batchsize batches",
    "groups": "numgroups groupcount experts numexperts",
    "scales": "",
    "calls": "callcount count numcalls",
    "dtype": "precision r type datatype inputtype intype indtype",
    "d_type": "outputtype outtype outdtype",
    "trans": "layout transpose",
    "trans_a": "transposea at ta opa",
    "trans_b": "transposeb bt tb opb",
    "stride_a": "bsa",
    "stride_b": "bsb",
    "stride_c": "bsc",
    "in_place": "cequald",
    "bias": "biasvector hasbias",
    "activation": "activationtype",
    "function": "f rocblasfunction hipblasltfunction",
    "arch": "gcnarchname gfx",
    "compute_units": "cus cunum",
    "math_mode": "",
    "solution_index": "",
    "compute_input_type_a": "",
    "compute_input_type_b": "",
}
_NAMES = {
    alias: name
    for name in (*Problem.model_fields, *_UNSUPPORTED, *_ALIASES)
    for alias in (name.replace("_", ""), *_ALIASES.get(name, "").split())
}
_BATCH_MODES = {"0": "strided", "1": "pointer_array"}
_TF32 = re.compile(r"(c_)?(tf32|xf32|x)(_r)?|.*(32xf|_tf32)")
_NARROWED_F32 = re.compile(r".*(f32|32f)_(fast_)?(b?f16|16b?f)(_r)?")


def bare_name(name: str) -> str:
    """`Trans A`, `--transA` and `trans_a` are all `transa`."""
    return re.sub("[^a-z0-9]", "", name.lower())


def field_name(name: str) -> str | None:
    """Our name for a flag, key or column; None if it does not affect the problem."""
    return _field_name(name) if len(name) < 64 else None


@lru_cache(maxsize=1024)
def _field_name(name: str) -> str | None:
    if bare_name(name) == "dtype":  # `dtype` is every operand's type, but `d_type` is only D's
        return "dtype" if "dtype" in name.lower() else "d_type"
    return _NAMES.get(bare_name(name))


def collect_fields(pairs: Iterable[tuple[str, object]]) -> Fields:
    """The values that affect the problem, under our names. An empty one counts as not given."""
    named = ((field_name(name), value) for name, value in pairs if value is not None)
    return {name: text for name, value in named if name and (text := cell_text(name, value))}


def calls_in(fields: Fields) -> int:
    calls = parse_int("calls", fields.get("calls", 1))
    if calls < 0:
        raise ValueError("calls: must not be negative")
    return calls


@contextmanager
def counted_if_unsupported(fields: Fields, view: View = "calls") -> Iterator[None]:
    """Around the reading of a GEMM. If that is refused, the refusal says how much work it stands for."""
    try:
        yield
    except NotAGemm:
        raise
    except Unsupported as error:
        kind = str(error).partition(" (")[0]  # without the details of this line
        raise UnsupportedGemm(
            str(error), UntunableGemm(kind, calls_in(fields), view, _sizes(fields))
        ) from None


def _sizes(fields: Fields) -> Sizes | None:
    if is_set("grouped_gemm", fields.get("grouped_gemm", "no")):  # the fields hold one group's sizes
        return None
    try:
        sizes = Sizes(*(parse_int(name, ({"batch": "1"} | fields).get(name, "")) for name in Sizes._fields))
    except ValueError:
        return None
    return sizes if all(0 <= size <= INT32_MAX for size in sizes) else None


def build_problem(fields: Fields, reading: Reading) -> Problem:
    """The problem that the fields describe in BLAS terms. The options fill in types and transposes."""
    for name, what in _UNSUPPORTED.items():
        if name in fields and is_set(name, fields[name]):
            raise Unsupported(what)
    if missing := [name for name in "mnk" if name not in fields]:
        raise ValueError(f"has no {' or '.join(missing)}")
    # A field is taken as it is written, unless it has other spellings below.
    values: dict[str, Any] = {name: fields[name].lower() for name in fields.keys() & _PROBLEM_FIELDS}
    values |= _types(fields, reading)
    values |= {name: parse_int(name, fields[name]) for name in _INTEGERS if name in fields}
    values |= {name: parse_float(name, fields[name]) for name in ("alpha", "beta") if name in fields}
    values |= _scales(fields) | _transposes(fields, reading) | _epilogue(fields, reading)
    if values.get("scale_a") in BLOCK_MODES and values.get("batch", 1) > 1:
        raise Unsupported("a batch with block scales")
    if "in_place" in fields:
        values["in_place"] = parse_bool("in_place", fields["in_place"])
    if "batch_mode" in fields:
        values["batch_mode"] = _BATCH_MODES.get(fields["batch_mode"], fields["batch_mode"].lower())
    return Problem.model_validate(values)


def listed_problem(fields: Fields, reading: Reading) -> Problem:
    """For a shape or a plain list. Unlike a tool's record of a call, these also take the option `groups`."""
    return build_problem({"groups": str(reading.options.groups or 0), **fields}, reading)


def _transposes(fields: Fields, reading: Reading) -> dict[str, Any]:
    both = fields.get("trans", "NN" if fields.keys() & {"trans_a", "trans_b"} else reading.options.trans)
    if len(both) != 2:
        raise ValueError(f"trans: {reprlib.repr(both)} is not NN, NT, TN or TT")
    return {
        name: _transpose(name, fields.get(name, op))
        for name, op in zip(("trans_a", "trans_b"), both, strict=True)
    }


def _transpose(name: str, value: str) -> str:
    op = value.upper().rpartition("OP_")[2]
    if op in ("N", "T", "C"):
        return op
    try:
        return "T" if parse_bool(name, value) else "N"
    except ValueError:
        raise ValueError(f"{name}: {reprlib.repr(value)} is neither N nor T") from None


def _types(fields: Fields, reading: Reading) -> dict[str, Any]:
    spelled = {name: fields[name].lower() for name in _TYPES if name in fields}
    if not spelled.keys() & {"dtype", "a_type"}:
        spelled["dtype"] = reading.default_dtype()
    compute = fields.get("compute_type", "").lower().replace("_pedantic", "")
    if _TF32.fullmatch(spelled.get("dtype", "")):
        spelled["dtype"], compute = "f32", "tf32"
    types = {name: resolve_type(spelling, fields.get("arch"), reading) for name, spelling in spelled.items()}
    for side in "ab":
        narrowed = fields.get(f"compute_input_type_{side}", "").lower()
        if narrowed.endswith("_r") and narrowed != spelled.get(f"{side}_type", spelled.get("dtype")):
            raise Unsupported("inputs converted to another type before they are multiplied")
    wide = (types.get("a_type") or types["dtype"]) == "f32"
    if _TF32.fullmatch(compute) or (wide and fields.get("math_mode") == "1"):
        compute = "tf32" if wide else "f32"
    elif _NARROWED_F32.fullmatch(compute):
        # On inputs that are narrow already, these modes are plain f32 sums.
        if wide:
            raise Unsupported("f32 inputs multiplied in 16 bits")
        compute = "f32"
    return {**types, "compute_type": compute or None}


def resolve_type(spelling: str, arch: str | None, reading: Reading) -> DType:
    """`arch` is the architecture that the file names, if any."""
    if is_generic_fp8(spelling):
        return parse_dtype(spelling, fnuz=reading.is_fnuz(spelling, arch))
    return element_type(spelling.replace("_ocp", ""))


def _epilogue(fields: Fields, reading: Reading) -> dict[str, Any]:
    words = {word for name in ("epilogue", "activation") for word in fields.get(name, "").lower().split("_")}
    bias = "bias" in words or parse_bool("bias", fields.get("bias", "no"))
    activations = sorted(words - {"", "none", "default", "epilogue", "bias"})
    if activations not in ([], ["relu"], ["gelu"]):
        raise Unsupported(f"the epilogue {reprlib.repr('_'.join(activations))}")
    epilogue = "_".join(activations + ["bias"] * bias) or "none"
    # hipBLASLt prints a bias type even with no bias, and a placeholder if the bias has D's type.
    bias_type = fields.get("bias_type", "default").lower()
    is_given = bias and not re.search("default|invalid|non-supported", bias_type)
    resolved = resolve_type(bias_type, fields.get("arch"), reading) if is_given else None
    return {"epilogue": epilogue, "bias_type": resolved}


def _scales(fields: Fields) -> dict[str, str]:
    names = ("scale_a", "scale_b")
    try:
        both = dict(zip(names, parse_scales(fields["scales"]), strict=True)) if "scales" in fields else {}
    except ValueError as error:
        raise ValueError(f"scales: {error}") from None
    return {**both, **{name: parse_scale_mode(fields[name]) for name in names if name in fields}}
