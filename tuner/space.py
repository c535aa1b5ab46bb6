"""Where candidates come from. The search sees only this protocol, never a vendor."""

from collections.abc import Iterable
from typing import Protocol

from gemmtune.model import Solution


class Space(Protocol):
    def propose(self) -> Solution | None:
        """The most promising candidate not yet proposed; None when there is none left worth trying."""

    def learn(self, proposal: Solution, time_us: float | None) -> None:
        """Take note of a proposal's time; None if it could not run."""


class ListedSpace:
    """A fixed list, most promising first."""

    def __init__(self, solutions: Iterable[Solution]) -> None:
        self._waiting = list(solutions)[::-1]

    def propose(self) -> Solution | None:
        return self._waiting.pop() if self._waiting else None

    def learn(self, proposal: Solution, time_us: float | None) -> None:
        """The order is fixed."""
