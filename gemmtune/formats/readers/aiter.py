"""The tables of AITER and of vLLM's gradlib: linear layers, with M and N the opposite way round."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Literal

from gemmtune.formats.readers.cells import element_type, parse_bool, parse_int
from gemmtune.formats.readers.errors import Unsupported
from gemmtune.formats.readers.fields import (
    bare_name,
    build_problem,
    calls_in,
    collect_fields,
    counted_if_unsupported,
    field_name,
)
from gemmtune.formats.readers.parsed import ParsedGemm, Reading, View
from gemmtune.formats.readers.workload import Origin, Winner
from gemmtune.model import DType, Problem, Solution
from gemmtune.model.coverage import BLOCK_SCALES, QUANTISED_WEIGHTS
from gemmtune.model.dtypes import is_fp8

Tool = Literal["aiter", "gradlib"]

TYPE_NAMES: dict[DType, str] = {
    "f64": "torch.float64",
    "f32": "torch.float32",
    "f16": "torch.float16",
    "bf16": "torch.bfloat16",
    "f8e4m3": "torch.float8_e4m3fn",
    "f8e5m2": "torch.float8_e5m2",
    "f8e4m3fnuz": "torch.float8_e4m3fnuz",
    "f8e5m2fnuz": "torch.float8_e5m2fnuz",
    "i8": "torch.int8",
    "i32": "torch.int32",
}

_ONLY_AITER = {"gfx", "cunum", "scaleab", "kernelname", "kernelid", "qdtypew", "bpreshuffle", "wscaleblock"}
_AITER_OR_GRADLIB = {
    "m",
    "n",
    "k",
    "bias",
    "dtype",
    "outdtype",
    "libtype",
    "solidx",
    "soltimes",
    "splitk",
    "us",
}
_GRADLIB_FP8 = {"m", "n", "k", "solidx", "soltimems"}
_KNOWN = {"b", *_ONLY_AITER, *_AITER_OR_GRADLIB, *_GRADLIB_FP8}
# Many tables show their kind only in a file's or kernel's name, with the bits of activations and weights.
_BITS_IN_NAME = re.compile(r"(?<![a-z0-9])a(?:fp)?(?:4|6|8|16)_?w(?:fp)?(?:4|6|8)(?![0-9])")
# Plain `blockscale` has f32 scales for 128x128 weights and 1x128 activations.
_BLOCKS_IN_NAME = re.compile(r"block_?scale|a8w8_bs_")
_OTHER_BLOCKS_IN_NAME = re.compile(r"mxscale|mxfp[68]|mx8|e8m0|per1x32|blockscale_group\d")
# Beside `a8w8` or a type, this is the name of a model whose other layers are in fp4.
_FP4_IN_NAME = re.compile(r"fp4|f4gemm")


def tools_with(columns: Collection[str]) -> tuple[Tool, ...]:
    """The tools that could have written a header with these cells."""
    # An unknown column, such as one for remarks, must not change the answer.
    names = {name for name in map(bare_name, columns) if name in _KNOWN or field_name(name)}
    capitals = {"M", "N", "K"} <= set(columns)
    if names & _ONLY_AITER or (capitals and names == set("bmnk")):
        return ("aiter",)
    if "solidx" in names and names <= _GRADLIB_FP8:
        return ("gradlib",)
    untuned = (
        names <= _AITER_OR_GRADLIB
        and (capitals or "outdtype" in names)
        and (len(names) == 3 or "bias" in names)
    )
    return ("aiter", "gradlib") if untuned or names == set("bmnk") or names & {"solidx", "libtype"} else ()


def has_aiters_name(reading: Reading) -> bool:
    """Whether the file is named as only AITER names its tables, such as `a8w8_untuned_gemm.csv`."""
    name = reading.file_name
    is_of_a_kind = _BITS_IN_NAME.search(name) or _OTHER_BLOCKS_IN_NAME.search(name)
    return bool(is_of_a_kind) and ("tuned" in name or name.startswith("asm_"))


def parse_problem(row: Mapping[str, str]) -> Problem:
    """The problem in a row of an AITER table, given by column name."""
    return _gemm(by_bare_name(row), "aiter", Reading(), "").problem


def read_row(
    row: Mapping[str, str],
    tool: Tool,
    reading: Reading,
    *,
    table_name: str | None = None,
    view: View = "calls",
) -> ParsedGemm:
    """`table_name` is in lower case. It is the file's, unless the row is quoted in a log."""
    cells = by_bare_name(row)
    listed = collect_fields(cells.items())
    with counted_if_unsupported(listed | _sizes(cells, tool), view):
        gemm = _gemm(cells, tool, reading, reading.file_name if table_name is None else table_name)
    return replace(gemm, calls=calls_in(listed), view=view, winner=_winner(gemm.problem, cells))


