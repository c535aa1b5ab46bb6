"""`gemmtune show`: one result with its evidence and history."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gemmtune import evidence
from gemmtune.cli.options import DbOption, JsonOption, ServerOption, TargetOption, TokenOption
from gemmtune.cli.output import note, print_json, say
from gemmtune.cli.store import choose_target, find_results, open_store
from gemmtune.cli.tables import SHORT_ID_CHARS, Row, print_facts, print_results, print_table
from gemmtune.errors import GemmtuneError
from gemmtune.units import figure, format_bytes, ratio

if TYPE_CHECKING:
    from gemmtune.model import Choice, Rejection, StoredResult, Timing
    from gemmtune.model.store import Store

_ID = re.compile("[0-9a-f]+")
_MOST_MATCHES = 50
_REJECTIONS_A_REASON = 3


def show(
    which: Annotated[str, Argument(metavar="ID|SHAPE", help="An id from `gemmtune list`, or MxNxK.")],
    dtype: Annotated[str | None, Option("--dtype", metavar="TYPE", help="The shape's input type.")] = None,
    trans: Annotated[str | None, Option(metavar="NN|NT|TN|TT", help="The shape's transposes.")] = None,
    target: TargetOption = None,
    db: DbOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show one result with its evidence and history."""
    with open_store(db, server, token) as store:
        if _ID.fullmatch(which.lower()):
            ids = [which.lower()]
        else:
            target_id = choose_target(store.targets.all(), target).id if target else None
            filters = {"target": target_id, "dtype": dtype, "trans": trans and trans.upper()}
            matches = _having_shape(store, which, filters)
            ids = [match.id for match in matches]
            if len(matches) > 1 and not as_json:
                print_results(matches, ids=[each[:SHORT_ID_CHARS] for each in ids])
                note("several results have this shape; give the id of one to see its evidence")
                return
        for result in map(store.results.get, ids):
            history = store.results.history(result.target.id, result.problem)
            if as_json:
                print_json(
                    {**result.model_dump(mode="json"), "history": [entry.brief() for entry in history]}
                )
            else:
                _print_evidence(result, history)


def _having_shape(store: "Store", shape: str, filters: dict[str, str | None]) -> list["StoredResult"]:
    from gemmtune.formats.readers import ReadOptions, parse_shape
    from gemmtune.model import ResultFilter
    from gemmtune.model.listing import MAX_PAGE

    try:
        problem = parse_shape(shape, ReadOptions())
    except ValueError as error:
        raise GemmtuneError(
            f"{shape[:60]!r} is neither a result's id nor a shape such as 4096x128x4096"
        ) from error
    sizes = {"m": problem.m, "n": problem.n, "k": problem.k}
    where = ResultFilter.model_validate({**filters, **sizes})
    if matches := list(islice(find_results(store, where), _MOST_MATCHES)):
        return matches
    for result in store.results.withdrawn(MAX_PAGE):
        if (result.problem.m, result.problem.n, result.problem.k) == tuple(sizes.values()):
            note(f"the result {result.id[:SHORT_ID_CHARS]} has this shape, but was withdrawn")
    raise GemmtuneError(f"no current result matches {shape}; `gemmtune tune {shape}` makes one")


def _print_evidence(result: "StoredResult", history: Sequence["StoredResult"]) -> None:
    say(f"{result.problem} ({evidence.state(result)}{'' if result.verified else ', unchecked'})", "bold")
    say(f"{figure(result.time_us)} us, against the default's {figure(result.default_time_us)} us.")
    for line in filter(None, (evidence.verdict(result), result.reason, *result.notes)):
        say(line)
    for title, facts in evidence.fact_groups(result).items():
        _heading(title)
        print_facts(facts)
    _section("Finalists", [_finalist_row(result, timing) for timing in result.runners_up])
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


def _print_rejections(reason: str, rejections: Sequence["Rejection"]) -> None:
    _heading(f"Rejected: {reason}")
    for rejection in rejections[:_REJECTIONS_A_REASON]:
        say(rejection.solution)
        if rejection.detail:
            say(f"  {rejection.detail}", "dim")
    if len(rejections) > _REJECTIONS_A_REASON:
        say(f"and {len(rejections) - _REJECTIONS_A_REASON:,} more, which --json lists")


def _finalist_row(result: "StoredResult", timing: "Timing") -> Row:
    samples_us = timing.samples_us or (timing.time_us,)
    return {
        "median us": figure(timing.time_us),
        "range us": f"{figure(min(samples_us))}-{figure(max(samples_us))}",
        "role": evidence.role(result, timing.solution),
        "kernel": evidence.kernel_name(timing.solution),
    }


def _alternative_row(choice: "Choice") -> Row:
    return {
        "limit": format_bytes(choice.workspace_limit_bytes),
        "default us": figure(choice.default_time_us),
        "tuned us": figure(choice.time_us),
        "kernel": "default" if choice.is_default else evidence.kernel_name(choice.solution),
    }


def _history_row(entry: "StoredResult") -> Row:
    return {
        "id": entry.id[:SHORT_ID_CHARS],
        "when": evidence.moment(entry.created_at),
        "state": evidence.state(entry),
        "tuned us": figure(entry.time_us),
        "speed-up": ratio(entry.speedup),
        "kernel": "default" if entry.is_default else entry.solution,
    }
