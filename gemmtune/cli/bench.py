"""`gemmtune bench`: whether a command is faster with tuned solutions."""

import tempfile
from pathlib import Path
from random import Random
from statistics import median
from typing import Annotated

from typer import BadParameter, Option

from gemmtune.cli.options.application import ApplicationOptions, CommandArgument
from gemmtune.cli.options.common import JsonOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.output import note, print_json, say, warn
from gemmtune.cli.run_summary import print_run_summary
from gemmtune.integrations.command_bench import CommandBench, RunFailed, compile_metric
from gemmtune.integrations.paired import DEFAULT_PAIRS, MOST_PAIRS, Pair, measure_pairs, speedup_of


@expand_groups
def bench(
    *,
    command: CommandArgument,
    pairs: Annotated[
        int,
        Option("--pairs", min=1, max=MOST_PAIRS, metavar="COUNT", help="Runs each way. An interval takes 6."),
    ] = DEFAULT_PAIRS,
    warm_ups: Annotated[
        int,
        Option(
            "--warm-up", min=0, metavar="COUNT", help="Runs beforehand, which fill caches and do not count."
        ),
    ] = 1,
    metric: Annotated[
        str | None,
        Option("--metric", metavar="REGEX", help="Compare the last figure that this finds in the output."),
    ] = None,
    higher_is_better: Annotated[
        bool, Option("--higher-is-better", help="The figure is a rate, such as tokens a second, not a time.")
    ] = False,
    options: ApplicationOptions,
    as_json: JsonOption = False,
) -> None:
    """Measure whether a command is faster with tuned kernels.

    It runs the command with and without tuning, in shuffled pairs, and compares the wall time, start-up
    included, or a figure that the command prints. The command gets no input, and its output is not shown.
    """
    if higher_is_better and not metric:
        raise BadParameter("is for a figure that --metric finds", param_hint="--higher-is-better")
    pattern = compile_metric(metric) if metric else None
    unit = "" if metric else " s"
    with tempfile.NamedTemporaryFile(prefix="gemmtune-bench-") as scratch:
        outcomes = Path(scratch.name)
        runs = CommandBench(command, options.variables(outcomes), outcomes, pattern)
        measured = _measure(runs, warm_ups, pairs, unit)
        counts = runs.last_counts()
    speedup = speedup_of(measured, higher_is_better=higher_is_better).given_tuned_calls(counts.stats.tuned)
    print_run_summary(counts)
    if as_json:
        print_json(speedup, tuned_calls=counts.stats.tuned)
        return
    name = (
        f"Median figure ({'higher' if higher_is_better else 'lower'} is better)"
        if metric
        else "Median wall time"
    )
    say(f"{name}: {median(speedup.untuned):,.5g}{unit} untuned, {median(speedup.tuned):,.5g}{unit} tuned.")
    say(speedup.verdict(), "bold")
    if counts.stats.misses:
        say("Some products are not tuned yet: `gemmtune run --record FILE`, then `gemmtune tune FILE`.")
    elif speedup.outcome == "nothing_tuned" and counts.stats.kept_default:
        say("Tuning found nothing faster than the default, so this command is best run as it is.")
    if speedup.outcome == "slower" and not metric:
        say("Wall time includes loading gemmtune. For a short program, compare a figure with --metric.")
    elif speedup.outcome == "slower":
        say("Watching a process's first calls costs tens of milliseconds once, so time several seconds.")


def _measure(runs: CommandBench, warm_ups: int, pairs: int, unit: str) -> list[Pair]:
    measured = []
    try:
        for _ in range(warm_ups):
            note(f"warm-up: {runs.measure(True):,.5g}{unit}")
        if warm_ups and not runs.last_counts().stats.tuned:
            # It goes on, as a service may tune the misses meanwhile.
            warn("no call of the warm-up ran a tuned kernel; Ctrl-C stops the measurement")
        for untuned, tuned in measure_pairs(runs.measure, pairs, Random()):
            measured.append((untuned, tuned))
            note(f"pair {len(measured)} of {pairs}: {untuned:,.5g}{unit} untuned, {tuned:,.5g}{unit} tuned")
    except RunFailed as failure:
        for line in failure.last_lines:
            note(f"| {line}")
        raise
    return measured
