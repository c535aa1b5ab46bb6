"""What the choice of rows needs to know about the tool that will load them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

from gemmtune.errors import GemmtuneError
from gemmtune.formats.exports.report import Reason
from gemmtune.formats.readers.text import ByteStream, read_text
from gemmtune.model import Problem, Result, Solution, Target

_MAX_FILE_BYTES = 64 << 20


class NotExportable(GemmtuneError):
    """No file can be written."""


class UnsuitableFile(NotExportable):
    """A file of the user's is of another format or for another target."""


class NoRow(Exception):
    """One result gives no row."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason: Reason = reason


@dataclass(frozen=True, slots=True)
class UsersFile:
    name: str
    text: str

    @classmethod
    def read(cls, name: str, stream: ByteStream) -> Self:
        return cls(name, "".join(read_text(stream, _MAX_FILE_BYTES)))

    @property
    def lines(self) -> list[str]:
        """Those that hold more than the separators which a spreadsheet leaves in an empty row."""
        return [line for line in self.text.split("\n") if line.strip(",;\t\xa0 ")]

    def refusal(self, why: str) -> UnsuitableFile:
        return UnsuitableFile(f"{self.name} {why}")


@dataclass(frozen=True, slots=True)
class ExportOptions:
    """`merge` gives rows to keep. It and the files in `like` also show how the consumer spells things.

    `ask_pytorch` and `environ` are for an export that runs where the application does.
    """

    merge: UsersFile | None = None
    like: Sequence[UsersFile] = ()
    replace: bool = False
    workspace_bytes: int | None = None
    allow_unverified: bool = False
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
class Slot:
    """A key that the consumer looks up.

    `runs` is the problem that the key stands for, to which a row is applied blindly. It is None where the
    consumer checks a row before using it.
    """

    key: str
    workspace_bytes: int
    runs: Problem | None


@dataclass(frozen=True, slots=True)
class Entry:
    """A row of the user's. It names one of the Lt library's solutions, another library, or nothing."""

    problem: Problem | None = None
    solution: Solution | None = None
    other_library: str = ""


class Exporter(Protocol):
    """One export's view of a tool. Making one raises NotExportable if the user's files do not suit."""

    def __init__(self, target: Target, options: ExportOptions) -> None: ...

    @property
    def entries(self) -> Mapping[str, Entry]:
        """The merged file's rows, by key."""

    @property
    def warnings(self) -> Sequence[str]:
        """What the user must see to if the file is to work."""

    def slots(self, problem: Problem) -> list[Slot]:
        """Where the consumer looks when it runs this problem. Raises NoRow if it never would."""

    def vet(self, slot: Slot, pick: Result, stored: Result) -> None:
        """Raise NoRow if this consumer cannot use `pick`, which is `stored` within the slot's workspace."""

    def text(self, rows: Mapping[str, Result], removed: Collection[str]) -> str:
        """The merged file with `rows` put in, and without the entries whose keys are in `removed`."""


def meaning(parse: Callable[[], Problem], problem: Problem, unkeyed: Collection[str]) -> Problem:
    """What a key that was spelled for `problem` reads back as. Only the `unkeyed` fields may differ."""
    try:
        meant = parse()
    except ValueError as error:
        raise NoRow("no_key", "the format cannot describe it") from error
    if not alike(problem, meant, unkeyed):
        raise NoRow("no_key", f"the nearest key stands for another problem, {meant}")
    return meant


def alike(problem: Problem, other: Problem, apart_from: Collection[str]) -> bool:
    borrowed = {name: getattr(other, name) for name in apart_from}
    return problem.model_copy(update=borrowed).key == other.key
