"""`gemmtune verify`: whether stored results fit the library on this machine."""

from collections import Counter, defaultdict
from contextlib import closing

import typer

from gemmtune.cli.options import DbOption, DeviceOption, JsonOption, ServerOption, TargetOption, TokenOption
from gemmtune.cli.output import note, print_json
from gemmtune.cli.store import choose_target, open_store
from gemmtune.cli.tables import print_table
from gemmtune.errors import GemmtuneError


def verify(
    device: DeviceOption = "auto",
    target: TargetOption = None,
    db: DbOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that stored results fit this machine's library. Nothing is launched.

    A result is valid, stale (tuned on another target) or invalid (its target matches, but the library does
    not confirm it). Exits with 1 if one is invalid, or stale with no valid result for the same problem.
    Checks all targets unless --target is given.
    """
    from gemmtune.tuner.confirmation import examine
    from gemmtune.tuner.devices import find_devices, open_library

    counts: Counter[str] = Counter()
    keys: defaultdict[str, set[str]] = defaultdict(set)
    rows = []
    with open_store(db, server, token) as store, closing(open_library(find_devices(device)[0])) as library:
        library.runtime.make_current()
        known = store.targets.all()
        for each in [choose_target(known, target)] if target else known:
            for stored in store.results.current(each.id, allow_unverified=True):
                status, reason, detail = examine(library, stored)
                counts[status] += 1
                keys[status].add(stored.problem.key)
                if as_json:
                    found = {"problem": stored.problem, "target": stored.target, "solution": stored.solution}
                    print_json(
                        {"status": status, "reason": reason, "detail": detail, "id": stored.id, **found}
                    )
                else:
                    rows.append(
                        {"status": status, "problem": str(stored.problem), "id": stored.id[:8], "why": detail}
                    )
        here = library.target
    if not counts:
        raise GemmtuneError("there are no results to verify; start with `gemmtune tune 1024x128x1024`")
    if rows:
        print_table(rows)
    note(f"{', '.join(f'{count:,} {status}' for status, count in counts.items())} on {here} ({here.id})")
    left_behind = keys["stale"] - keys["valid"]
    if left_behind:
        note(f"`gemmtune retune` tunes another target's problems here; --target {here.id} leaves them out.")
    elif counts["stale"]:
        note("Each stale result's problem has a valid one here; the stale ones serve other machines.")
    if counts["invalid"]:
        note("`gemmtune tune --force` replaces an invalid result.")
    if left_behind or counts["invalid"]:
        raise typer.Exit(1)
