"""hipblaslt-bench and rocblas-bench: logged and typed commands, and profile lines."""

import re
import reprlib
from collections.abc import Iterator
from functools import partial
from typing import Literal

from gemmtune.formats.readers.cells import parse_float, parse_int
from gemmtune.formats.readers.errors import NotAGemm, Unsupported
from gemmtune.formats.readers.fields import (
    Fields,
    build_problem,
    calls_in,
    collect_fields,
    counted_if_unsupported,
    field_name,
)
from gemmtune.formats.readers.parsed import Parsed, ParsedGemm, Reading, parse_or_skip
from gemmtune.formats.readers.scale_modes import other_block_scales
from gemmtune.model import Matrix, Problem

Library = Literal["hipBLASLt", "rocBLAS"]

PROGRAMS = ("hipblaslt-bench", "rocblas-bench")
# What a command says that the table under it may leave out: its function, types and epilogue.
Settings = tuple[tuple[str, str], ...]

_COMMAND = re.compile(r"(hipblaslt|rocblas)-bench(?:\.exe)?['\"]?(?=\s)")
# A value may be a negative number, so only a dash before a letter starts a flag.
_FLAG = re.compile(r"(?<!\S)(--?[A-Za-z][\w-]*)(?:(?:=|\s++)(?!--?[A-Za-z])(\S+))?")
# Where the shell, Markdown or a sentence goes on.
_END = re.compile(r"[|;&<>#)`]|\s\d>|\*\*|\]\(|[.,](?<=\w.)(?:\s+[A-Za-z]|$)|[:?!*_](?<=\w.)(?!\S)")
# Word processors and web pages turn the hyphens of a flag into a longer dash.
_LONG_DASH = re.compile(r"[\u2013\u2014](?<!\S.)(?=[A-Za-z]\w*\s+[\dA-Z])")
_ELLIPSIS = re.compile(r"\s(?:\.\.\.|\u2026)")
_LOOSE_VARIABLE = re.compile(r"(?:^|\s(?!--?[A-Za-z])\S++)\s++['\"]?(\$[^\s'\"]+)")
_PAIR = re.compile(r"[\s'\"]*(\w+)['\"]?\s*:(.*)")
_KERNEL_ARCH = re.compile(r"_ISA(\w{3,4}?)_")
_ROCBLAS_GEMM = re.compile(r"(?:rocblas_)?([hsdcz]?)gemm(_strided)?(_batched)?(_ex)?(?:_64)?")
_FILE_FLAGS = ("--yaml", "--data")
_DEFAULT_SIZE = "128"
_DEFAULT_TYPES: dict[Library, str] = {"hipBLASLt": "f16_r", "rocBLAS": "f32_r"}
_DEFAULT_FUNCTIONS: dict[Library, str] = {"hipBLASLt": "matmul", "rocBLAS": "gemv"}
_LEADING = ("lda", "ldb", "ldc", "ldd")
_STRIDES = ("stride_a", "stride_b", "stride_c", "stride_d")
_IN_EVERY_TABLE = {
    *"mnk",
    "batch",
    "trans_a",
    "trans_b",
    "alpha",
    "beta",
    "solution_index",
    *_LEADING,
    *_STRIDES,
}


def read_commands(line: str, arch: str | None, reading: Reading) -> Iterator[Parsed]:
    """Each command on a line: a shell, or two processes with one log, can put several there."""
    _, *parts = _COMMAND.split(line)
    if not parts:
        raise ValueError("names a bench program, but is not a command")
    for program, arguments in zip(parts[::2], parts[1::2], strict=True):
        yield from parse_or_skip(partial(_read_command, program, arguments, arch, reading))


def settings_of(line: str) -> Settings:
    """Of the last command on a line, for the table that it prints. Empty if it names no problem."""
    if "--api_method" in line:  # a logged one, from a version whose tables say it all
        return ()
    _, *parts = _COMMAND.split(line)
    flags = _flags(parts[-1]) if parts else []
    fields = collect_fields(flags)
    if not fields or any(flag in _FILE_FLAGS for flag, _ in flags):
        return ()
    fields = {"function": _DEFAULT_FUNCTIONS[_library_named(parts[-2])], **fields}
    return tuple(sorted(pair for pair in fields.items() if pair[0] not in _IN_EVERY_TABLE))


def read_profile(line: str, arch: str | None, reading: Reading) -> ParsedGemm:
    fields = profile_fields(line)
    if kernel := _KERNEL_ARCH.search(line):
        arch = f"gfx{kernel[1]}"
    library = library_of(fields)
    with counted_if_unsupported(fields, "profile"):
        problem = bench_problem({"arch": arch or "", **fields}, library, reading)
    return ParsedGemm(f"{library} profile", problem, calls_in(fields), "profile")


def profile_fields(line: str) -> Fields:
    """The pairs in `- { key: value, ... }`. Real lines hold empty pairs, so a YAML parser would fail."""
    body, closed, rest = line.partition("{")[2].partition("}")
    if not closed or "{" in body + rest:
        raise ValueError("a profile line that is cut short, or runs into another")
    pairs = filter(None, map(_PAIR.fullmatch, body.split(",")))
    return collect_fields((pair[1], pair[2].strip("'\" \t")) for pair in pairs)


def library_of(fields: Fields) -> Library:
    return "hipBLASLt" if "matmul" in fields.get("function", "matmul").lower() else "rocBLAS"


