"""`gemmtune show`: one result with its evidence and history."""

import re
from collections.abc import Sequence
from typing import Annotated

from typer import Argument

from gemmtune import evidence
from gemmtune.cli.options.common import JsonOption
from gemmtune.cli.options.filters import ShapeFilterOptions
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import note, print_json, say
from gemmtune.cli.tables import Row, print_facts, print_results, print_table, short_id, speedup_cell
from gemmtune.errors import GemmtuneError
from gemmtune.formats.readers import parse_sizes
from gemmtune.model import Choice, Rejection, StoredResult, Timing
from gemmtune.model.queries import find_by_shape
from gemmtune.model.store import Store
from gemmtune.units import figure, format_bytes

_ID = re.compile("[0-9a-f]+")
_REJECTIONS_PER_REASON = 3


@expand_groups
def show(
    which: Annotated[str, Argument(metavar="ID|SHAPE", help="An id from `gemmtune list`, or MxNxK.")],
    filter_options: ShapeFilterOptions,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Show one result with its evidence and history.

    Where several results have the shape, --dtype, --trans and --target choose among them. A grouped result
    has every N in its range of rows.
    """
    with store_options.open() as store:
        if _ID.fullmatch(which.lower()):
            ids = [which.lower()]
        else:
            matches = _having_shape(store, which, filter_options)
            if len(matches) > 1 and not as_json:
                print_results(matches, ids=[short_id(match) for match in matches])
                note("several results have this shape; give the id of one to see its evidence")
                return
            ids = [match.id for match in matches]
        for result in map(store.results.get, ids):
            history = store.results.history(result.target.id, result.problem)
            if as_json:
                print_json(result, history=[entry.brief() for entry in history])
            else:
                _print_evidence(result, history)


def _having_shape(store: Store, shape: str, filter_options: ShapeFilterOptions) -> Sequence[StoredResult]:
    try:
        sizes = parse_sizes(shape)
    except ValueError as error:
        raise GemmtuneError(
            f"{shape[:60]!r} is neither a result's id nor a shape such as 4096x128x4096"
        ) from error
    matches = find_by_shape(store.results, filter_options.where(store, m=sizes.m, n=sizes.n, k=sizes.k))
    for result in matches.withdrawn:
        note(f"the result {short_id(result)} has this shape, but was withdrawn")
    if not matches.current:
        raise GemmtuneError(f"no current result matches {shape}; `gemmtune tune {shape}` makes one")
    return matches.current


def _print_evidence(result: StoredResult, history: Sequence[StoredResult]) -> None:
    say(f"{result.problem} ({evidence.state(result)}{'' if result.verified else ', unchecked'})", "bold")
    baseline_us, whose = (
        evidence.baseline_us(result),
        "the default's" if result.has_lt_kernel else "PyTorch's",
    )
    against = f", against {whose} {figure(baseline_us)} us" if baseline_us else ""
    say(f"{figure(result.winner.time_us)} us{against}.")
    for line in filter(None, (evidence.verdict(result), result.reason, *result.notes)):
        say(line)
    for title, facts in evidence.fact_groups(result).items():
        _heading(title)
        print_facts(facts)
    _section("Finalists", [_finalist_row(result, timing) for timing in result.runners_up])
    if remark := evidence.finalists_remark(result):
        say(remark, "dim")
    _section("With less workspace", [_alternative_row(choice) for choice in result.alternatives])
    for reason, rejections in evidence.rejections_by_reason(result).items():
        _print_rejections(reason, rejections)
    _section("History", [_history_row(entry) for entry in history])


def _heading(title: str) -> None:
    say()
    say(title, "bold")


def _section(title: str, rows: Sequence[Row]) -> None:
    if rows:
        _heading(title)
        print_table(
            rows, right=("median us", "range us", "default us", "tuned us", "speed-up"), clip="kernel"
        )


def _print_rejections(reason: str, rejections: Sequence[Rejection]) -> None:
    _heading(f"Rejected: {reason}")
    for rejection in rejections[:_REJECTIONS_PER_REASON]:
        say(evidence.short_name(rejection.solution))
        if rejection.detail:
            say(f"  {rejection.detail}", "dim")
    if len(rejections) > _REJECTIONS_PER_REASON:
        say(f"and {len(rejections) - _REJECTIONS_PER_REASON:,} more, which --json lists")


def _finalist_row(result: StoredResult, timing: Timing) -> Row:
    samples_us = timing.samples_us or (timing.time_us,)
    return {
        "median us": figure(timing.time_us),
        "range us": f"{figure(min(samples_us))}-{figure(max(samples_us))}",
        "role": evidence.role(result, timing.solution),
        "kernel": evidence.kernel_name(timing.solution),
    }


def _alternative_row(choice: Choice) -> Row:
    return {
        "limit": format_bytes(choice.workspace_limit_bytes),
        "default us": figure(choice.default_time_us),
        "tuned us": figure(choice.time_us),
        "kernel": "default" if choice.is_default else evidence.kernel_name(choice.solution),
    }


def _history_row(entry: StoredResult) -> Row:
    return {
        "id": short_id(entry),
        "when": evidence.moment(entry.created_at),
        "state": evidence.state(entry),
        "tuned us": figure(entry.winner.time_us),
        "speed-up": speedup_cell(entry),
        "kernel": evidence.winner_name(entry),
    }
