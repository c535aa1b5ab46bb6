"""A plan in the terminal. The answer comes last, where it stays in view."""

from collections.abc import Iterator

from gemmtune.cli import plan_wording
from gemmtune.cli.output import say, say_wrapped
from gemmtune.cli.plan_commands import Commands
from gemmtune.cli.tables import NO_FIGURE, Row, print_table, print_target
from gemmtune.planning.plan import Coverage, Layer, NearMiss, Plan, Uncovered
from gemmtune.units import ratio, share

_STATES = {"cached": "cached", "again": "tune again", "new": "to tune", "untunable": "cannot"}
_FIGURES = ("FLOPs", "bytes", "so far", "roofline")


def print_plan(plan: Plan, commands: Commands, limit: int | None) -> None:
    if plan.target:
        print_target(plan.target)
    else:
        say("For any GPU, with nothing cached", "bold")
    say()
    _print_layers(plan, limit)
    _print_paragraph(plan_wording.work_lines(plan))
    if (plan.measured and plan.coverage.missed) or _near_misses(plan.coverage):
        _print_coverage("The cache serves", plan.coverage, limit)
    if plan.traffic:
        _print_coverage("Of the traffic, this tuning would serve", plan.traffic, limit)
    _print_paragraph(plan_wording.gain_lines(plan))
    say()
    say_wrapped(f"Worth tuning? {plan_wording.verdict(plan)}", "bold")
    say_wrapped(plan_wording.experience(plan))
    for advice, command in plan_wording.next_steps(plan, commands):
        say_wrapped(advice)
        if command:
            say(f"  {command}")


def _print_paragraph(lines: Iterator[str]) -> None:
    for number, line in enumerate(lines):
        if not number:
            say()
        say_wrapped(line)


def _print_layers(plan: Plan, limit: int | None) -> None:
    total = plan.coverage.total
    shown, rest = plan.layers[:limit], plan.layers[limit:] if limit else ()
    rows = [_layer_row(layer, total.flops, total.bytes) for layer in shown]
    blank = [heading for heading in ("layer", "so far", "roofline") if not any(row[heading] for row in rows)]
    cells = [{heading: cell for heading, cell in row.items() if heading not in blank} for row in rows]
    print_table(cells, right=_FIGURES)
    if rest:
        rest_flops = share(sum(layer.flops or 0 for layer in rest), total.flops)
        say(f"... and {len(rest):,} more, with {rest_flops} of the FLOPs; --limit 0 shows all.", "dim")
    if any(layer.bytes is None for layer in plan.layers):
        say("The shares of bytes leave out the layers marked -.", "dim")


def _layer_row(layer: Layer, all_flops: int, all_bytes: int) -> Row:
    measured = layer.measured
    # A gain is of the whole row or not shown, since one token count says nothing of the others.
    whole = measured if measured and measured.work.flops == layer.flops else None
    return {
        "layer": layer.name,
        "problem": layer.shape,
        "FLOPs": NO_FIGURE if layer.flops is None else _short_share(layer.flops, all_flops),
        "bytes": NO_FIGURE if layer.bytes is None else _short_share(layer.bytes, all_bytes),
        "state": _state(layer),
        "so far": ratio(whole.speedup) if whole and whole.speedup else "",
        "roofline": f"{whole.roofline_share:.0%}" if whole and whole.roofline_share else "",
    }


def _short_share(part: int, whole: int) -> str:
    return share(part, whole).replace("under ", "<").replace("over ", ">")


def _state(layer: Layer) -> str:
    if len(layer.states) == 1:
        return _STATES[next(iter(layer.states))]
    return f"{layer.states.get('cached', 0):,}/{sum(layer.states.values()):,} cached"


def _print_coverage(subject: str, coverage: Coverage, limit: int | None) -> None:
    say()
    for line in plan_wording.coverage_lines(subject, coverage):
        say_wrapped(line)
    if not (near := _near_misses(coverage)):
        return
    say_wrapped(plan_wording.near_miss_line([miss for _, miss in near]))
    rows = [
        {
            "problem": missed.problem,
            "FLOPs": _short_share(missed.flops, coverage.total.flops),
            "nearest result has": _differences(miss),
        }
        for missed, miss in near[:limit]
    ]
    say()
    print_table(rows, right=_FIGURES)
    if len(near) > len(rows):
        say(f"... and {len(near) - len(rows):,} more; --limit 0 shows all.", "dim")


def _near_misses(coverage: Coverage) -> list[tuple[Uncovered, NearMiss]]:
    return [(each, each.near_miss) for each in coverage.missed if each.near_miss]


def _differences(miss: NearMiss) -> str:
    return ", ".join(f"{each.aspect} {each.found}" for each in miss.differences)
