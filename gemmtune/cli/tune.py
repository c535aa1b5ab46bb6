"""`gemmtune tune`: tune a workload and store the winners."""

from collections.abc import Sequence
from itertools import groupby

from more_itertools import map_reduce

from gemmtune.cli.gains import gain_lines
from gemmtune.cli.options.common import JsonOption, LabelOption
from gemmtune.cli.options.devices import DeviceOptions
from gemmtune.cli.options.effort import EffortOptions, TotalBudgetOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.options.workload import WorkloadOptions
from gemmtune.cli.output import note, print_json, say
from gemmtune.cli.run_display import run_with_progress
from gemmtune.cli.tables import print_results
from gemmtune.formats.readers import Workload
from gemmtune.model import Result
from gemmtune.model.result import CUT_SHORT, NOISY_SPREAD
from gemmtune.units import counted
from gemmtune.worker.outcome import Solved
from gemmtune.worker.run import Run

_REMARKS = {"tuned": "", "cached": "cached", "outranked": "not current"}


@expand_groups
def tune(
    *,
    workload_options: WorkloadOptions,
    label: LabelOption = None,
    device_options: DeviceOptions,
    total_budget_s: TotalBudgetOption = None,
    effort_options: EffortOptions,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Find and store the fastest kernel for each problem.

    Problems go in order of calls times time, and cached ones are skipped. Without --budget, a layer
    given at ten or more token counts spends 0.4 s on each size that has a tuned neighbour within a
    factor of two. The exit status is 1 if a problem could not be tuned.
    """
    effort = effort_options.effort(total_budget_s)
    with store_options.open(create=True) as store, device_options.open_tuners() as tuners:
        workload = workload_options.read(tuners[0].target)
        guesses = map_reduce(
            workload.guesses,
            lambda guess: (str(guess.backend), guess.problem.key),
            lambda guess: guess.solution,
        )
        run = Run(store, tuners, workload.demands, effort, guesses)
        if label:
            for target in run.targets:
                store.labels.add(target.id, label, [demand.problem for demand in workload.demands])
        run_with_progress(
            run,
            as_json=as_json,
            print_line=lambda solved: print_json(solved.result),
            print_summary=lambda: _print_summary(run.solved, workload),
        )


def _print_summary(solved: Sequence[Solved], workload: Workload) -> None:
    for number, (_, on_target) in enumerate(groupby(solved, key=lambda entry: entry.result.target)):
        entries = list(on_target)
        if number:
            say()
        print_results([entry.result for entry in entries], remarks=[_REMARKS[entry.how] for entry in entries])
        for line in gain_lines(entries, workload):
            say(line)
        if noisy := [entry.result for entry in entries if _spread(entry.result) > NOISY_SPREAD]:
            worst = max(noisy, key=_spread)
            note(
                f"The times of {counted(len(noisy), 'problem')} were noisy (by {_spread(worst):.0%} for "
                f"{worst.problem}). If the device was busy, tune again with --force when it is idle."
            )
        if hurried := [entry.result for entry in entries if entry.result.was_cut_short]:
            note(
                f"{CUT_SHORT} for {counted(len(hurried), 'problem')}, such as {hurried[0].problem}. "
                "A larger --budget may find faster kernels."
            )


def _spread(result: Result) -> float:
    return (result if result.has_lt_kernel else result.winner).spread
