"""The time that one problem may take."""

import math
from collections.abc import Callable


class Budget:
    def __init__(self, limit_s: float | None, clock: Callable[[], float]) -> None:
        self.limit_s = math.inf if limit_s is None else limit_s
        self._clock = clock
        self._began_s = clock()
        self._excused_s = 0.0

    @property
    def elapsed_s(self) -> float:
        return self._clock() - self._began_s

    @property
    def spent_s(self) -> float:
        return self.elapsed_s - self._excused_s

    @property
    def left_s(self) -> float:
        return self.limit_s - self.spent_s

    def excuse(self, seconds: float) -> None:
        """Leave out time that bought no search, such as loading the library or restarting after a crash."""
        self._excused_s += max(0.0, seconds)
