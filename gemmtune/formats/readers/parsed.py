"""What a format's parser returns, and what it knows about the file that it is reading."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gemmtune.formats.readers.errors import Unsupported
from gemmtune.formats.readers.options import ReadOptions
from gemmtune.formats.readers.workload import SkipKind, Winner
from gemmtune.model import Problem, explain
from gemmtune.model.dtypes import uses_fnuz

# One log can show a call as a bench line, a profile line and a trace. Each view is counted separately, and
# the largest count is used. `timings` are rows for further kernels of one call. `layers` come from a model
# config, and already have their token counts.
View = Literal["calls", "profile", "trace", "table", "timings", "layers"]

_MAX_NOTES = 50


class RowLook(NamedTuple):
    """What may mark a table's row as a summary of others."""

    label: str  # a cell such as `Total`, or empty
    has_gaps: bool


@dataclass(frozen=True, slots=True)
class ParsedGemm:
    """The GEMM in one line or item of a file. `rows_per_token` is top-k, where the file gives it.

    `is_substitute` says that an option has given it other types or scales than the file has.
    """

    format: str
    problem: Problem
    calls: int = 1
    view: View = "calls"
    winner: Winner | None = None
    rows_per_token: int | None = None
    is_substitute: bool = False
    layer: str = ""  # its name in a model
    look: RowLook | None = None  # of its row, in a table that a person may have added to


class Sizes(NamedTuple):
    m: int
    n: int
    k: int
    batch: int = 1

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * self.batch


@dataclass(frozen=True, slots=True)
class UntunableGemm:
    """A GEMM that no Problem describes. Its source gives its sizes, or one call's FLOPs, or neither."""

    kind: str
    calls: int = 1
    view: View = "calls"
    sizes: Sizes | None = None
    flops: int | None = None
    layer: str = ""


class UnsupportedGemm(Unsupported):
    def __init__(self, why: str, gemm: UntunableGemm) -> None:
        super().__init__(why)
        self.gemm = gemm


@dataclass(frozen=True, slots=True)
class Skip:
    """Why a line or item gave no problem. Skips for one reason are equal, whatever their `gemm`."""

    kind: SkipKind
    why: str
    gemm: UntunableGemm | None = field(default=None, compare=False)


Parsed = ParsedGemm | UntunableGemm | Skip
# The place in the file (a line number, or words such as "entry 3"), the text there, and what it holds.
Located = tuple[int | str, str, Parsed]


def skip_for(error: ValueError) -> Skip:
    gemm = error.gemm if isinstance(error, UnsupportedGemm) else None
    return Skip("not supported" if isinstance(error, Unsupported) else "not understood", explain(error), gemm)


def parse_or_skip(parse: Callable[[], Iterable[Parsed]]) -> list[Parsed]:
    """What `parse` returns, or a Skip with the reason if it raises ValueError."""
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

    @property
    def file_name(self) -> str:
        """Without its folder, in lower case."""
        return (self.options.file_name or self.name).rpartition("/")[2].lower()

    def default_dtype(self) -> str:
        if self.options.dtype is None:
            self.note(f"no type is given, so {self.options.default_dtype} is assumed; --dtype sets another")
        return self.options.default_dtype

    def is_fnuz(self, spelling: str, file_arch: str | None = None) -> bool:
        """Whether a generic fp8 spelling means FNUZ. The file decides, else `--fp8`, else the target.

        `f8_r` is what AMD's libraries print for their GPU's own encoding, so there the target goes first.
        """
        target, asked = self.options.target, self.options.fp8
        target_decides = not asked or spelling.endswith("_r")
        arch = file_arch or (target.arch if target and target.backend != "cpu" and target_decides else None)
        if arch is None:
            if asked is None:
                self.note("fp8 is taken as OCP; if it is from a gfx942 (MI300, MI325), add --fp8 fnuz")
            return asked == "fnuz"
        fnuz = uses_fnuz(arch)
        if asked and fnuz != (asked == "fnuz"):
            self.note(f"--fp8 {asked} is not used, as the architecture {arch[:40]} decides")
        return fnuz
