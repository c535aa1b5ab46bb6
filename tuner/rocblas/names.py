"""rocBLAS has no names for its solutions. Ours say which build an index belongs to."""

import re
from typing import NamedTuple

from gemmtune.model import Solution

DEFAULT_INDEX = 0  # in every release, this leaves the choice to rocBLAS


class Build(NamedTuple):
    version: str  # as the library reports it, such as 5.2.0.5b515cf1bc
    digest: str

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:2]))

    def name_of(self, index: int) -> str:
        return f"rocBLAS {self.version} build {self.digest} index {index}"


def build_of(solution: Solution) -> Build | None:
    match = re.fullmatch(r"rocBLAS (\S+) build (\w+) index -?\d+", solution.name)
    return Build(*match.groups()) if match else None
