"""`gemmtune retune`: carry another target's problems over to this one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gemmtune.cli.budget_options import (
    BudgetOption,
    ExhaustiveOption,
    ForceOption,
    NoVerifyOption,
    TotalBudgetOption,
)
from gemmtune.cli.options import (
    DbOption,
    DeviceOption,
    JsonOption,
    ServerOption,
    TokenOption,
    WorkspaceOption,
)
from gemmtune.cli.output import note, print_json, say
from gemmtune.cli.run_display import RayOption, effort_from, follow, open_tuners
from gemmtune.cli.store import choose_target, open_store
from gemmtune.cli.tables import print_table
from gemmtune.errors import GemmtuneError
from gemmtune.units import figure, ratio

if TYPE_CHECKING:
    from gemmtune.model import StoredResult, Target, TargetSummary
    from gemmtune.worker.outcome import Solved

FromOption = Annotated[
    str | None,
    Option(
        "--from",
        "--target",
        envvar="GEMMTUNE_FROM",
        metavar="ID",
        help="The old target: its id or part of its device name. Needed if there are several.",
    ),
]


def retune(
    source: FromOption = None,
    device: DeviceOption = "auto",
    ray: RayOption = None,
    budget: BudgetOption = None,
    total_budget: TotalBudgetOption = None,
    exhaustive: ExhaustiveOption = False,
    workspace: WorkspaceOption = None,
    force: ForceOption = False,
    no_verify: NoVerifyOption = False,
    db: DbOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Tune another target's problems here, as after a library upgrade.

    The most used go first, and the report says which got faster or slower. The old results stay.
    """
    from gemmtune.model import Demand
    from gemmtune.worker.run import Run

    effort = effort_from(budget, total_budget, exhaustive, workspace, no_verify, force)
    with open_store(db, server, token) as store, open_tuners(device, ray) as tuners:
        old_target = _old_target(store.targets.summaries(), [tuner.target for tuner in tuners], source)
        note(f"Carrying over from {old_target}  [{old_target.id}]")
        old = {each.problem.key: each for each in store.results.current(old_target.id, allow_unverified=True)}
        demands = [Demand(problem=each.problem, calls=each.calls) for each in old.values()]
        follow(
            Run(store, tuners, demands, effort),
            each=partial(_print_change, old) if as_json else None,
            summary=None if as_json else partial(_print_changes, old),
        )


def _old_target(stored: Sequence["TargetSummary"], here: Sequence["Target"], wanted: str | None) -> "Target":
    others = [summary.target for summary in stored if summary.results and summary.target not in here]
    if not others:
        raise GemmtuneError("no other target has results here, so there is nothing to carry over")
    # After an upgrade, the old target is the one with the same kind of device.
    names = {target.device_name for target in here}
    alike = [target for target in others if target.device_name in names and not wanted]
    try:
        return choose_target(alike or others, wanted)
    except GemmtuneError as error:
        raise GemmtuneError(f"--from: {error}") from error


def _print_change(old: Mapping[str, "StoredResult"], solved: "Solved") -> None:
    from gemmtune.worker.outcome import change

    before, after = old[solved.demand.problem.key], solved.result
    print_json({**dict(after), "old_time_us": before.time_us, "change": change(before, after)})


def _print_changes(old: Mapping[str, "StoredResult"], solved: Sequence["Solved"]) -> None:
    from gemmtune.worker.outcome import change

    for target in dict.fromkeys(entry.result.target for entry in solved):
        pairs = [
            (old[each.demand.problem.key], each.result) for each in solved if each.result.target == target
        ]
        rows = [
            {
                "problem": after.problem,
                "calls": f"{before.calls:,}",
                "old us": figure(before.time_us),
                "new us": figure(after.time_us),
                "old/new": ratio(before.time_us / after.time_us),
                "change": change(before, after),
            }
            for before, after in pairs
        ]
        counts = Counter(row["change"] for row in rows)
        old_us = sum(max(before.calls, 1) * before.time_us for before, _ in pairs)
        new_us = sum(max(before.calls, 1) * after.time_us for before, after in pairs)
        say(f"{target}  [{target.id}]", "bold")
        print_table(rows, right=("calls", "old us", "new us", "old/new"))
        say(
            f"{counts['faster']:,} faster, {counts['slower']:,} slower, {counts['same']:,} the same; "
            f"weighted by time, {ratio(old_us / new_us)} as fast as before."
        )
