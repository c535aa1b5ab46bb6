"""`gemmtune quarantine` and `gemmtune rollback`: taking a result out of service."""

from collections.abc import Sequence
from typing import Annotated

import typer

from gemmtune.cli.options.common import JsonOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import note, print_json, say
from gemmtune.cli.tables import print_table
from gemmtune.evidence import gain, winner_name
from gemmtune.model import StoredResult
from gemmtune.model.listing import MAX_PAGE
from gemmtune.units import ratio

_ReasonOption = Annotated[str, typer.Option(metavar="TEXT", help="Why. It is kept in the result's history.")]


@expand_groups
def quarantine(
    *,
    result_id: Annotated[
        str | None, typer.Argument(metavar="ID", help="A result's id. Without one, list what is withdrawn.")
    ] = None,
    reason: _ReasonOption = "",
    release: Annotated[bool, typer.Option("--release", help="Lift the quarantine instead.")] = False,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Stop serving a result, and keep tuning from choosing its solution for that problem again."""
    if result_id is None and (release or reason):
        raise typer.BadParameter("name a result; `gemmtune list` shows their ids", param_hint="ID")
    with store_options.open() as store:
        if result_id is None:
            _print_withdrawn(store.results.withdrawn(MAX_PAGE), as_json)
            return
        current = store.results.release(result_id) if release else store.results.quarantine(result_id, reason)
        changed = store.results.get(result_id)
    done = "Released" if release else "Quarantined"
    _print_outcome(f"{done} {changed.id} ({changed.problem}).", changed, current, as_json)


@expand_groups
def rollback(
    *,
    result_id: Annotated[
        str, typer.Argument(metavar="ID", help="The earlier result to go back to; `show` lists the history.")
    ],
    reason: _ReasonOption = "",
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Serve an earlier result again, setting aside the later ones."""
    with store_options.open() as store:
        chosen = store.results.get(result_id)
        current = store.results.rollback(chosen.id, reason)
    if chosen.current:
        outcome = f"Nothing changed: {chosen.id} is current. `gemmtune show {chosen.id}` lists earlier ones."
    else:
        outcome = f"Rolled {chosen.problem} back."
    _print_outcome(outcome, current or chosen, current, as_json)


def _print_outcome(outcome: str, changed: StoredResult, current: StoredResult | None, as_json: bool) -> None:
    if as_json:
        print_json({"id": changed.id, "standing": changed.standing, "current": current})
        return
    say(outcome)
    if current is None:
        untuned = "the default" if changed.has_lt_kernel else "an untuned kernel, or PyTorch's own call,"
        say(f"The problem has no result now, so clients run {untuned} until it is tuned again.")
    elif not current.has_lt_kernel:
        say(f"Its current result is {current.id} ({gain(current)}).")
    else:
        solution = (
            f"{winner_name(current)}, {ratio(current.winner.speedup)}"
            if current.beats_default
            else "the default"
        )
        say(f"Its current result is {current.id} ({solution}).")


def _print_withdrawn(results: Sequence[StoredResult], as_json: bool) -> None:
    if as_json:
        for result in results:
            print_json(result)
    elif not results:
        note("No result is quarantined or rolled back.")
    else:
        rows = (
            {"id": each.id, "problem": each.problem, "standing": each.standing, "reason": each.reason}
            for each in results
        )
        print_table(rows, clip="reason")
