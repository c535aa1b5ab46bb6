"""What a format's parser hands over, and what it may ask about the file that it is reading."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from gemmtune.formats.readers.errors import Unsupported
from gemmtune.formats.readers.options import ReadOptions
from gemmtune.formats.readers.workload import SkipKind, Winner
from gemmtune.model import Problem, explain

# One file can show the same calls several times over, and each such view is counted apart.
# `layers` have their token counts already; `timings` are of rival kernels for one call.
View = Literal["calls", "profile", "trace", "table", "timings", "layers"]

_MAX_NOTES = 50
_FNUZ_ARCHITECTURES = ("gfx940", "gfx941", "gfx942")


@dataclass(frozen=True, slots=True)
class Entry:
    format: str
    problem: Problem
    calls: int = 1
    view: View = "calls"
    winner: Winner | None = None


@dataclass(frozen=True, slots=True)
class Skip:
    kind: SkipKind
    why: str


Finding = Entry | Skip
# Where it stands (a line number, or words such as "entry 3"), its text, and what it gave.
Placed = tuple[int | str, str, Finding]


def skip_for(error: ValueError) -> Skip:
    return Skip("not supported" if isinstance(error, Unsupported) else "not understood", explain(error))


def attempt(parse: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """What `parse` finds, or why it could not."""
    try:
        return list(parse())
    except ValueError as error:
        return [skip_for(error)]


@dataclass(frozen=True, slots=True)
class Reading:
    """One file being read. Parsers add to `notes` whatever they had to assume."""

    options: ReadOptions = field(default_factory=ReadOptions)
    name: str = ""
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, assumption: str) -> None:
        if len(self.notes) < _MAX_NOTES:
            self.notes[assumption] = None

    def default_dtype(self) -> str:
        if self.options.dtype is None:
            self.note(f"no type is given, so {self.options.default_dtype} is assumed; --dtype sets another")
        return self.options.default_dtype

    def is_fnuz(self, file_arch: str | None = None) -> bool:
        """Which encoding an fp8 type has where its name could mean either."""
        target, asked = self.options.target, self.options.fp8
        arch = file_arch or (target.arch if target and target.backend != "cpu" else None)
        if arch is None:
            if asked is None:
                self.note("fp8 is taken as OCP; if it is from a gfx942 (MI300, MI325), add --fp8 fnuz")
            return asked == "fnuz"
        fnuz = arch.lower().startswith(_FNUZ_ARCHITECTURES)
        if asked and fnuz != (asked == "fnuz"):
            self.note(f"--fp8 {asked} is not used, as the architecture {arch[:40]} decides")
        return fnuz
