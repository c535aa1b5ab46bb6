"""Tables that fit 80 columns in a terminal, and keep each row on one whole line in a pipe."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from more_itertools import map_reduce
from rich.cells import cell_len
from rich.table import Table

from gemmtune.cli.output import console, printable, say
from gemmtune.evidence import baseline_us, claimed_speedup, has_baseline, winner_name, without_baseline
from gemmtune.model import Result, StoredResult, Target
from gemmtune.model.mean_speedup import mean_speedup
from gemmtune.units import counted, figure, ratio, tflops

Row = Mapping[str, object]

_SHORT_ID_CHARS = 8
_GAP_COLUMNS = 2
_LABEL_COLUMNS = 15
_NARROWEST_CLIPPED_COLUMNS = 9
NO_FIGURE = "-"
_FIGURES = ("default us", "tuned us", "speed-up", "TFLOP/s")


def short_id(result: StoredResult) -> str:
    """Every command that takes an id also takes this."""
    return result.id[:_SHORT_ID_CHARS]


def speedup_cell(result: Result) -> str:
    speedup = claimed_speedup(result)
    return ratio(speedup) if speedup else NO_FIGURE


def print_table(
    rows: Iterable[Row], *, right: Collection[str] = (), clip: str | None = None, spare: str | None = None
) -> None:
    """Rows map headings to cells. In a narrow terminal, the column `clip` is shortened or left out.

    The column `spare` goes first, if that saves `clip`. A `clip` with only empty cells is always left out.
    """
    cells = [{heading: printable(cell) for heading, cell in row.items()} for row in rows]
    if not cells:
        return
    widths = {
        heading: max(cell_len(heading), *(cell_len(row[heading]) for row in cells)) for heading in cells[0]
    }
    if clip and clip in widths and not any(row[clip] for row in cells):
        del widths[clip]
    if clip and clip in widths:
        room = console().width - sum(
            width + _GAP_COLUMNS for heading, width in widths.items() if heading != clip
        )
        least = min(widths[clip], _NARROWEST_CLIPPED_COLUMNS)
        if spare and room < least <= room + widths[spare] + _GAP_COLUMNS:
            room += widths.pop(spare) + _GAP_COLUMNS
        if room >= least:
            widths[clip] = min(widths[clip], room)
        else:
            del widths[clip]
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading, width in widths.items():
        table.add_column(
            heading,
            justify="right" if heading in right else "left",
            no_wrap=heading in right or heading == clip,
            overflow="ellipsis" if heading == clip else "fold",
            max_width=width,
        )
    for row in cells:
        table.add_row(*(row[heading] for heading in widths))
    _print(table)


def print_facts(facts: Row) -> None:
    """Labels and their values, which wrap in a column of their own."""
    table = Table.grid(padding=(0, _GAP_COLUMNS))
    table.add_column(style="dim", min_width=_LABEL_COLUMNS, no_wrap=True)
    table.add_column(overflow="fold")
    for label, fact in facts.items():
        table.add_row(printable(label), printable(fact))
    _print(table)


def print_target(target: Target) -> None:
    say(f"{target.device_name} ({target.arch}, {target.compute_units} CUs)", "bold")
    say(f"{target.backend} {target.version}, target {target.id}", "dim")


def print_results(
    results: Sequence[Result],
    *,
    ids: Sequence[object] | None = None,
    remarks: Sequence[str] | None = None,
) -> None:
    """A table and a total for each target. `ids` and `remarks` (such as "cached") have one entry a result."""
    by_target = map_reduce(range(len(results)), lambda i: results[i].target)
    for number, (target, indices) in enumerate(by_target.items()):
        if number:
            say()
        print_target(target)
        rows = [
            {**({"id": ids[i]} if ids else {}), **_row(results[i], remarks[i] if remarks else "")}
            for i in indices
        ]
        # A narrow terminal gives up the speed first if the solutions say whose kernels won.
        spare = "TFLOP/s" if any(results[i].best for i in indices) else None
        print_table(rows, right=_FIGURES, clip="solution", spare=spare)
        for footnote in _footnotes([results[i] for i in indices]):
            say(footnote, "dim")
        if len(indices) > 1:
            say(_total([results[i] for i in indices]), "dim")


def _print(table: Table) -> None:
    out = console()
    with out.capture() as captured:
        out.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _row(result: Result, remark: str) -> dict[str, object]:
    marks = [mark for mark in (remark, "" if result.verified else "unchecked") if mark]
    winner, default_us = result.winner, baseline_us(result)
    figures = (
        figure(default_us) + ("" if result.has_lt_kernel else "*") if default_us else NO_FIGURE,
        figure(winner.time_us),
        speedup_cell(result),
        figure(tflops(result.problem.flops, winner.time_us)),
    )
    return {
        "problem": f"{result.problem} ({', '.join(marks)})" if marks else result.problem,
        **dict(zip(_FIGURES, figures, strict=True)),
        "solution": winner_name(result),
    }


def _footnotes(results: Sequence[Result]) -> Iterator[str]:
    without_kernel = [result for result in results if not result.has_lt_kernel]
    if any(map(has_baseline, without_kernel)):
        yield "* No library kernel: the time is that of PyTorch's call, and a speed-up is over it."
    if not all(map(claimed_speedup, without_kernel)):
        yield f"{NO_FIGURE} No library kernel, and PyTorch's call was not beaten or not raced."


def _total(results: Sequence[Result]) -> str:
    parts = [counted(len(results), "problem")]
    if with_kernel := [result for result in results if result.has_lt_kernel]:
        parts.append(_wins(with_kernel))
    if raced := [result for result in results if not result.has_lt_kernel and result.pytorch]:
        parts.append(f"{sum(result.beats_default for result in raced)} faster than PyTorch's call")
    if not any(map(has_baseline, results)):
        return f"{parts[0]}, none with a baseline"
    mean = mean_speedup(result.winner.speedup for result in results)
    return f"{', '.join(parts)}; geometric mean {ratio(mean)}{without_baseline(results)}"


def _wins(results: Sequence[Result]) -> str:
    wins = f"{sum(result.beats_default for result in results)} faster than the default"
    if others := Counter(result.best.solution.provider for result in results if result.best):
        wins += f" ({', '.join(f'{count:,} with {name}' for name, count in others.most_common())})"
    return wins
