"""`gemmtune list`: the current results."""

from itertools import islice
from typing import Annotated

from typer import Option

from gemmtune.cli.options import DbOption, JsonOption, ServerOption, TargetOption, TokenOption
from gemmtune.cli.output import note, print_json
from gemmtune.cli.store import NOTHING_STORED, choose_target, find_results, open_store
from gemmtune.cli.tables import SHORT_ID_CHARS, print_results

_TABLE_ROWS = 1000


def list_results(
    m: Annotated[int | None, Option("--m", "-m", metavar="SIZE", help="Only this m.")] = None,
    n: Annotated[int | None, Option("--n", "-n", metavar="SIZE", help="Only this n (token count).")] = None,
    k: Annotated[int | None, Option("--k", "-k", metavar="SIZE", help="Only this k.")] = None,
    batch: Annotated[int | None, Option(metavar="SIZE", help="Only this batch count.")] = None,
    dtype: Annotated[str | None, Option("--dtype", metavar="TYPE", help="Only this input type.")] = None,
    trans: Annotated[str | None, Option(metavar="NN|NT|TN|TT", help="Only these transposes.")] = None,
    min_speedup: Annotated[float | None, Option(metavar="RATIO", help="Only gains from this up.")] = None,
    faster: Annotated[
        bool | None, Option("--faster/--default", help="Only where the default lost, or where it stayed.")
    ] = None,
    verified: Annotated[
        bool | None, Option("--verified/--unverified", help="Only checked, or unchecked, results.")
    ] = None,
    sort: Annotated[
        str,
        Option(metavar="KEY", help="stored, speedup, time_us, calls, flops, m, n or k; -KEY descends."),
    ] = "-stored",
    limit: Annotated[
        int | None,
        Option(min=0, metavar="COUNT", help=f"0 for all. Default: {_TABLE_ROWS:,}, or all with --json."),
    ] = None,
    target: TargetOption = None,
    db: DbOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the stored results."""
    from gemmtune.model import ResultFilter

    sizes = {"m": m, "n": n, "k": k, "batch": batch}
    outcome = {"min_speedup": min_speedup, "is_default": None if faster is None else not faster}
    kind = {"dtype": dtype, "trans": trans and trans.upper(), "verified": verified}
    where = ResultFilter.model_validate({**sizes, **outcome, **kind, "sort": sort})
    if limit is None and not as_json:
        limit = _TABLE_ROWS
    with open_store(db, server, token) as store:
        if target:
            where = where.model_copy(update={"target": choose_target(store.targets.all(), target).id})
        found = find_results(store, where)
        if as_json:
            for result in islice(found, limit or None):
                print_json(result)
            return
        results = list(islice(found, limit or None))
        print_results(results, ids=[result.id[:SHORT_ID_CHARS] for result in results])
        if not results:
            is_filtered = where.model_dump(exclude_defaults=True, exclude={"sort"})
            note(f"{store.location}: {'no result matches these filters' if is_filtered else NOTHING_STORED}")
        elif next(found, None):
            note("there are more; --limit 0 lists them all")
