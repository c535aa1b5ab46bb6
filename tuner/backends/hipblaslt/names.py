"""What a solution's name says. Tensile spells out its parameters: `..._MT128x64x32_..._GSU4_GSUAMB_...`."""

import math
import re
from functools import lru_cache
from typing import NamedTuple

_TILE = re.compile(r"_MT(\d{1,4})x(\d{1,4})x\d")
_SPLIT = re.compile(r"_GSU(\d{1,4}|n1)(?![^_])")  # n1 is -1: chosen at launch
_SPLIT_METHOD = re.compile(r"_GSUA([A-Z]+)")
_ATOMIC_STREAM_K = re.compile(r"_SK[1-9](?=_).*_SKA1(?![^_])")


class Tiling(NamedTuple):
    """The output tile of one work-group, and into how many parts K is split."""

    rows: int
    cols: int
    split: int

    def distance(self, other: "Tiling") -> float:
        """In doublings."""
        return sum(abs(math.log2(ours / theirs)) for ours, theirs in zip(self, other, strict=True))


@lru_cache(maxsize=8192)
def tiling(name: str) -> Tiling | None:
    tile, split = _TILE.search(name), _SPLIT.search(name)
    if not tile:
        return None
    parts = int(split[1]) if split and split[1].isdecimal() else 1
    return Tiling(max(int(tile[1]), 1), max(int(tile[2]), 1), max(parts, 1))


def is_complete(name: str) -> bool:
    """Whether equal names mean equal launches. All solutions of a custom kernel share its name."""
    return name.startswith("Cijk_") and bool(_SPLIT.search(name))


def sums_with_atomics(name: str, workspace_bytes: int) -> bool:
    """Whether the parts of K are added in whatever order they finish.

    The methods MB and MBSK keep each part in a buffer of its own, in the compute type, and add them in
    order. SB adds atomically into one such buffer, and AD atomically into the output, in its precision.
    """
    if _ATOMIC_STREAM_K.search(name):
        return True
    split, method = _SPLIT.search(name), _SPLIT_METHOD.search(name)
    if not split or split[1] in ("0", "1"):
        return False
    # Older builds leave out a parameter on which all their solutions agree. Buffers need workspace.
    return not method[1].startswith("MB") if method else split[1] != "n1" and not workspace_bytes
