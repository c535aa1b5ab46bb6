"""Numbered pages, for lists whose length is known."""

import math
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, slots=True)
class Numbered:
    number: int
    size: int
    total: int

    @classmethod
    def nearest(cls, wanted: int, size: int, total: int) -> Self:
        """A list may have shrunk since its link was made."""
        return cls(max(1, min(wanted, math.ceil(total / size))), size, total)

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def end(self) -> int:
        return min(self.start + self.size, self.total)
