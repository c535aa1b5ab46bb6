"""The options that say how hard to tune, shared by `tune`, `retune` and `jobs submit`."""

from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

if TYPE_CHECKING:
    from gemmtune.model import Settings


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = 0
    if not 0 < seconds < 1e9:
        raise BadParameter(f"{text[:40]!r} is not a number of seconds above 0")
    return seconds


BudgetOption = Annotated[
    float | None,
    Option(
        "--budget",
        envvar="GEMMTUNE_BUDGET",
        parser=_seconds,
        metavar="SECONDS",
        help="The time for each problem. Default: 2.",
    ),
]
TotalBudgetOption = Annotated[
    float | None,
    Option(
        "--total-budget",
        envvar="GEMMTUNE_TOTAL_BUDGET",
        parser=_seconds,
        metavar="SECONDS",
        help="The time for the whole run. The least important problems are left for the next.",
    ),
]
ExhaustiveOption = Annotated[
    bool, Option("--exhaustive", envvar="GEMMTUNE_EXHAUSTIVE", help="Time every candidate, with no budget.")
]
ForceOption = Annotated[
    bool, Option("--force", envvar="GEMMTUNE_FORCE", help="Tune again what is already cached.")
]
NoVerifyOption = Annotated[
    bool,
    Option(
        "--no-verify",
        envvar="GEMMTUNE_NO_VERIFY",
        help="Do not check the winner's numbers. The result is marked, and served only on request.",
    ),
]


def settings_from(
    budget_s: float | None, exhaustive: bool, workspace: int | None, no_verify: bool
) -> "Settings":
    from gemmtune.model import Settings

    budget = {} if budget_s is None or exhaustive else {"budget_s": budget_s}
    return Settings(**budget, exhaustive=exhaustive, workspace_bytes=workspace, verify=not no_verify)
