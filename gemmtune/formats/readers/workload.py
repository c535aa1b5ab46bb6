"""What reading gives: the problems, and everything else that the files said or failed to say."""

from dataclasses import dataclass
from typing import Literal

from gemmtune.model import Backend, Demand, Problem, Solution

SkipKind = Literal["not understood", "not supported"]


@dataclass(frozen=True, slots=True)
class Origin:
    """What a file says of the library that its winners belong to. None where it does not say."""

    backend: Backend
    arch: str | None = None
    compute_units: int | None = None
    device_name: str | None = None
    version: str | None = None
    revision: str | None = None


@dataclass(frozen=True, slots=True)
class Winner:
    """Another tool's choice: a guess to be measured, never a result."""

    problem: Problem
    solution: Solution
    origin: Origin


@dataclass(frozen=True, slots=True)
class Spelling:
    """A problem as one file wrote it, for a consumer that looks its rows up by exact match.

    `text` is `op,params` for TunableOp and the key as JSON for MIGraphX.
    """

    format: Literal["tunableop", "migraphx"]
    text: str
    problem: Problem


@dataclass(frozen=True, slots=True)
class Skipped:
    """The lines that gave no problem for one reason, and the first of them."""

    kind: SkipKind
    why: str
    count: int
    where: str
    text: str

    def __str__(self) -> str:
        more = f" (and {self.count - 1:,} more like it)" if self.count > 1 else ""
        return f"{self.where}: {self.kind}: {self.why}{more}" + (f": {self.text}" if self.text else "")


@dataclass(frozen=True, slots=True)
class Workload:
    """Problems in order of first appearance, merged by key. All text here is safe to print."""

    demands: tuple[Demand, ...]
    formats: tuple[str, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    winners: tuple[Winner, ...] = ()
    spellings: tuple[Spelling, ...] = ()

    def skipped_lines(self, kind: SkipKind) -> int:
        return sum(skipped.count for skipped in self.skipped if skipped.kind == kind)

    def report(self, examples: int = 5) -> list[str]:
        """What the user should know, a line each: the assumptions made, and what was left out and why."""
        lines = list(self.notes)
        for kind in ("not supported", "not understood"):
            reasons = [skipped for skipped in self.skipped if skipped.kind == kind]
            if count := self.skipped_lines(kind):
                lines.append(f"{count:,} {'line was' if count == 1 else 'lines were'} {kind}:")
                lines += [f"  {skipped}" for skipped in reasons[:examples]]
            if rest := sum(skipped.count for skipped in reasons[examples:]):
                lines.append(f"  and {rest:,} for other reasons")
        return lines
