"""`gemmtune prune`: remove a target, a label or old history."""

import sys
from typing import Annotated

from typer import BadParameter, Option, confirm

from gemmtune.cli.options.common import JsonOption, duration_s
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import note, print_json, say
from gemmtune.cli.tables import print_target
from gemmtune.errors import GemmtuneError
from gemmtune.model.pruning import Pruned, PruneRequest


# No variable stands in for these options: one that is set for another command must not remove anything.
@expand_groups
def prune(
    *,
    target: Annotated[
        str | None,
        Option(metavar="ID", help="Remove this target. With --label or --history, work only on this one."),
    ] = None,
    label: Annotated[
        str | None, Option(metavar="NAME", help="Remove this label, and the results that no other wants.")
    ] = None,
    history_s: Annotated[
        float | None,
        Option(
            "--history",
            parser=duration_s,
            metavar="AGE",
            help="Remove results replaced this long ago: 90d.",
        ),
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would go.")] = False,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Remove a target, a label or old history, after showing what would go.

    Quarantined results always stay. With --server it needs an admin's token.
    """
    if target is None and label is None and history_s is None:
        raise BadParameter("say what to remove, with --target, --label or --history")
    days = None if history_s is None else history_s / 86_400
    request = PruneRequest(target=target, label=label, history_days=days)
    with store_options.open() as store:
        pruned = store.pruning.prune(request)
        if not as_json:
            _print_preview(pruned)
        try:
            if pruned.removes_anything and not dry_run:
                _require_consent(yes)
                pruned = store.pruning.prune(request.model_copy(update={"confirmation": pruned.confirmation}))
        finally:
            if as_json:
                print_json(pruned)
    if pruned.done:
        note("Removed.")


def _print_preview(pruned: Pruned) -> None:
    for each in pruned.targets:
        print_target(each.target)
        say(f"  To remove: {', '.join(each.losses()) or 'nothing'}.")
        for remark in each.remarks():
            say(f"  {remark}")
    if not pruned.targets:
        say("There is nothing to remove.")


def _require_consent(given: bool) -> None:
    if given:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise GemmtuneError("nothing was removed: there is no terminal to ask on, so confirm with --yes")
    if not confirm("Remove this for good?", err=True):
        raise GemmtuneError("nothing was removed")
