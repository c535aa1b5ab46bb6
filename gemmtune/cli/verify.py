"""`gemmtune verify`: whether stored results fit the library on this machine."""

from contextlib import closing

from typer import Exit

from gemmtune.cli.options.common import DeviceOption, JsonOption, TargetOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import note, print_json
from gemmtune.cli.tables import Row, print_table, short_id
from gemmtune.model.queries import named_target
from gemmtune.tuner.devices import find_devices, open_runtime
from gemmtune.tuner.providers import Providers
from gemmtune.units import counted
from gemmtune.worker.verifying import Examined, VerifyReport, verify_results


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
    Another provider's winner is confirmed too. If it is not, clients run the library's own, which is said
    but is no failure. Where the library has no kernel, the status is that of the other provider's.
    Checks all targets unless --target is given.
    """
    with store_options.open() as store:
        chosen = find_devices(device)[0]
        with closing(Providers(chosen, open_runtime(chosen))) as providers:
            only = named_target(store.targets, target)
            report = verify_results(store.results, [only] if only else store.targets.all(), providers)
    if as_json:
        for examined in report.examined:
            _print_line(examined)
    else:
        with_provider = any(each.best for each in report.examined)
        print_table(_row(each, with_provider=with_provider) for each in report.examined)
    _print_advice(report)
    if report.failed:
        raise Exit(1)


def _print_line(examined: Examined) -> None:
    result = examined.result
    found: dict[str, object] = {
        "problem": result.problem,
        "target": result.target,
        "solution": result.solution,
    }
    if result.best and examined.best:
        found["best"] = {**examined.best._asdict(), "solution": result.best.solution}
    print_json(examined.validity._asdict(), id=result.id, **found)


def _row(examined: Examined, *, with_provider: bool) -> Row:
    result, validity, best = examined
    why = f"falls back on the Lt winner: {best.detail}" if best and examined.falls_back else validity.detail
    provider = {"provider": result.winner.solution.provider} if with_provider else {}
    return {
        "status": validity.status,
        "problem": result.problem,
        "id": short_id(result),
        **provider,
        "why": why,
    }


def _print_advice(report: VerifyReport) -> None:
    counts, here = report.counts, report.here
    note(f"{', '.join(f'{count:,} {status}' for status, count in counts.items())} on {here} ({here.id})")
    if report.needs_retune:
        note(f"`gemmtune retune` tunes another target's problems here; --target {here.id} leaves them out.")
    elif counts["stale"]:
        note("Each stale result's problem has a valid one here; the stale ones serve other machines.")
    invalid = {each.validity.reason for each in report.examined if each.validity.status == "invalid"}
    if "unavailable" in invalid:
        note(
            "A result with no library kernel needs its provider here; `gemmtune doctor` says what is missing."
        )
    if invalid - {"unavailable"}:
        note("`gemmtune tune --force` replaces an invalid result.")
    if fallbacks := sum(each.falls_back for each in report.examined):
        note(
            f"For {counted(fallbacks, 'result')}, clients here run the Lt winner, not the fastest kernel. "
            f"`gemmtune doctor` shows the providers, and `gemmtune retune --from {here.id}` tunes for new "
            "versions of them."
        )
