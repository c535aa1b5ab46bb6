"""Draws the README's chart from the rows that `benchmarks.gpu --json` wrote.

python -m benchmarks.chart ROWS.jsonl > docs/speedup.svg
"""

import json
import sys
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

_SERIES = {"nvmath": ("nvmath-python autotune", "#9aa5b1"), "gemmtune": ("gemmtune", "#1668c7")}
_LEFT_PX, _PLOT_PX, _TOP_PX, _ROW_PX, _BAR_PX = 190, 520, 62, 26, 9


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{fill}"/>'


def draw(rows: Sequence[dict[str, Any]]) -> Iterator[str]:
    tenths = [int(10 * row[name]) for row in rows for name in (*_SERIES, "best")]
    low, high = min(*tenths, 10), max(tenths) + 1
    width, bottom = _LEFT_PX + _PLOT_PX + 30, _TOP_PX + _ROW_PX * len(rows)

    def x(speedup: float) -> float:
        return _LEFT_PX + _PLOT_PX * (10 * speedup - low) / (high - low)

    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 28}"'
    yield ' font-family="sans-serif" font-size="12" fill="#1f2933">'
    yield _box(0, 0, width, bottom + 28, "white")
    yield _text(12, 22, f"Speed-up over PyTorch, {rows[0]['result']['target']['device_name']}")
    for place, (label, colour) in enumerate([*_SERIES.values(), ("exhaustive best", "#1f2933")]):
        yield _box(_LEFT_PX + 190 * place, 37, 10 if place < len(_SERIES) else 2, 10, colour)
        yield _text(_LEFT_PX + 190 * place + 15, 46, label)
    for tenth in range(low, high + 1):
        yield _box(x(tenth / 10), _TOP_PX - 4, 1, bottom - _TOP_PX + 4, "#dde2e7")
        yield _text(x(tenth / 10), bottom + 16, f"{tenth / 10:.1f}x", "middle")
    for place, row in enumerate(sorted(rows, key=lambda row: -row["gemmtune"])):
        y = _TOP_PX + _ROW_PX * place
        yield _text(_LEFT_PX - 12, y + 13, row["problem"].replace("_", " ", 2).replace("_", "x"), "end")
        for bar, (name, (_, colour)) in enumerate(_SERIES.items()):
            yield _box(min(x(1), x(row[name])), y + _BAR_PX * bar, abs(x(row[name]) - x(1)), _BAR_PX, colour)
        yield _box(x(row["best"]) - 1, y + _BAR_PX - 2, 2, _BAR_PX + 4, "#1f2933")
    yield "</svg>"


if __name__ == "__main__":
    print(*draw([json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]), sep="\n")
