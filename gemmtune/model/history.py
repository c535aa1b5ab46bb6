"""Which of a problem's results is current. Databases, backup files and exports all follow this rule.

The answer depends on the history alone, not on the order in which it arrived. That makes it safe to deliver
a result twice, or to import a backup into a database that is in use.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, Protocol, TypeVar

from gemmtune.model.result import Result
from gemmtune.model.solution import Solution

Standing = Literal["active", "quarantined", "rolled_back"]
# Checked beats unchecked, then later beats earlier (microseconds since 1970). The id breaks a tie.
Precedence = tuple[bool, int, str]
# How far ahead a worker's clock may be. A later date would outrank results that are yet to be tuned.
_CLOCK_SKEW_US = 300_000_000


class HistoryEntry(Protocol):
    """A StoredResult, or a database row that parses its `result` only if that is asked for."""

    @property
    def standing(self) -> Standing: ...

    @property
    def precedence(self) -> Precedence: ...

    @property
    def result(self) -> Result: ...


Entry = TypeVar("Entry", bound=HistoryEntry)


def current_of(history: Sequence[Entry]) -> Entry | None:
    """`history` is every result of one problem on one target."""
    return max(eligible(history), key=lambda entry: entry.precedence, default=None)


def is_in_future(created_at_us: int, now_us: int) -> bool:
    return created_at_us > now_us + _CLOCK_SKEW_US


def eligible(history: Sequence[Entry]) -> list[Entry]:
    """The active results, without those that offer a quarantined kernel, whenever they were found."""
    active = [entry for entry in history if entry.standing == "active"]
    barred = quarantined_solutions(history)
    return [entry for entry in active if not offers_any(entry.result, barred)] if barred else active


def quarantined_solutions(history: Iterable[HistoryEntry]) -> list[Solution]:
    """Of a result with a `best`, both winners: a client runs one or the other, so either may be at fault.

    But a `best` does not take the library's default with it, which would leave only slower kernels.
    """
    barred = []
    for result in (entry.result for entry in history if entry.standing == "quarantined"):
        if result.has_lt_kernel and not (result.best and result.is_default):
            barred.append(result.solution)
        if result.best:
            barred.append(result.best.solution)
    return barred


def offers_any(result: Result, solutions: Iterable[Solution]) -> bool:
    return any(offered.matches(solution) for solution in solutions for offered in result.offered)
