"""`gemmtune report`: the results and their plots as one HTML file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gemmtune.atomic import write_atomically
from gemmtune.cli.options.common import JsonOption, LabelFilterOption, TargetOption
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import note, print_json
from gemmtune.model.queries import named_target
from gemmtune.service.pages.report import collect_chapters, render_report
from gemmtune.units import counted


@expand_groups
def report(
    *,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to write it; - is stdout.")],
    target: TargetOption = None,
    label: LabelFilterOption = None,
    limit: Annotated[
        int, Option(min=1, metavar="COUNT", help="How many results of each target, the most called first.")
    ] = 2000,
    evidence: Annotated[
        int, Option(min=0, metavar="COUNT", help="How many of those come with their evidence.")
    ] = 50,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """Write the results and their plots as one HTML file."""
    with store_options.open() as store:
        only = named_target(store.targets, target)
        chapters = collect_chapters(store, only, limit=limit, with_evidence=evidence, label=label)
    html = render_report(chapters)
    if str(output) == "-":
        print(html)
        return
    write_atomically(output, [html])
    count = sum(len(chapter.results) for chapter in chapters)
    if as_json:
        print_json({"path": str(output), "targets": len(chapters), "results": count})
    else:
        note(f"wrote {counted(count, 'result')} of {counted(len(chapters), 'target')} to {output}")
