"""The outcome of reading: the problems, other tools' winners, the assumptions made and the lines skipped."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from gemmtune.model import Backend, Demand, Guess, Problem, Solution
from gemmtune.model.coverage import UntunableCalls, flops_of
from gemmtune.units import counted, share

SkipKind = Literal["not understood", "not supported", "passed over"]


@dataclass(frozen=True, slots=True)
class Origin:
    """The GPU and library on which a file's winners were found. A field is None if the file omits it."""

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
class Skipped:
    """A line that gave no problem. `count` includes later lines that were skipped for the same reason."""

    kind: SkipKind
    why: str
    count: int
    where: str
    text: str

    def __str__(self) -> str:
        more = f" (and {self.count - 1:,} more)" if self.count > 1 else ""
        return f"{self.where}{more}: {self.why}" + (f": {self.text}" if self.text else "")


@dataclass(frozen=True, slots=True)
class NamedLayer:
    """A model's layer at one token count. Its work is also in the workload's `demands` or `untunable`."""

    name: str
    work: Demand | UntunableCalls


@dataclass(frozen=True, slots=True)
class Workload:
    """Problems in order of first appearance, merged by key. All text here is safe to print."""

    demands: tuple[Demand, ...]
    formats: tuple[str, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    winners: tuple[Winner, ...] = ()
    untunable: tuple[UntunableCalls, ...] = ()
    substituted_share: Fraction = Fraction(0)  # of `flops`: read with other types or scales than they have
    layers: tuple[NamedLayer, ...] = ()

    @property
    def flops(self) -> int:
        """Of all calls whose sizes are known, whether they can be tuned or not."""
        return flops_of(self.demands) + sum(each.flops or 0 for each in self.untunable)

    def coverage(self, demands: Iterable[Demand]) -> str:
        """How much of the workload some of its demands are, to stand beside their gain."""
        words = f"{share(flops_of(demands), self.flops)} of the FLOPs that were read"
        unknown = sum(each.calls for each in self.untunable if each.flops is None)
        return f"{words}, not counting {counted(unknown, 'call')} of unknown size" if unknown else words

    def caveats(self) -> list[str]:
        """What must be said with any gain, besides its coverage."""
        if not self.substituted_share:
            return []
        return [
            f"{share(*self.substituted_share.as_integer_ratio())} of the FLOPs were read with other types or "
            "scales than the checkpoint has, so a gain holds only for a model that is run that way."
        ]

    @property
    def guesses(self) -> list[Guess]:
        """The distinct winners, as a store keeps them."""
        source = ", ".join(self.formats)
        guesses = (
            Guess(problem=each.problem, backend=each.origin.backend, solution=each.solution, source=source)
            for each in self.winners
        )
        return list(dict.fromkeys(guesses))

    def skipped_lines(self, kind: SkipKind) -> int:
        return sum(skipped.count for skipped in self.skipped if skipped.kind == kind)

    def report(self, examples: int = 8) -> list[str]:
        """What the user should know, a line each: the assumptions made, and what was left out and why."""
        lines = [*self.notes, *self.caveats()]
        if count := self.skipped_lines("passed over"):
            lines.append(
                f"{counted(count, 'line')} passed over: commented out, or library calls other than GEMMs"
            )
        for kind in ("not supported", "not understood"):
            skips = [skipped for skipped in self.skipped if skipped.kind == kind]
            if count := self.skipped_lines(kind):
                lines.append(f"{counted(count, 'line')} {kind}:")
                lines += [f"  {skipped}" for skipped in skips[:examples]]
            if rest := sum(skipped.count for skipped in skips[examples:]):
                lines.append(f"  and {rest:,} more")
        return [*lines, *self._untunable_lines(examples)]

    def _untunable_lines(self, examples: int) -> Iterator[str]:
        if not self.untunable:
            return
        yield "cannot be tuned, and left out:"
        whole_flops = self.flops
        for each in self.untunable[:examples]:
            size = (
                "of unknown size" if each.flops is None else f"{share(each.flops, whole_flops)} of the FLOPs"
            )
            yield f"  {each.kind}: {counted(each.calls, 'call')}, {size}"
        if rest := self.untunable[examples:]:
            yield f"  and {counted(len(rest), 'more kind')}"
