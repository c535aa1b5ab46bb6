"""The protocol that each export format implements, and the values that it takes and gives."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Protocol, Self

from gemmtune.errors import GemmtuneError
from gemmtune.formats.exports.report import Reason
from gemmtune.formats.readers import Limits
from gemmtune.formats.readers.text import ByteStream, read_text
from gemmtune.model import Problem, Result, Solution, Target

if TYPE_CHECKING:
    from gemmtune.formats.exports.rocblas_rows import RocblasRows

UNLIMITED_BYTES = 2**63 - 1
_OWN_FILES = Limits(max_bytes=64 << 20)
# One cell of one line, which no spreadsheet takes for a formula.
_PLAIN_CELL = re.compile(r'(?!\s*[=+@-])[^,;"]*')


class NotExportable(GemmtuneError):
    """No file can be written."""


class UnsuitableFile(NotExportable):
    """A file of the user's is of another format or for another target."""


class NoRow(Exception):
    """One result cannot be written as a row."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason: Reason = reason


@dataclass(frozen=True, slots=True)
class UsersFile:
    """A file to merge into, or to take the spelling of keys from."""

    name: str
    text: str

    @classmethod
    def read(cls, name: str, stream: ByteStream, limits: Limits = _OWN_FILES) -> Self:
        return cls(name, "".join(read_text(stream, limits)))

    @property
    def lines(self) -> list[str]:
        """The lines that are not blank. A spreadsheet's empty row, such as `,,,`, counts as blank."""
        return [line for line in self.text.split("\n") if line.strip(",;\t\xa0 ")]

    def refusal(self, why: str) -> UnsuitableFile:
        return UnsuitableFile(f"{self.name} {why}")


@dataclass(frozen=True, slots=True)
class ExportOptions:
    """`merge` gives rows to keep. It and the files in `like` also show how the tool spells its keys.

    `ask_pytorch` and `environ` are for an export that runs where the application does.
    """

    merge: UsersFile | None = None
    like: Sequence[UsersFile] = ()
    replace: bool = False
    workspace_bytes: int | None = None
    allow_unverified: bool = False
    allow_unconfirmed: bool = False
    label: str | None = None
    ask_pytorch: Callable[[], UsersFile] | None = None
    environ: Mapping[str, str] = field(default_factory=dict)

    @property
    def files(self) -> list[UsersFile]:
        return [file for file in (self.merge, *self.like) if file and file.text.strip()]

    def workspace_or(self, usual_bytes: int) -> int:
        return usual_bytes if self.workspace_bytes is None else self.workspace_bytes

    def workspace_up_to(self, fixed_bytes: int) -> int:
        return min(self.workspace_or(fixed_bytes), fixed_bytes)


@dataclass(frozen=True, slots=True)
class Workspace:
    """What a tool gives the kernel for one problem."""

    most_bytes: int  # a kernel that needs more does not run
    row_bytes: int  # the most that we let a new row need; never above `most_bytes`
    offered_bytes: int  # the limit that the tool states to the library, on which a kernel's need can depend
    default_bytes: int  # what the library's default gets when there is no row


@dataclass(frozen=True, slots=True)
class Lookup:
    """A key that the tool looks up, and the problem that the key parses back to."""

    key: str
    plain_problem: Problem


@dataclass(frozen=True, slots=True)
class MergedRow:
    """A row of the merged file, with its solution if we know that kind.

    `other_library` is set if it takes a key from the Lt library.
    """

    problem: Problem | None = None
    solution: Solution | None = None
    other_library: str = ""


class Exporter(Protocol):
    """Writes one file for one tool. The constructor raises NotExportable if the user's files do not suit."""

    # Whether the tool runs its default when a row's kernel does not fit. Otherwise the output is wrong.
    falls_back: ClassVar[bool]

    def __init__(self, target: Target, options: ExportOptions) -> None: ...

    @property
    def takes_only_listed(self) -> bool:
        """Whether the tool looks for a row's kernel in the library's list, rather than build it."""

    @property
    def rocblas(self) -> "RocblasRows | None":
        """None if the tool takes no rocBLAS solutions. The methods below are about the Lt library's."""

    @property
    def merged_rows(self) -> Mapping[str, MergedRow]:
        """The merged file's rows, by key."""

    def lookups(self, problem: Problem) -> list[Lookup]:
        """The keys that the tool looks up for this problem. Raises NoRow if it never runs the problem."""

    def later_keys(self, problem: Problem) -> list[str]:
        """The keys that the tool turns to if the problem's own have no row."""

    def also_served(self, plain_problem: Problem) -> list[Problem]:
        """A few problems that stand for all the others which get this one's row."""

    def workspace(self, problem: Problem) -> Workspace: ...

    def check_row(self, lookup: Lookup, solution: Solution) -> None:
        """Raise NoRow if the tool cannot use this solution."""

    def warnings(self, rows: Mapping[str, Result]) -> list[str]:
        """What the user must know or do for a file with these rows to work."""

    def render(self, rows: Mapping[str, Result], removed: Collection[str]) -> str:
        """The merged file with `rows` put in, and without its rows whose keys are in `removed`."""


def as_cell(text: str, what: str, target: Target) -> str:
    """A target's field, which any token may have chosen. Escaped, it would no longer match in the tool."""
    if not (text.isprintable() and _PLAIN_CELL.fullmatch(text)):
        raise NotExportable(
            f"the {what} of the target {target.id} is not one line of plain text ({text[:40]!r}), "
            "so no library reported it; choose another target"
        )
    return text


def parse_back(parse: Callable[[], Problem], problem: Problem, not_in_key: Collection[str]) -> Problem:
    """Parse the key written for `problem`. Raises NoRow if it differs in more than `not_in_key`."""
    try:
        parsed = parse()
    except ValueError as error:
        raise NoRow("no_key", "the format cannot describe it") from error
    if not equal_apart_from(problem, parsed, not_in_key):
        raise NoRow("no_key", f"the nearest key stands for another problem, {parsed}")
    return parsed


def equal_apart_from(problem: Problem, other: Problem, fields: Collection[str]) -> bool:
    ignored = {name: getattr(other, name) for name in fields}
    return problem.model_copy(update=ignored).key == other.key
