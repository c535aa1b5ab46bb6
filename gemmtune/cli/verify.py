"""`gemmtune verify`: whether stored results fit the library on this machine."""

from contextlib import closing

from typer import Exit

from gemmtune.cli.options.common import DeviceOption, JsonOption, TargetOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import note, print_json
from gemmtune.cli.tables import print_table, short_id
from gemmtune.model.queries import named_target
from gemmtune.tuner.devices import find_devices, open_library
from gemmtune.worker.verifying import VerifyReport, verify_results


@expand_groups
def verify(
    *,
    device: DeviceOption = "auto",
    target: TargetOption = None,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Check that stored results fit this machine's library. Nothing is launched.

    A result is valid, stale (tuned on another target) or invalid (its target matches, but the library does
    not confirm it). Exits with 1 if one is invalid, or stale with no valid result for the same problem.
    Checks all targets unless --target is given.
    """
    with store_options.open() as store, closing(open_library(find_devices(device)[0])) as library:
        only = named_target(store.targets, target)
        report = verify_results(store.results, [only] if only else store.targets.all(), library)
    if as_json:
        for result, validity in report.examined:
            found = {"problem": result.problem, "target": result.target, "solution": result.solution}
            print_json(validity._asdict(), id=result.id, **found)
    else:
        print_table(
            {"status": status, "problem": result.problem, "id": short_id(result), "why": detail}
            for result, (status, _, detail) in report.examined
        )
    _print_advice(report)
    if report.failed:
        raise Exit(1)


def _print_advice(report: VerifyReport) -> None:
    counts, here = report.counts, report.here
    note(f"{', '.join(f'{count:,} {status}' for status, count in counts.items())} on {here} ({here.id})")
    if report.needs_retune:
        note(f"`gemmtune retune` tunes another target's problems here; --target {here.id} leaves them out.")
    elif counts["stale"]:
        note("Each stale result's problem has a valid one here; the stale ones serve other machines.")
    if counts["invalid"]:
        note("`gemmtune tune --force` replaces an invalid result.")
