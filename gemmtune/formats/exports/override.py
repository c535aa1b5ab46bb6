"""The file that HIPBLASLT_TUNING_OVERRIDE_FILE names. hipBLASLt checks a row's index before it uses it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import ClassVar

from gemmtune.formats.exports.exporter import (
    ExportOptions,
    Lookup,
    MergedRow,
    NoRow,
    UsersFile,
    Workspace,
    as_cell,
)
from gemmtune.formats.exports.variants import (
    with_epilogues,
    with_other_batch_strides,
    with_padded_columns,
    with_row_scales,
)
from gemmtune.formats.readers import ReadOptions
from gemmtune.formats.readers.parsed import Reading
from gemmtune.formats.readers.tables import Header, parse_header, read_row, split_row
from gemmtune.formats.readers.workload import Origin
from gemmtune.model import Problem, Result, Settings, Solution, Target
from gemmtune.model.checks import with_other_scalars

_FIRST_LINE = "Git Version:"
_HEADER = "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,compute_type,solution_index"
# The other types are spelled as ours, with `_r`.
_TYPE_NAMES = {
    "tf32": "xf32",
    "f8e4m3": "f8",
    "f8e5m2": "bf8",
    "f8e4m3fnuz": "f8_fnuz",
    "f8e5m2fnuz": "bf8_fnuz",
}
_IN_KEY = {"trans_a", "trans_b", "batch", "m", "n", "k", "a_type", "b_type", "c_type", "compute_type"}
_VERSION_1_0 = 100_000


class Override:
    falls_back: ClassVar[bool] = True
    takes_only_listed = False
    rocblas = None

    def __init__(self, target: Target, options: ExportOptions) -> None:
        self._revision = as_cell(target.revision, "revision", target)
        self._target = target
        self._workspace_bytes = options.workspace_or(Settings().workspace_on(target))
        self._users_rows: dict[str, str] = defaultdict(str)
        self.merged_rows: dict[str, MergedRow] = {}
        if options.merge and options.merge.lines:
            self._keep_rows_of(options.merge)

    def lookups(self, problem: Problem) -> list[Lookup]:
        return [Lookup(_key(problem), _plain(problem))]

    def later_keys(self, problem: Problem) -> list[str]:
        return []

    def also_served(self, plain_problem: Problem) -> list[Problem]:
        return [
            *with_other_scalars(plain_problem),
            *with_epilogues(plain_problem, "bias", "gelu_bias"),
            with_padded_columns(plain_problem, "abcd"),
            *with_other_batch_strides(plain_problem),
            *with_row_scales(plain_problem),
        ]

    def workspace(self, problem: Problem) -> Workspace:
        size_bytes = self._workspace_bytes
        return Workspace(size_bytes, size_bytes, offered_bytes=size_bytes, default_bytes=size_bytes)

    def check_row(self, lookup: Lookup, solution: Solution) -> None:
        if not solution.index:
            raise NoRow("unfit", "its index is 0, which hipBLASLt drops when it reads the file")

    def warnings(self, rows: Mapping[str, Result]) -> list[str]:
        if self._target.version.isdecimal() and int(self._target.version) < _VERSION_1_0:
            return ["hipBLASLt before 1.0 may not read these columns; confirm that a row is used"]
        return []

    def render(self, rows: Mapping[str, Result], removed: Collection[str]) -> str:
        # hipBLASLt reads one row under each header, and needs the space even before an empty revision.
        ours = {key: f"{_HEADER}\n{key},{pick.solution.index}\n" for key, pick in rows.items()}
        pairs = [pair for key, pair in (self._users_rows | ours).items() if key not in removed]
        return "".join([f"{_FIRST_LINE} {self._revision}\n", *pairs])

    def _keep_rows_of(self, file: UsersFile) -> None:
        revisions = {
            line.partition(_FIRST_LINE)[2].strip('",;\t ') for line in file.lines if _FIRST_LINE in line
        }
        if not revisions:
            raise file.refusal(f"has no `{_FIRST_LINE}` line, so it is not a hipBLASLt override file")
        if others := sorted(revisions - {self._target.revision}):
            raise file.refusal(f"is for the hipBLASLt revision {others[0]!r}, not {self._target.revision!r}")
        reading = Reading(options=ReadOptions(target=self._target))
        for header, line in _rows(file, reading):
            cells = split_row(line, header.delimiter)
            by_name = {column: cell for column, cell in zip(header.columns, cells, strict=False) if column}
            try:
                key = ",".join(by_name[column] for column in _HEADER.split(",")[:-1])
            except KeyError as missing:
                raise file.refusal(f"has a row without {missing} ({line.strip()[:60]!r})") from None
            # The library turns to a later row for a key if an earlier one's index does not exist.
            self._users_rows[key] += f"{','.join(by_name)}\n{','.join(by_name.values())}\n"
            self.merged_rows.setdefault(key, _merged_row(line, header, reading))


def _plain(problem: Problem) -> Problem:
    """With only what the key holds."""
    return Problem.model_validate(problem.model_dump(include=_IN_KEY))


def _key(problem: Problem) -> str:
    types = (problem.a_type, problem.b_type, problem.c_type, problem.compute_type)
    sizes = (problem.trans_a, problem.trans_b, problem.batch, problem.m, problem.n, problem.k)
    return ",".join([*map(str, sizes), *(f"{_TYPE_NAMES.get(name, name)}_r" for name in types)])


def _rows(file: UsersFile, reading: Reading) -> Iterator[tuple[Header, str]]:
    header = None
    for line in file.lines:
        if found := parse_header(line, reading):
            header = found
        elif header and header.delimiter in line and _FIRST_LINE not in line:
            yield header, line


def _merged_row(line: str, header: Header, reading: Reading) -> MergedRow:
    try:
        winner = read_row(line, header, Origin("hipblaslt"), reading).winner
    except ValueError:  # a kind of GEMM that we do not tune
        return MergedRow()
    return MergedRow(winner.problem, winner.solution) if winner else MergedRow()
