"""`gemmtune report`: the results and their plots as one HTML file."""

from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Option

from gemmtune.atomic import write_atomically
from gemmtune.cli.options import DbOption, JsonOption, ServerOption, TargetOption, TokenOption
from gemmtune.cli.output import note, print_json
from gemmtune.cli.store import choose_target, find_results, open_store
from gemmtune.units import counted


def report(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Where to write it; - is stdout.")],
    limit: Annotated[
        int, Option(min=1, metavar="COUNT", help="The most results a target, the most called first.")
    ] = 2000,
    evidence: Annotated[
        int, Option(min=0, metavar="COUNT", help="How many of those come with their evidence.")
    ] = 50,
    target: TargetOption = None,
    db: DbOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the results and their plots as one HTML file."""
    from gemmtune.model import ResultFilter
    from gemmtune.service.pages.report import Chapter, render_report

    chapters = []
    with open_store(db, server, token) as store:
        wanted = choose_target(store.targets.all(), target) if target else None
        for summary in store.targets.summaries():
            if wanted and summary.target != wanted:
                continue
            where = ResultFilter(target=summary.target.id, sort="-calls")
            if results := list(islice(find_results(store, where), limit)):
                histories = {
                    result.id: store.results.history(result.target.id, result.problem)
                    for result in results[:evidence]
                }
                chapters.append(Chapter(summary, results, histories))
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
