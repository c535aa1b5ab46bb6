"""Tables with a header row: plain lists, AITER and gradlib, and what the bench programs write."""

import csv
import re
from dataclasses import dataclass, replace
from typing import Literal

from gemmtune.formats.readers import aiter, aiter_moe, totals
from gemmtune.formats.readers.bench import Settings, bench_problem, library_of
from gemmtune.formats.readers.cells import parse_int
from gemmtune.formats.readers.errors import Unreadable
from gemmtune.formats.readers.fields import (
    Fields,
    bare_name,
    build_problem,
    calls_in,
    collect_fields,
    counted_if_unsupported,
    field_name,
    listed_problem,
)
from gemmtune.formats.readers.parsed import Parsed, ParsedGemm, Reading, View
from gemmtune.formats.readers.workload import Origin, Winner
from gemmtune.model import Solution

Kind = Literal["blas", "aiter", "aiter_moe", "gradlib", "hipblaslt", "rocblas"]

_DELIMITERS = (",", ";", "\t", "|", " ")
_MAX_HEADER_CHARS = 8192
# A cheap first test for a header, since it runs on every line of a program's own output. It finds the
# column `k`, `size_k` or `topk`.
_K_COLUMN = re.compile(
    r"""[kK](?:(?<![^\s,;|"':#].)|(?<=[sS]ize.)|(?<=[sS]ize_.)|(?<=(?i:top).))(?![^\s,;|"'])"""
)
_KERNEL_NUMBER = re.compile(r"\[(\d+)\](?::|(?=trans))")


@dataclass(frozen=True, slots=True)
class Header:
    columns: tuple[str, ...]
    delimiter: str
    kind: Kind
    # hipblaslt-bench prints a header for each kernel that it times, numbered [0]:, [1]: and so on.
    is_later_kernel: bool = False


def may_be_header(line: str) -> bool:
    return len(line) < _MAX_HEADER_CHARS and _K_COLUMN.search(line) is not None


def parse_header(line: str, reading: Reading) -> Header | None:
    """None unless the line names the columns m, n and k, or those of AITER's table for experts."""
    if not may_be_header(line):
        return None
    numbered = _KERNEL_NUMBER.search(line)
    text = line[numbered.end() :] if numbered else line.removeprefix("#")
    for delimiter in _DELIMITERS:
        columns = tuple(split_row(text, delimiter))
        if aiter_moe.is_header(columns):
            return Header(columns, delimiter, "aiter_moe")
        names = [field_name(column) for column in columns]
        if not all(size in names for size in "mnk") or not _are_headings(columns, delimiter):
            continue
        if twice := next((name for name in names if name and names.count(name) > 1), None):
            raise Unreadable(f"the header has two columns for {twice}; remove or rename one")
        return Header(columns, delimiter, _kind(columns, reading), bool(numbered and numbered[1] != "0"))
    return None