def by_bare_name(row: Mapping[str, str]) -> dict[str, str]:
    return {bare_name(name): cell.strip() for name, cell in row.items() if cell.strip()}


def _sizes(cells: Mapping[str, str], tool: Tool) -> dict[str, str]:
    m, n, k = (str(parse_int(size.upper(), cells.get(size, ""))) for size in "mnk")
    sizes = {"m": n, "n": m, "k": k} if tool == "aiter" else {"m": m, "n": n, "k": k}
    return sizes if cells.get("b", "None") == "None" else sizes | {"batch": cells["b"]}


def _gemm(cells: Mapping[str, str], tool: Tool, reading: Reading, table_name: str) -> ParsedGemm:
    if parse_bool("bpreshuffle", cells.get("bpreshuffle", "no")):
        raise Unsupported("a pre-shuffled weight")
    names, asked = _telling_names(cells, table_name), reading.options.dtype
    kind = _untunable_kind(cells, names)
    has_blocks = not kind and _BLOCKS_IN_NAME.search(names) is not None
    if has_blocks and asked and (asked == "tf32" or not is_fp8(element_type(asked))):
        kind, has_blocks = "block scales", False
    if kind:
        if not asked:
            reading.note("to tune its sizes as plain products anyway, give --dtype")
            raise Unsupported(kind)
        reading.note(f"it is for {kind}, so a gain holds only for plain {asked} instead")
        cells = {name: cell for name, cell in cells.items() if name not in ("dtype", "qdtypew")}
    elif "preshuffle" in names:
        reading.note("its weights are pre-shuffled, so a gain holds only with plain weights instead")
    fields = _sizes(cells, tool)
    columns = {"bias": "bias", "d_type": "outdtype"}
    fields |= {name: cells[column] for name, column in columns.items() if cells.get(column, "None") != "None"}
    fields |= {"trans": "TN", "arch": cells.get("gfx", "")}
    if has_blocks:
        fields |= {"dtype": cells.get("qdtypew") or asked or "f8_r", "scales": "block"}
    else:
        fields["dtype"] = _input_type(cells, tool, reading, names)
        if "scaleab" in cells:
            fields["scale_a"] = fields["scale_b"] = str(parse_bool("scaleAB", cells["scaleab"]))
        elif "qdtypew" in cells and is_fp8(element_type(cells["qdtypew"])):
            fields["scale_a"] = fields["scale_b"] = "row"
            if "a8w8" not in names and not cells.get("kernelname"):
                reading.note("row scales are assumed; if this is a blockscale table, give --scales block")
    label = "AITER table" if tool == "aiter" else "gradlib table"
    return ParsedGemm(label, build_problem(fields, reading), is_substitute=bool(kind))


def _input_type(cells: Mapping[str, str], tool: Tool, reading: Reading, names: str) -> str:
    if named := cells.get("dtype") or cells.get("qdtypew") or reading.options.dtype:
        return named
    if tool == "gradlib" and "solidx" in cells:
        reading.note("these are the columns of gradlib's fp8 tuner, so f8e4m3fnuz is assumed; see --dtype")
        return "f8e4m3fnuz"
    if "a8w8" in names:
        reading.note("`a8w8` with no type is read as int8 without scales; for fp8, give --dtype and --scales")
        return "i8"
    return reading.default_dtype()


def _telling_names(cells: Mapping[str, str], table_name: str) -> str:
    """The table's and the kernel's, except in the one table whose columns say all there is."""
    return "" if "scaleab" in cells else f"{table_name} {cells.get('kernelname', '').lower()}"


def _untunable_kind(cells: Mapping[str, str], names: str) -> str | None:
    if (bits := _BITS_IN_NAME.search(names)) and bits[0] != "a8w8":
        return f"{QUANTISED_WEIGHTS} ({bits[0]})"
    if _FP4_IN_NAME.search(names) and not (bits or cells.keys() & {"dtype", "qdtypew"}):
        return f"{QUANTISED_WEIGHTS} (a4w4)"
    if _OTHER_BLOCKS_IN_NAME.search(names) or "wscaleblock" in cells:  # that column is for E8M0 scales
        return BLOCK_SCALES
    if _BLOCKS_IN_NAME.search(names) and not is_fp8(element_type(cells.get("qdtypew", "fp8"))):
        return BLOCK_SCALES
    return None


def _winner(problem: Problem, cells: Mapping[str, str]) -> Winner | None:
    if cells.get("libtype", "hipblaslt").lower() != "hipblaslt":
        return None
    index = parse_int("solidx", cells.get("solidx", -1))
    if index == -1:
        return None
    compute_units = parse_int("cu_num", cells["cunum"]) if "cunum" in cells else None
    return Winner(problem, Solution(index=index), Origin("hipblaslt", cells.get("gfx"), compute_units))
