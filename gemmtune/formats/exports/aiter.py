"""AITER's table for `tuned_gemm`. AITER launches a row's index without asking whether it fits."""

import csv
import io
import re
from bisect import bisect_left
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from gemmtune.formats.exports.exporter import (
    UNLIMITED_BYTES,
    ExportOptions,
    Lookup,
    MergedRow,
    NoRow,
    UsersFile,
    Workspace,
    as_cell,
    parse_back,
)
from gemmtune.formats.exports.variants import with_padded_columns, with_row_scales
from gemmtune.formats.readers import Unreadable
from gemmtune.formats.readers.aiter import TYPE_NAMES, parse_problem, read_row
from gemmtune.formats.readers.cells import parse_bool, parse_int
from gemmtune.formats.readers.fields import bare_name
from gemmtune.formats.readers.parsed import Reading
from gemmtune.formats.readers.tables import parse_header, split_row
from gemmtune.model import Problem, Result, Solution, Target
from gemmtune.units import counted, tflops

_KEY_COLUMNS = ("gfx", "cu_num", "M", "N", "K", "bias", "dtype", "outdtype", "scaleAB", "bpreshuffle")
_COLUMNS = (*_KEY_COLUMNS, "libtype", "solidx", "splitK", "us", "kernelName", "err_ratio", "tflops", "bw")
_SPELLED = {bare_name(column): column for column in (*_COLUMNS, "soltimes")}
_NOT_IN_KEY = ("lda", "ldb", "alignment", "scale_a", "scale_b", "reduction")
_WORKSPACE_BYTES = 256 << 20
# Where M has no row, AITER rounds it up to a step: the first here whose bound M does not exceed.
_STEPS_UP_TO = ((256, 16), (1024, 32), (4096, 64))
_LARGEST_STEP = 128
# A larger M than this then takes this one's row, in a layer of over 1024 outputs (4096 in some releases).
_LARGEST_M, _WIDE_LAYER = 8192, 1024
# Some kernels need n to be a multiple of a number. Their names give it after the second AFEM or after AF1EM.
_N_MULTIPLE = re.compile(r"(?:_AFEM\d+_AFEM|_AF1EM)(\d+)")

Cells = dict[str, str]


@dataclass(frozen=True, slots=True)
class _Table:
    columns: tuple[str, ...]
    rows: list[Cells]


