"""`gemmtune list`: the current results."""

from itertools import islice
from typing import Annotated

from typer import Option

from gemmtune.cli.options.common import JsonOption
from gemmtune.cli.options.filters import FilterOptions
from gemmtune.cli.options.groups import expand_groups
from gemmtune.cli.options.store import StoreOptions
from gemmtune.cli.output import note, print_json
from gemmtune.cli.tables import print_results, short_id
from gemmtune.model.queries import find_results

_TABLE_ROWS = 1000
_NOTHING_STORED = "nothing is stored yet; start with `gemmtune tune 1024x128x1024`"


@expand_groups
def list_results(
    *,
    filter_options: FilterOptions,
    sort: Annotated[
        str,
        Option(metavar="KEY", help="stored, speedup, time_us, calls, flops, m, n or k; -KEY descends."),
    ] = "-stored",
    limit: Annotated[
        int | None,
        Option(min=0, metavar="COUNT", help=f"0 for all. Default: {_TABLE_ROWS:,}, or all with --json."),
    ] = None,
    store_options: StoreOptions,
    as_json: JsonOption = False,
) -> None:
    """List the stored results."""
    if limit is None and not as_json:
        limit = _TABLE_ROWS
    with store_options.open() as store:
        where = filter_options.where(store, sort)
        found = find_results(store.results, where)
        if as_json:
            for result in islice(found, limit or None):
                print_json(result)
            return
        results = list(islice(found, limit or None))
        print_results(results, ids=[short_id(result) for result in results])
        if not results:
            is_filtered = where.model_dump(exclude_defaults=True, exclude={"sort"})
            note(f"{store.location}: {'no result matches these filters' if is_filtered else _NOTHING_STORED}")
        elif next(found, None):
            note("there are more; --limit 0 lists them all")
