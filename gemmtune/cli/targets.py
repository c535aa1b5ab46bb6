"""`gemmtune targets`: each target with its results, its workers and its clients."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

from more_itertools import map_reduce
from typer import Option

from gemmtune import evidence
from gemmtune.cli.options.common import JsonOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import note, print_json, say
from gemmtune.cli.tables import print_facts, print_table, print_target
from gemmtune.errors import TooOld
from gemmtune.model import TargetSummary
from gemmtune.model.clients import ClientStatus
from gemmtune.model.labels import LabelSummary
from gemmtune.model.listing import MAX_PAGE
from gemmtune.model.queries import named_target
from gemmtune.units import counted, from_now, ratio


@expand_groups
def targets(
    *,
    target: Annotated[str | None, Option(metavar="ID", help="Only this one.")] = None,
    clients: Annotated[
        bool, Option("--clients", help=f"List the {MAX_PAGE:,} clients that reported last instead.")
    ] = False,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """List each GPU and library build with its results, labels, workers and clients, and its last use."""
    labels: list[LabelSummary] = []
    with store_options.open() as store:
        only = named_target(store.targets, target)
        if clients:
            _print_clients(store.clients.all(only.id if only else None, limit=MAX_PAGE), as_json)
            return
        summaries = [each for each in store.targets.summaries() if only in (None, each.target)]
        with suppress(TooOld):
            labels = store.labels.all()
    if not summaries:
        note("No target is known yet. Start with `gemmtune tune 1024x128x1024`, or start a worker.")
    by_target = map_reduce(labels, lambda label: label.target)
    for number, summary in enumerate(summaries):
        own = by_target.get(summary.target.id, [])
        if as_json:
            print_json(summary, labels={label.name: label.results for label in own})
            continue
        if number:
            say()
        _print_summary(summary, own)
    if not as_json and any(summary.results for summary in summaries):
        say()
        say(f"{evidence.WHAT_GAINS_ARE_OVER} {evidence.WHAT_COVERAGE_LEAVES_OUT}", "dim")


def _print_summary(summary: TargetSummary, labels: Sequence[LabelSummary]) -> None:
    results = f"{summary.results:,}"
    if summary.results:
        results += f", {summary.faster:,} with a gain"
    if summary.faster and summary.mean_speedup:
        results += f"; geometric mean {ratio(summary.mean_speedup)}"
    facts = {
        "results": results,
        "they cover": evidence.coverage(summary.coverage) if summary.results else "",
        "labels": ", ".join(f"{label.name} ({label.results:,})" for label in labels),
        "workers": f"{summary.live_workers:,} live; {counted(summary.queued, 'problem')} queued",
        "clients": f"{summary.live_clients:,} live; hits: {summary.hits:,}, misses: {summary.misses:,}",
        "last used": from_now(summary.used_at) if summary.used_at else "not recorded",
    }
    print_target(summary.target)
    print_facts({name: fact for name, fact in facts.items() if fact})


def _print_clients(clients: Sequence[ClientStatus], as_json: bool) -> None:
    if as_json:
        for client in clients:
            print_json(client)
        return
    if not clients:
        note("No client has reported in the last week. Those of release 0.1 never do.")
    for number, (target_id, on_target) in enumerate(map_reduce(clients, lambda each: each.target).items()):
        if number:
            say()
        say(f"Target {target_id}", "bold")
        rows = (
            {
                "host": each.host,
                "seen": from_now(each.seen_at) + (", closed" if each.closed else ""),
                "results": f"{each.results:,}" + (" pinned" if each.pinned else ""),
                "hits": f"{each.hits:,}",
                "misses": f"{each.misses:,}",
                "rejections and errors": "; ".join(
                    [f"{calls:,} {reason}" for reason, calls in each.rejections.items()]
                    + [f"{calls:,} fell back ({reason})" for reason, calls in each.fallbacks.items()]
                    + ([each.error] if each.error else [])
                ),
            }
            for each in on_target
        )
        print_table(rows, right=("results", "hits", "misses"), clip="rejections and errors")
