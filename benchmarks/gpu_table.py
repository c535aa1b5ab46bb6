"""Printing the rows of `benchmarks.gpu`. A pick's figure is its speed-up over PyTorch."""

from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean, median
from typing import Any

Row = dict[str, Any]

_PICKS = {
    "nvmath": "nvmath",
    "inductor": "Inductor",
    "lt": "lt only",
    "best": "exhaustive lt",
    "gemmtune": "gemmtune",
}
_COLUMNS = {
    "problem": "Problem",
    "pytorch_us": "PyTorch µs",
    **_PICKS,
    "provider": "provider",
    "over_peers": "over best peer",
    "back_to_back": "back to back",
    "roofline": "roofline",
    "tuning_s": "tuning s",
    "candidates": "candidates",
    "faults": "faults",
}


def print_header(group: str) -> None:
    print(f"\n{group}\n\n| {' | '.join(_COLUMNS.values())} |\n{'|---' * len(_COLUMNS)}|", flush=True)


def print_row(row: Row) -> None:
    print(f"| {' | '.join(_cell(row.get(column, '')) for column in _COLUMNS)} |", flush=True)


def print_summary(rows: Sequence[Row]) -> None:
    timed = [row for row in rows if "gemmtune" in row]
    print(f"\n{len(timed)} of {len(rows)} timed, {sum(bool(row['faults']) for row in rows)} with faults")
    if not timed:
        return
    for pick, label in _PICKS.items():
        _print_mean(f"{label} over PyTorch", {row["problem"]: row[pick] for row in timed if pick in row})
    peers = "PyTorch, Inductor and lt" if any("inductor" in row for row in timed) else "PyTorch and lt"
    _print_mean(f"gemmtune over the best of {peers}", {row["problem"]: row["over_peers"] for row in timed})
    shares = {row["problem"]: row["lt"] / row["best"] for row in timed if "best" in row and "lt" in row}
    _print_mean("lt's share of its exhaustive best", shares)
    print(f"won by: {dict(Counter(row['provider'] for row in timed))}")
    seconds = [row["tuning_s"] for row in timed]
    print(f"tuning time: median {median(seconds):.2f} s, longest {max(seconds):.2f} s")
    if drifts := [abs(row["reported"] / row["retimed"] - 1) for row in timed if "retimed" in row]:
        print(f"reported against re-timed: median {median(drifts):.2%}")
    distance = max(row["distance_from_pytorch"] for row in timed)
    print(f"largest distance from PyTorch's output: {distance:.1e}", flush=True)


def _cell(value: object) -> str:
    if isinstance(value, list):
        return "; ".join(value)
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _print_mean(label: str, ratios: dict[str, float]) -> None:
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        mean = geometric_mean(ratios.values())
        print(f"{label}: geometric mean {mean:.3f} of {len(ratios)}, worst {ratios[worst]:.3f} ({worst})")