class Aiter:
    falls_back: ClassVar[bool] = False
    takes_only_listed = False
    rocblas = None

    def __init__(self, target: Target, options: ExportOptions) -> None:
        self._gpu = {
            "gfx": as_cell(target.arch.partition(":")[0], "architecture", target),
            "cu_num": str(target.compute_units),
        }
        self._workspace_bytes = options.workspace_up_to(_WORKSPACE_BYTES)
        tables = [_read_table(file) for file in options.files]
        # AITER has changed its columns several times, and each release reads only its own.
        self._columns = next((table.columns for table in tables if "solidx" in table.columns), _COLUMNS)
        self._users_rows: dict[str, Cells] = {}
        self.merged_rows: dict[str, MergedRow] = {}
        self._warnings: list[str] = []
        if options.merge in options.files:
            self._keep_rows_of(options.files[0], tables[0])

    def lookups(self, problem: Problem) -> list[Lookup]:
        if problem.compute_type != "f32" or problem.c_type != problem.d_type:
            raise NoRow("no_key", "AITER always computes in f32, with one type for C and D")
        cells = {name: cell for name, cell in self._key_cells(problem).items() if name in self._columns}
        plain_problem = parse_back(lambda: parse_problem(cells), problem, _NOT_IN_KEY)
        return [Lookup(plain_problem.key, plain_problem)]

    def later_keys(self, problem: Problem) -> list[str]:
        [lookup] = self.lookups(problem)
        return [lookup.plain_problem.with_n(tokens).key for tokens in _rounded(problem.n, problem.m)]

    def also_served(self, plain_problem: Problem) -> list[Problem]:
        tokens, outputs = plain_problem.n, plain_problem.m
        # The counts that round up to this one are all those from some count on.
        fewest = 1 + bisect_left(range(1, tokens), True, key=lambda count: tokens in _rounded(count, outputs))
        counts = [fewest, *[_LARGEST_M + 1] * _serves_larger(plain_problem)]
        sliced = [with_padded_columns(plain_problem.with_n(count), "ab") for count in counts]
        return [*sliced, *with_row_scales(plain_problem)]

    def workspace(self, problem: Problem) -> Workspace:
        return Workspace(
            most_bytes=_WORKSPACE_BYTES,
            # A kernel's workspace may grow with the token count, so a row without a bound gets none.
            row_bytes=0 if _serves_larger(problem) else self._workspace_bytes,
            offered_bytes=_WORKSPACE_BYTES,
            # Without a row AITER calls PyTorch, whose workspace is not limited by anything that we choose.
            default_bytes=UNLIMITED_BYTES,
        )

    def check_row(self, lookup: Lookup, solution: Solution) -> None:
        multiple = _N_MULTIPLE.search(solution.name)
        if multiple and multiple[1] != "1":
            needs = f"its kernel needs a multiple of {multiple[1]} tokens"
            raise NoRow("unfit", f"{needs}, but AITER also uses a row for smaller counts")

    def warnings(self, rows: Mapping[str, Result]) -> list[str]:
        return self._warnings

    def render(self, rows: Mapping[str, Result], removed: Collection[str]) -> str:
        merged = self._users_rows | {key: self._cells(pick) for key, pick in rows.items()}
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(cells for key, cells in merged.items() if key not in removed)
        return text.getvalue()

    def _keep_rows_of(self, file: UsersFile, table: _Table) -> None:
        if not {"libtype", "solidx"} <= set(table.columns):
            raise file.refusal("has no libtype and solidx columns, so it is not a tuned table of tuned_gemm")
        for typed in table.rows:
            try:
                cells = {column: _as_aiter_writes(column, cell) for column, cell in typed.items()}
            except ValueError as error:
                raise file.refusal(f"has a cell that AITER cannot use ({error})") from error
            key, merged_row = self._merged_row(cells)
            self._users_rows.setdefault(key, cells)
            self.merged_rows.setdefault(key, merged_row)
        if repeats := len(table.rows) - len(self.merged_rows):
            self._warnings.append(f"dropped {counted(repeats, 'row')} of {file.name} that repeated a key")

    def _merged_row(self, cells: Cells) -> tuple[str, MergedRow]:
        if all(cells.get(column, ours) == ours for column, ours in self._gpu.items()):
            with suppress(ValueError):
                read = read_row(cells, "aiter", Reading())
                library = cells["libtype"] if cells["libtype"] != "hipblaslt" else ""
                solution = read.winner.solution if read.winner else None
                return read.problem.key, MergedRow(read.problem, solution, library)
        return ",".join(cells.values()), MergedRow()  # another GPU's, or a kind that we never write

    def _key_cells(self, problem: Problem) -> Cells:
        return self._gpu | {
            "M": str(problem.n),
            "N": str(problem.m),
            "K": str(problem.k),
            "bias": str(problem.has_bias),
            "dtype": TYPE_NAMES[problem.a_type],
            "outdtype": TYPE_NAMES[problem.d_type],
            "scaleAB": str(problem.scale_a != "none"),
            "bpreshuffle": "False",
        }

    def _cells(self, pick: Result) -> Cells:
        return self._key_cells(pick.problem) | {
            "libtype": "hipblaslt",
            "solidx": str(pick.solution.index),
            "splitK": "0",
            "us": f"{pick.time_us:.4f}",
            "soltimes": f"{pick.time_us:.4f}",
            # Newer releases ignore a row that has any name but the kernel's, and we know the solution's.
            "kernelName": "",
            "err_ratio": "0.0",
            "tflops": f"{tflops(pick.problem.flops, pick.time_us):.2f}",
            "bw": f"{pick.problem.traffic_bytes / pick.time_us / 1e3:.2f}",
        }


def _rounded(tokens: int, outputs: int) -> set[int]:
    """The token counts whose rows AITER may take for this one."""
    step = next((step for bound, step in _STEPS_UP_TO if tokens <= bound), _LARGEST_STEP)
    counts = {-(-tokens // step) * step, 1 << (tokens - 1).bit_length()}
    return counts | {_LARGEST_M} if tokens > _LARGEST_M and outputs > _WIDE_LAYER else counts


def _serves_larger(problem: Problem) -> bool:
    return problem.n == _LARGEST_M and problem.m > _WIDE_LAYER


def _as_aiter_writes(column: str, cell: str) -> str:
    """Undo a spreadsheet's formatting: one `4,096` makes AITER read the column as text and match no row."""
    if cell and column in ("cu_num", "M", "N", "K", "solidx"):
        return str(parse_int(column, cell))
    if cell and column in ("bias", "scaleAB", "bpreshuffle"):
        return str(parse_bool(column, cell))
    return cell.lower() if column in ("gfx", "libtype") else cell


def _read_table(file: UsersFile) -> _Table:
    lines = iter(file.lines)
    try:
        header = next(filter(None, (parse_header(line, Reading()) for line in lines)), None)
    except Unreadable as error:
        raise file.refusal("does not show by its columns that it is AITER's and not gradlib's") from error
    if header is None or header.kind != "aiter":
        raise file.refusal("is not an AITER table")
    columns = [_SPELLED.get(bare_name(column), column) for column in header.columns]
    rows = []
    for line in lines:
        cells = split_row(line, header.delimiter)
        if tuple(cells) == header.columns:
            continue
        if any(columns[len(cells) :]) or any(cells[len(columns) :]):
            raise file.refusal(f"has a row that does not match its header ({line[:60]!r})")
        rows.append({column: cell for column, cell in zip(columns, cells, strict=False) if column})
    return _Table(tuple(filter(None, columns)), rows)