def bench_problem(fields: Fields, library: Library, reading: Reading) -> Problem:
    """The problem that the library's bench program would run, with that program's defaults."""
    fields = {"trans": "NN", **dict.fromkeys("mnk", _DEFAULT_SIZE), **fields}
    function = fields.get("function", _DEFAULT_FUNCTIONS[library]).lower()
    if library == "rocBLAS":
        fields |= _implied_by_function(function, fields)
    elif not function.endswith("matmul"):
        raise NotAGemm(f"{reprlib.repr(function)} is not a GEMM")
    for name in ("scale_a", "scale_b"):
        if fields.get(name, "").lower() == "block":  # hipBLASLt's blocks have 32 elements, and ours 128
            raise other_block_scales(fields[name])
    precision = fields.pop("dtype", _DEFAULT_TYPES[library])
    defaults = {f"{operand}_type": precision for operand in "abcd"} | {"scale_a": "none", "scale_b": "none"}
    return build_problem(defaults | _without_unset_strides(fields, library), reading)


def _library_named(program: str) -> Library:
    return "hipBLASLt" if program == "hipblaslt" else "rocBLAS"


def _flags(arguments: str) -> list[tuple[str, str]]:
    found = _FLAG.findall(_LONG_DASH.sub("-", _END.split(arguments, maxsplit=1)[0]))
    return [(flag, value.strip("'\"") if value else "true") for flag, value in found]


def _read_command(program: str, arguments: str, arch: str | None, reading: Reading) -> list[ParsedGemm]:
    flags = _flags(arguments)
    fields = collect_fields(flags)
    if not fields:
        raise ValueError("a bench command that describes no problem; pass the file itself if it names one")
    if "grouped_gemm" not in fields and sum(field_name(flag) == "m" for flag, _ in flags) > 1:
        raise ValueError("a bench command with several sizes, as when two lines run together")
    if _is_cut_short(flags[0][0], fields):
        raise ValueError("a logged command that is cut short before its types")
    _check_complete(arguments, fields, reading)
    library = _library_named(program)
    with counted_if_unsupported(fields):
        problem = bench_problem({"arch": arch or "", **fields}, library, reading)
    return [ParsedGemm(f"{library} bench lines", problem)]


def _check_complete(arguments: str, fields: Fields, reading: Reading) -> None:
    """The program's defaults must not stand in for what a script or a writer left unsaid."""
    if not any(mark in arguments for mark in ("$", "`", "...", "\u2026")):
        return
    own = _END.split(arguments, maxsplit=1)[0]
    if _ELLIPSIS.search(own):
        raise ValueError("a bench command that is abridged")
    if "`" in arguments and not fields.keys() & set("mnk"):
        raise ValueError("quotes some flags of a bench program, but no sizes")
    if "$" in own and not fields.keys() & set("mnk"):
        raise ValueError("a bench command with no sizes, and a variable that is not set in this file")
    if loose := _LOOSE_VARIABLE.search(own):
        if not fields.keys() >= set("mnk"):
            raise ValueError(f"{reprlib.repr(loose[1])} is not set in this file, and may hold sizes")
        reading.note(f"{reprlib.repr(loose[1])} is not set in this file, so it is taken as empty")


def _is_cut_short(first_flag: str, fields: Fields) -> bool:
    """A logged command always names its types. If they are missing, the defaults would be wrong."""
    logged = first_flag == "--api_method" or fields.get("function", "").endswith("_ex")
    return logged and not fields.keys() & {"dtype", "d_type", "compute_type"}


def _implied_by_function(function: str, fields: Fields) -> Fields:
    match = _ROCBLAS_GEMM.fullmatch(function)
    if not match:
        refusal = Unsupported if "gemm" in function else NotAGemm
        raise refusal(f"{reprlib.repr(function)} is not a plain GEMM")
    letter, strided, batched, extended = match.groups()
    implied = {"dtype": letter} if letter else {}
    if not batched:
        implied["batch"] = "1"
    elif not strided:
        implied["batch_mode"] = "pointer_array"
    if not extended:
        # These have no D: they write over C.
        implied |= {"ldd": fields.get("ldc", "0"), "stride_d": fields.get("stride_c", "0")}
        implied["in_place"] = str(parse_float("beta", fields.get("beta", 0)) != 0)
    return implied


def _without_unset_strides(fields: Fields, library: Library) -> Fields:
    """Drop the leading dimensions and strides that the bench would compute, so that Problem computes them."""
    m, n, k = (parse_int(size, fields[size]) for size in "mnk")
    given = {name: parse_int(name, fields.get(name, 0)) for name in (*_LEADING, *_STRIDES)}
    plain_a, plain_b = (fields.get(name, "N").upper() == "N" for name in ("trans_a", "trans_b"))
    rows = dict(zip(_LEADING, (m if plain_a else k, k if plain_b else n, m, m), strict=True))
    # rocblas-bench raises any that is too small, and scripts rely on that.
    unset = {name for name in _LEADING if given[name] < (rows[name] if library == "rocBLAS" else 1)}
    batch = parse_int("batch", fields.get("batch", 1))
    output = Matrix("f32", m, n, max(m, given["ldd"] or given["ldc"]), given["stride_d"], max(batch, 2))
    if not any(given[name] for name in _STRIDES):
        unset |= set(_STRIDES)
    elif output.overlaps_itself:  # 0 broadcasts an input, but both benches move overlapping outputs apart
        unset |= {"stride_d", "stride_c"} if given["stride_c"] == given["stride_d"] else {"stride_d"}
    return {name: value for name, value in fields.items() if name not in unset}
