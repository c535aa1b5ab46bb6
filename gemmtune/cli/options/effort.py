"""How hard to tune."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated

from typer import BadParameter, Option

from gemmtune.cli.options.common import WorkspaceOption
from gemmtune.errors import Refused
from gemmtune.model import Settings, explain
from gemmtune.model.providers import check_provider_names
from gemmtune.model.schedule import Effort
from gemmtune.model.solution import PROVIDER_NAMES


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = 0
    if not 0 < seconds < 1e9:
        raise BadParameter(f"{text[:40]!r} is not a number of seconds above 0")
    return seconds


def _providers(text: str) -> str:
    try:
        check_provider_names(Settings.model_validate({"providers": text}))
    except ValueError as error:
        raise BadParameter(explain(error)) from error
    except Refused as error:
        raise BadParameter(str(error)) from error
    return text


TotalBudgetOption = Annotated[
    float | None,
    Option(
        "--total-budget",
        envvar="GEMMTUNE_TOTAL_BUDGET",
        parser=_seconds,
        metavar="SECONDS",
        help="The time for the whole run. The least important problems are left for the next run.",
    ),
]


@dataclass(frozen=True)
class SearchOptions:
    """The limits of one problem's search. Every command that tunes takes these, `serve` included."""

    budget_s: Annotated[
        float | None,
        Option(
            "--budget",
            envvar="GEMMTUNE_BUDGET",
            parser=_seconds,
            metavar="SECONDS",
            help="The time for each problem. Default: 2.",
        ),
    ] = None
    workspace_bytes: WorkspaceOption = None
    providers: Annotated[
        str | None,
        Option(
            "--providers",
            envvar="GEMMTUNE_PROVIDERS",
            parser=_providers,
            metavar="LIST",
            help=f"Whose kernels race: {', '.join(PROVIDER_NAMES)}. lt always does. Default: all available.",
        ),
    ] = None

    @property
    def settings(self) -> Settings:
        return Settings.model_validate({**asdict(self), "budget_s": self.budget_s or Settings().budget_s})


@dataclass(frozen=True)
class EffortOptions:
    """For `tune`, `retune` and `jobs submit`."""

    search: SearchOptions
    exhaustive: Annotated[
        bool,
        Option("--exhaustive", envvar="GEMMTUNE_EXHAUSTIVE", help="Time every candidate, with no budget."),
    ] = False
    force: Annotated[
        bool, Option("--force", envvar="GEMMTUNE_FORCE", help="Tune again what is already cached.")
    ] = False
    no_verify: Annotated[
        bool,
        Option(
            "--no-verify",
            envvar="GEMMTUNE_NO_VERIFY",
            help="Do not check the winner's numbers. The result is marked, and served only on request.",
        ),
    ] = False

    def effort(self, total_budget_s: float | None = None) -> Effort:
        search = replace(self.search, budget_s=None) if self.exhaustive else self.search
        settings = search.settings.model_copy(
            update={"exhaustive": self.exhaustive, "verify": not self.no_verify}
        )
        # With --total-budget 1, no search can last 2 s. Asking for 1 s lets the next such run find it cached.
        if total_budget_s and total_budget_s < settings.budget_s and not self.exhaustive:
            settings = settings.model_copy(update={"budget_s": total_budget_s})
        quick_sweeps = self.search.budget_s is None
        return Effort(settings, force=self.force, quick_sweeps=quick_sweeps, total_budget_s=total_budget_s)
