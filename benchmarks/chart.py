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
    "lt": ("gemmtune, lt only", "#8fbbea"),
    "gemmtune": ("gemmtune", "#1668c7"),
}
_LEFT_PX, _PLOT_PX, _TOP_PX, _BAR_PX, _GAP_PX, _LEGEND_PX = 190, 560, 62, 6, 8, 170
_TICKS = (0.1, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4, 6, 10)


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{fill}"/>'


def draw(rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    """The axis is logarithmic, so that a gain of 5% stays visible beside one of three times."""
    rows = sorted((row for row in rows if "gemmtune" in row), key=lambda row: -row["gemmtune"])
    series = {name: style for name, style in _SERIES.items() if any(name in row for row in rows)}
    speedups = [1, *(row[name] for row in rows for name in series if name in row)]
    low, high = min(speedups) / 1.05, max(speedups) * 1.05
    row_px = _BAR_PX * len(series) + _GAP_PX
    width, bottom = _LEFT_PX + _PLOT_PX + 50, _TOP_PX + row_px * len(rows)

    def x(speedup: float) -> float:
        return _LEFT_PX + _PLOT_PX * math.log(speedup / low, high / low)

    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 28}"'
    yield ' font-family="sans-serif" font-size="12" fill="#1f2933">'
    yield _box(0, 0, width, bottom + 28, "white")
    yield _text(12, 22, f"Speed-up over PyTorch, {rows[0]['result']['target']['device_name']}")
    for place, (label, colour) in enumerate(series.values()):
        yield _box(12 + _LEGEND_PX * place, 37, 10, 10, colour)
        yield _text(27 + _LEGEND_PX * place, 46, label)
    for tick in (tick for tick in _TICKS if low <= tick <= high):
        yield _box(x(tick), _TOP_PX - 4, 1, bottom - _TOP_PX + 4, "#dde2e7")
        yield _text(x(tick), bottom + 16, f"{tick}x", "middle")
    for place, row in enumerate(rows):
        y = _TOP_PX + row_px * place
        title = row["problem"].replace("_", " ", 2).replace("_", "x")
        yield _text(_LEFT_PX - 12, y + row_px / 2, title, "end")
        for bar, (name, (_, colour)) in enumerate(series.items()):
            start, end = sorted((x(1), x(row.get(name, 1))))
            yield _box(start, y + _BAR_PX * bar, end - start, _BAR_PX, colour)
        yield _text(end + 4, y + _BAR_PX * len(series) + 1, f"{row['gemmtune']:.2f}")
    yield "</svg>"


if __name__ == "__main__":
    print(*draw([json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]), sep="\n")
