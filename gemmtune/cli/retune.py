"""`gemmtune retune`: carry another target's problems over to this one."""

from collections.abc import Iterable
from typing import Annotated

from typer import Option

from gemmtune.cli.options.common import JsonOption, LabelFilterOption
from gemmtune.cli.options.devices import DeviceOptions
from gemmtune.cli.options.effort import EffortOptions, TotalBudgetOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import note, print_json, say
from gemmtune.cli.run_display import run_with_progress
from gemmtune.cli.tables import print_table
from gemmtune.evidence import WHAT_COVERAGE_LEAVES_OUT, coverage, provider_change
from gemmtune.units import figure, ratio
from gemmtune.worker.retuning import Comparison, Retune, RetuneReport

_FromOption = Annotated[
    str | None,
    Option(
        "--from",
        "--target",
        envvar="GEMMTUNE_FROM",
        metavar="ID",
        help="The old target: its id or part of its device name. Needed if there are several.",
    ),
]


@expand_groups
def retune(
    *,
    old_target: _FromOption = None,
    label: LabelFilterOption = None,
    device_options: DeviceOptions,
    total_budget_s: TotalBudgetOption = None,
    effort_options: EffortOptions,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Tune another target's problems here, as after a library upgrade.

    The most used go first, and the report says which got faster or slower. The old results stay.
    `gemmtune jobs retune` leaves the same work to the new target's workers.
    With no other target, or with --from naming this one, it tunes again the results here that are older
    than a provider or its version.
    """
    effort = effort_options.effort(total_budget_s)
    with store_options.open() as store, device_options.open_tuners() as tuners:
        work = Retune(store, tuners, effort, old_target, label)
        note(f"Carrying over from {work.old_target}  [{work.old_target.id}]")
        run_with_progress(
            work.run,
            as_json=as_json,
            print_line=lambda solved: _print_line(work.compare(solved)),
            print_summary=lambda: _print_reports(work.reports()),
        )


def _print_line(comparison: Comparison) -> None:
    """Like `time_us`, the two released fields describe the Lt winners."""
    print_json(
        comparison.new,
        old_time_us=comparison.old.time_us,
        change=comparison.lt_change,
        old_winner_time_us=comparison.old.winner.time_us,
        winner_change=comparison.change,
    )


def _print_reports(reports: Iterable[RetuneReport]) -> None:
    for report in reports:
        rows = (
            {
                "problem": each.new.problem,
                "calls": f"{each.old.calls:,}",
                "old us": figure(each.old.winner.time_us),
                "new us": figure(each.new.winner.time_us),
                "old/new": ratio(each.old.winner.time_us / each.new.winner.time_us),
                "change": each.change,
                "provider": provider_change(
                    each.old.winner.solution.provider, each.new.winner.solution.provider
                ),
            }
            for each in report.comparisons
        )
        counts = report.counts
        say(f"{report.target}  [{report.target.id}]", "bold")
        print_table(rows, right=("calls", "old us", "new us", "old/new"), clip="provider")
        say(
            f"{counts['faster']:,} faster, {counts['slower']:,} slower, {counts['same']:,} the same; "
            f"weighted by time, {ratio(report.speedup)} as fast as before."
        )
        say(f"That covers {coverage(report.coverage)} on the old target.")
        say(WHAT_COVERAGE_LEAVES_OUT, "dim")
