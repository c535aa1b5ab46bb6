"""`gemmtune compare`: two GPUs or library builds side by side."""

from typing import Annotated

from typer import Argument, Option

from gemmtune.cli.options.common import JsonOption, LabelFilterOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import note, print_json, say
from gemmtune.cli.tables import print_table
from gemmtune.evidence import WHAT_COVERAGE_LEAVES_OUT, coverage, provider_change
from gemmtune.model.comparison import TargetComparison
from gemmtune.model.listing import MAX_PAGE
from gemmtune.units import counted, figure, ratio

_TargetArgument = Annotated[
    str, Argument(help="A target's id, the start of one, or part of its device name.")
]


@expand_groups
def compare(
    *,
    first: _TargetArgument,
    second: _TargetArgument,
    label: LabelFilterOption = None,
    limit: Annotated[int, Option(min=1, max=MAX_PAGE, metavar="COUNT", help="The most rows to show.")] = 50,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Set the stored results of two targets side by side.

    The problems whose calls differ most in total time come first. Nothing is measured.
    """
    with store_options.open() as store:
        comparison = store.comparisons.compare(first, second, label=label, limit=limit)
    if as_json:
        print_json(comparison)
    else:
        _print_comparison(comparison)


def _print_comparison(comparison: TargetComparison) -> None:
    for letter, target in (("A", comparison.first), ("B", comparison.second)):
        say(f"{letter}: {target}  [{target.id}]", "bold")
    rows = (
        {
            "problem": each.problem,
            "calls": f"{each.calls:,}",
            "A us": figure(each.first.time_us),
            "B us": figure(each.second.time_us),
            "A/B": ratio(each.first.time_us / each.second.time_us),
            "B is": each.change,
            "provider": provider_change(each.first.provider, each.second.provider),
        }
        for each in comparison.problems
    )
    print_table(rows, right=("calls", "A us", "B us", "A/B"), clip="provider")
    if comparison.speedup:
        say(
            f"Of {counted(comparison.shared, 'problem')} on both, B is faster in {comparison.faster:,}, "
            f"slower in {comparison.slower:,} and the same in {comparison.same:,}."
        )
        say(f"Weighted by time, B is {ratio(comparison.speedup)} as fast as A{_with_defaults(comparison)}.")
        say(f"That covers {coverage(comparison.first_coverage)} on A, and {comparison.second_coverage} on B.")
        say(WHAT_COVERAGE_LEAVES_OUT, "dim")
    else:
        say("No problem has a checked result on both. `gemmtune retune` carries problems over.")
    if comparison.only_first or comparison.only_second:
        say(f"Tuned only on A: {comparison.only_first:,}. Only on B: {comparison.only_second:,}.")
    if len(comparison.problems) < comparison.shared:
        note(f"The {len(comparison.problems):,} largest differences are shown; --limit sets how many.")


def _with_defaults(comparison: TargetComparison) -> str:
    if comparison.default_speedup is None:
        return ""
    left_out = comparison.without_lt_kernel
    without = f", leaving out {left_out:,} with no library kernel" if left_out else ""
    return f"; with the defaults, {ratio(comparison.default_speedup)}{without}"