def split_row(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return [line]


def read_gemms(
    line: str, header: Header, origin: Origin, reading: Reading, command: Settings
) -> list[Parsed]:
    """What a row of any table holds. `command` is the latest bench command above it."""
    cells = dict(zip(header.columns, split_row(line, header.delimiter), strict=False))
    look = totals.look_of(cells, header.columns)
    if header.kind in ("blas", "aiter", "gradlib"):
        try:
            return [replace(read_row(line, header, origin, reading), look=look)]
        except ValueError:
            if not look.label:
                raise
    if look.label:
        totals.note_left_out(look.label, reading)
        return []
    if header.kind == "aiter_moe":
        return aiter_moe.read_row(_by_column(line, header), reading)
    return [read_row(line, header, origin, reading, command)]


def read_row(
    line: str, header: Header, origin: Origin, reading: Reading, command: Settings = ()
) -> ParsedGemm:
    """In a table with the columns m, n and k."""
    row = _by_column(line, header)
    if header.kind in ("aiter", "gradlib"):
        return aiter.read_row(row, header.kind, reading)
    fields = {"arch": origin.arch or "", **collect_fields(row.items())}
    if header.kind == "blas":
        if batch := row.get("B") or row.get("b"):
            fields.setdefault("batch", batch)
        with counted_if_unsupported(fields):
            return ParsedGemm("table in BLAS terms", listed_problem(fields, reading), calls_in(fields))
    view: View = "timings" if header.kind == "hipblaslt" and header.is_later_kernel else "table"
    fields = _completed(fields, header, command, reading)
    with counted_if_unsupported(fields, view):
        if "function" in fields:
            problem = bench_problem(fields, library_of(fields), reading)
        else:
            problem = build_problem(fields, reading)
    if header.kind == "rocblas":
        return ParsedGemm("rocBLAS results", problem, view=view)
    winner = None
    if (index := parse_int("solution_index", fields.get("solution_index", -1))) != -1:
        if "compute_units" in fields:
            origin = replace(origin, compute_units=parse_int("CUs", fields["compute_units"]))
        winner = Winner(problem, Solution(index=index), replace(origin, arch=fields["arch"] or None))
    return ParsedGemm("hipBLASLt results", problem, view=view, winner=winner)


def _completed(row: Fields, header: Header, command: Settings, reading: Reading) -> Fields:
    """Unless it is asked to, rocblas-bench prints no types, and an older hipblaslt-bench only D's."""
    timings = f"{library_of(dict(command)).lower()}gflops"
    if command and timings in map(bare_name, header.columns) and "dtype" not in row:
        return dict(command) | row
    if "d_type" in row and not row.keys() & {"dtype", "a_type"}:
        reading.note("its table has only the output's type, which is taken for the inputs too")
        return {"dtype": reading.options.dtype or row["d_type"], **row}
    return row


def _by_column(line: str, header: Header) -> dict[str, str]:
    cells = split_row(line, header.delimiter)
    width = len(header.columns)
    # People leave out the empty cells at the end of a row; a tool's row that lacks some was cut short.
    if any(cells[width:]) or (header.kind != "blas" and any(header.columns[len(cells) :])):
        raise ValueError(f"does not have the {width} cells of the header above it")
    if any(header.columns[len(cells) :]) and _ends_inside_quotes(line, header.delimiter):
        raise ValueError("a quote is not closed on this line; a line break may be in the last column only")
    return dict(zip(header.columns, cells, strict=False))


def _ends_inside_quotes(line: str, delimiter: str) -> bool:
    """Inside quotes, a further delimiter starts no new cell."""
    return '"' in line and len(split_row(f"{line}{delimiter}0", delimiter)) == len(split_row(line, delimiter))


def _are_headings(columns: tuple[str, ...], delimiter: str) -> bool:
    """Whether these are headings, not words of a sentence or a command that mention m, n and k."""
    if any(column.lstrip("-").isdecimal() or column.startswith("-") for column in columns):
        return False
    return delimiter != " " or (all(map(str.isidentifier, columns)) and field_name(columns[0]) is not None)


def _kind(columns: tuple[str, ...], reading: Reading) -> Kind:
    names = set(map(bare_name, columns))
    if "rocblasgflops" in names or {"inputtype", "solutionindex"} <= names:
        return "rocblas"
    if "hipblasltgflops" in names or {"transa", "solutionindex"} <= names:
        return "hipblaslt"
    asked = reading.options.table
    has_transposes = {"trans", "trans_a", "trans_b"} & set(map(field_name, columns))
    tools = () if has_transposes else aiter.tools_with(columns)
    # The columns decide, except that --table overrules B,M,N,K: a user's own list can have that header too.
    if len(tools) == 1 and not (asked and "b" in names):
        return tools[0]
    if tools and not asked:
        if aiter.has_aiters_name(reading):
            return "aiter"
        raise Unreadable(
            "this table's M and N can be read either way; choose with --table aiter (M is tokens), "
            "--table gradlib (N is tokens) or --table blas (D is M x N, column-major)"
        )
    if asked and asked != "blas" and not has_transposes:
        return asked
    if unused := [name for name in columns if name and name not in "Bb" and not field_name(name)]:
        reading.note(f"these columns are not used: {', '.join(unused)}")
    return "blas"
