"""Draws the README's chart from the rows that `benchmarks.gpu --json` wrote.

python -m benchmarks.chart ROWS.jsonl > docs/speedup.svg
"""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

_SERIES = {
    "nvmath": ("nvmath-python", "#9aa5b1"),
    "inductor": ("Inductor max-autotune", "#e0913a"),
    "lt": ("gemmtune, cuBLASLt only", "#8fbbea"),
    "gemmtune": ("gemmtune", "#1668c7"),
}
_LEFT_PX, _TOP_PX, _PLOT_PX, _LABELS_PX = 90, 62, 190, 106
_BAR_PX, _GAP_PX, _LEGEND_PX = 7, 8, 180
_TICKS = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 10)


def _text(x: float, y: float, words: str, anchor: str = "start", degrees: int = 0) -> str:
    place = f"translate({x:.0f} {y:.0f}) rotate({degrees})"
    return f'<text transform="{place}" text-anchor="{anchor}">{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x}" y="{y:.1f}" width="{width}" height="{height:.1f}" fill="{fill}"/>'


def draw(rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    """The axis is logarithmic, so that a gain of 5% stays visible beside one of three times."""
    rows = sorted((row for row in rows if "gemmtune" in row), key=lambda row: -row["gemmtune"])
    series = {name: style for name, style in _SERIES.items() if any(name in row for row in rows)}
    speedups = [1, *(row[name] for row in rows for name in series if name in row)]
    low, high = min(speedups) / 1.05, max(speedups) * 1.05
    column_px = _BAR_PX * len(series) + _GAP_PX
    right, bottom = _LEFT_PX + column_px * len(rows), _TOP_PX + _PLOT_PX
    width, height = right + 14, bottom + _LABELS_PX

    def y(speedup: float) -> float:
        return bottom - _PLOT_PX * math.log(speedup / low, high / low)

    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
    yield f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="#1f2933">'
    yield _box(0, 0, width, height, "white")
    device = rows[0]["result"]["target"]["device_name"]
    yield _text(_LEFT_PX, 18, f"Speed-up over PyTorch of single problems, {device}")
    for place, (label, colour) in enumerate(series.values()):
        yield _box(_LEFT_PX + _LEGEND_PX * place, 29, 10, 10, colour)
        yield _text(_LEFT_PX + 15 + _LEGEND_PX * place, 38, label)
    for tick in (tick for tick in _TICKS if low <= tick <= high):
        yield _box(_LEFT_PX - 4, y(tick), right - _LEFT_PX, 1, "#dde2e7")
        yield _text(_LEFT_PX - 10, y(tick) + 4, f"{tick}x", "end")
    for place, row in enumerate(rows):
        x = _LEFT_PX + column_px * place
        middle, shown = x + _BAR_PX * len(series) / 2, [row.get(name, 1) for name in series]
        title = row["problem"].replace("_", " ", 2).replace("_", "x")
        yield _text(middle + 4, bottom + 8, title, "end", degrees=-40)
        for bar, (speedup, (_, colour)) in enumerate(zip(shown, series.values(), strict=True)):
            top, end = sorted((y(1), y(speedup)))
            yield _box(x + _BAR_PX * bar, top, _BAR_PX, end - top, colour)
        yield _text(x + _BAR_PX * len(series) + 2, y(max(1, *shown)) - 4, f"{row['gemmtune']:.2f}", "end")
    yield "</svg>"


if __name__ == "__main__":
    print(*draw([json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]), sep="\n")
