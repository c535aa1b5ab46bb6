"""The time that one problem may take."""

import math
from collections.abc import Callable


class Budget:
    """`elapsed_s` is all the time since the start. `spent_s` is the part that counts against the limit."""

    def __init__(self, limit_s: float | None, clock: Callable[[], float]) -> None:
        self.limit_s = math.inf if limit_s is None else limit_s
        self._clock = clock
        self._began_s = clock()
        self._refunded_s = 0.0

    @property
    def elapsed_s(self) -> float:
        return self._clock() - self._began_s

    @property
    def spent_s(self) -> float:
        return self.elapsed_s - self._refunded_s

    @property
    def left_s(self) -> float:
        return self.limit_s - self.spent_s

    def refund(self, took_s: float, *, beyond_s: float = 0.0) -> None:
        """Count at most `beyond_s` of a step that did no searching, such as a restart after a crash."""
        self._refunded_s += max(0.0, took_s - beyond_s)
