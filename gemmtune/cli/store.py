"""Where a command's results live, and which target it means."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from gemmtune.errors import GemmtuneError

if TYPE_CHECKING:
    from gemmtune.model import ResultFilter, StoredResult, Target
    from gemmtune.model.store import Store


NOTHING_STORED = "nothing is stored yet; start with `gemmtune tune 1024x128x1024`"


@contextmanager
def open_store(
    db: str | None, server: str | None, token: str | None, *, create: bool = False
) -> Iterator["Store"]:
    """The service if one is named, otherwise the database. A named file must exist unless `create`."""
    if url := chosen_server(db, server):
        from gemmtune.client.api import Api

        with closing(Api(url, token)) as api:
            yield api
    else:
        from gemmtune.cache import Database
        from gemmtune.cache.location import parse_location

        location = parse_location(db)
        if (
            db
            and not create
            and location.drivername == "sqlite"
            and not os.path.exists(str(location.database))
        ):
            raise GemmtuneError(
                f"there is no database at {location.database}; check the name, or run `gemmtune tune`"
            )
        with closing(Database(db)) as database:
            yield database


def chosen_server(db: str | None, server: str | None) -> str | None:
    """`server`, unless `db` is to be used. Of the two, an option overrules the other's variable."""
    if not (db and server):
        return server
    db_typed = db != os.environ.get("GEMMTUNE_DB")
    server_typed = server != os.environ.get("GEMMTUNE_SERVER")
    if db_typed == server_typed:
        raise GemmtuneError(
            "results live in one place: give --db (GEMMTUNE_DB) or --server (GEMMTUNE_SERVER)"
        )
    return server if server_typed else None


def find_results(store: "Store", where: "ResultFilter") -> Iterator["StoredResult"]:
    """Every current result that matches, fetched a page at a time."""
    from gemmtune.model.listing import MAX_PAGE

    page = store.results.page(where, limit=MAX_PAGE)
    yield from page.items
    while page.next:
        page = store.results.page(where, cursor=page.next, limit=MAX_PAGE)
        yield from page.items


def choose_target(targets: Sequence["Target"], wanted: str | None) -> "Target":
    """The one target that `--target` names, or without that option the only one there is."""
    from gemmtune.model.target import match_target

    return match_target(targets, wanted)
