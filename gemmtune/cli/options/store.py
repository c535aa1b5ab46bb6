"""Where a command's results live: in a database, or behind a service."""

import os
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from typing import Annotated

from typer import Option

from gemmtune.errors import GemmtuneError
from gemmtune.model.store import Store

DbOption = Annotated[
    str | None,
    Option(
        "--db",
        envvar="GEMMTUNE_DB",
        metavar="URL",
        help="A database URL or an SQLite file. Default: one in your data folder.",
    ),
]
TokenOption = Annotated[
    str | None,
    Option("--token", envvar="GEMMTUNE_TOKEN", metavar="TOKEN", help="An access token for --server."),
]


@dataclass(frozen=True)
class StoreOptions:
    db: DbOption = None
    server: Annotated[
        str | None,
        Option(
            "--server", envvar="GEMMTUNE_SERVER", metavar="URL", help="The address of a gemmtune service."
        ),
    ] = None
    token: TokenOption = None

    @property
    def chosen_server(self) -> str | None:
        """None if the database is to be used. Where both are given, a typed option beats a variable."""
        if not (self.db and self.server):
            return self.server
        db_typed = self.db != os.environ.get("GEMMTUNE_DB")
        server_typed = self.server != os.environ.get("GEMMTUNE_SERVER")
        if db_typed == server_typed:
            raise GemmtuneError(
                "results live in one place: give --db (GEMMTUNE_DB) or --server (GEMMTUNE_SERVER)"
            )
        return self.server if server_typed else None

    def open(self, *, create: bool = False, upgrade: bool = True) -> closing[Store]:
        """Unless `create`, an SQLite file that the user named must exist. `upgrade` is `Database`'s."""
        # Each is imported here, so that a command loads httpx or SQLAlchemy but never both.
        if url := self.chosen_server:
            from gemmtune.client.api import Api

            return closing(Api(url, self.token))

        from gemmtune.cache import Database
        from gemmtune.cache.location import parse_location

        location = parse_location(self.db)
        must_exist = self.db and not create and location.drivername == "sqlite"
        if must_exist and not os.path.exists(str(location.database)):
            raise GemmtuneError(
                f"there is no database at {location.database}; check the name, or run `gemmtune tune`"
            )
        return closing(Database(self.db, upgrade=upgrade))

    def open_unchanged(self) -> AbstractContextManager[Store | None]:
        """For only looking: a database is neither created nor upgraded. None if there is none yet."""
        if self.chosen_server:
            return self.open()

        from gemmtune.cache.existing import open_existing

        return open_existing(self.db) or nullcontext()
