"""The row in which a spreadsheet sums up the rows above it. It is no GEMM."""

import re
from collections.abc import Mapping, Sequence

from gemmtune.formats.readers.fields import field_name
from gemmtune.model import Problem

_TOTAL = re.compile(
    r"\b(?:(?:sub-?|grand ?)?totals?|totale|summe|gesamt(?:summe)?)\b|合计|总计|合計", re.IGNORECASE
)
# These can be part of a layer's name too, so they count only by themselves.
_SUMMARY = re.compile(
    r"\W*(?:totals?|sum|\u03a3|overall|all layers|average|avg|(?:geo)?mean|median|min|max)\W*", re.IGNORECASE
)


def summary_label(row: Mapping[str, str]) -> str | None:
    """The cell that says so, if this row is a total or an average."""
    first = next(filter(None, row.values()), "")
    if first[:1].isdecimal():  # the names of the rows may be in a later column
        names = (cell for column, cell in row.items() if not field_name(column))
        first = next((cell for cell in names if cell and not cell[0].isdecimal()), "")
        return first if _SUMMARY.fullmatch(first) and _TOTAL.search(first) else None
    return first if _TOTAL.search(first) or _SUMMARY.fullmatch(first) else None


def ends_in_a_total(problems: Sequence[Problem]) -> bool:
    """Whether the last one's sizes are the sums of the others'. Squares of 1, 2 and 3 are a sweep."""
    if len(problems) < 3:
        return False
    *others, (m, n, k) = [(each.m, each.n, each.k) for each in problems]
    return not m == n == k and (m, n, k) == tuple(map(sum, zip(*others, strict=True)))
