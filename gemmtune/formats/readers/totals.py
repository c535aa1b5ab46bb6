"""The rows in which a spreadsheet sums up or averages the rows above. They are no GEMMs.

A label alone does not tell, since a layer can be named `sum` and a test case `max`. The sizes must fit too.
"""

import operator
import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gemmtune.formats.readers.parsed import Parsed, ParsedGemm, Reading, RowLook

_SUM = re.compile(
    r"(?<![^\W_])(?:(?:sub-?|grand ?)?totals?|totale|sum|summe|gesamt(?:summe)?|\u03a3|overall|all layers)"
    r"(?![^\W_])|合计|总计|合計",
    re.IGNORECASE,
)
_STATISTIC = re.compile(r"average|avg|(?:geo)?mean|median|min|max", re.IGNORECASE)
_LAYER_PATH = re.compile(r"[a-z0-9_./-]+")  # such as `sum_proj`
_MARKUP = "*_`:=()[] "

_Sizes = tuple[int, ...]  # m, n and k


def look_of(row: Mapping[str, str], columns: Sequence[str]) -> RowLook:
    cells = [cell for cell in row.values() if cell]
    words = [cell.strip(_MARKUP) for cell in cells if not cell[0].isdecimal()]
    label = next((word for word in words if _SUM.fullmatch(word) or _STATISTIC.fullmatch(word)), "")
    # Only the first cell may have further words: a later one can be a remark such as `half of the total`.
    if not label and cells and _SUM.search(cells[0]) and not _LAYER_PATH.fullmatch(cells[0]):
        label = cells[0]
    return RowLook(label, has_gaps=len(cells) < sum(map(bool, columns)))


def note_left_out(name: str, reading: Reading) -> None:
    reading.note(f"the row {reprlib.repr(name)} sums up others, and is left out")


@dataclass(frozen=True, slots=True)
class _Rows:
    """What a spreadsheet could compute from some rows."""

    count: int = 0
    calls: int = 0
    sums: _Sizes = (0, 0, 0)
    least: _Sizes = ()
    most: _Sizes = ()

    def plus(self, sizes: _Sizes, calls: int) -> "_Rows":
        return _Rows(
            self.count + 1,
            self.calls + calls,
            tuple(map(operator.add, self.sums, sizes)),
            tuple(map(min, self.least or sizes, sizes)),
            tuple(map(max, self.most or sizes, sizes)),
        )

    def have_statistic(self, sizes: _Sizes) -> bool:
        is_mean = all(
            abs(size * self.count - total) < self.count for size, total in zip(sizes, self.sums, strict=True)
        )
        return is_mean or sizes in (self.least, self.most)


class SummaryFilter:
    """Sees the rows of one file in their order."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._all = self._section = _Rows()  # a section ends at a summary
        self._above: _Sizes = ()
        self._label_above = ""

    def apply(self, parsed: list[Parsed]) -> list[Parsed]:
        """What a line holds; nothing if it is a summary."""
        gemm = parsed[0] if parsed else None
        if not isinstance(gemm, ParsedGemm) or gemm.look is None:
            return parsed
        sizes = (gemm.problem.m, gemm.problem.n, gemm.problem.k)
        if self._fits_label(gemm.look, sizes) or self._is_exact_sum(gemm, gemm.look, sizes):
            note_left_out(gemm.look.label or "x".join(map(str, sizes)), self._reading)
            self._section = _Rows()
            return []
        self._all, self._section = (rows.plus(sizes, gemm.calls) for rows in (self._all, self._section))
        self._above, self._label_above = sizes, gemm.look.label
        return parsed

    def _fits_label(self, look: RowLook, sizes: _Sizes) -> bool:
        if look.label in ("", self._label_above):  # a repeated one is a value, as in a column of operations
            return False
        # A layer's name is usually in lower case, and its row is complete.
        signs = look.has_gaps + (not look.label.islower())
        if _STATISTIC.fullmatch(look.label):
            return signs == 2 or any(rows.have_statistic(sizes) for rows in self._candidates())
        if self._above and (sizes == self._above or all(map(operator.gt, sizes, self._above))):
            return True
        return signs + all(map(operator.ge, sizes, self._above)) >= 2

    def _is_exact_sum(self, gemm: ParsedGemm, look: RowLook, sizes: _Sizes) -> bool:
        summed = next((rows for rows in self._candidates() if rows.sums == sizes), None)
        if summed is None:
            return False
        if look.label or gemm.calls == summed.calls:
            return True
        # In a sweep that scales one shape by 1, 2 and 3, the third is the sum of the other two.
        if all(
            size * self._above[0] == above * sizes[0] for size, above in zip(sizes, self._above, strict=True)
        ):
            return False
        if not look.has_gaps:
            self._reading.note(
                f"{gemm.problem} is the sum of the sizes above it; if it is a totals row, name it Total"
            )
        return look.has_gaps

    def _candidates(self) -> list[_Rows]:
        return [rows for rows in (self._section, self._all) if rows.count > 1]
