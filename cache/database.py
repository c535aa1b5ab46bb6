"""The database as a Store: one object with a part for each thing that is stored."""

from functools import partial
from pathlib import Path
from typing import Self

from gemmtune.cache.backup import Backup
from gemmtune.cache.browsing import Browsing
from gemmtune.cache.clients import Clients
from gemmtune.cache.comparison import Comparisons
from gemmtune.cache.connection import Sql
from gemmtune.cache.demand import DemandLog
from gemmtune.cache.guesses import Guesses
from gemmtune.cache.jobs import Jobs
from gemmtune.cache.labels import Labels
from gemmtune.cache.location import LOCK_WAIT_S
from gemmtune.cache.pruning import Pruning
from gemmtune.cache.queue import Queue
from gemmtune.cache.results import Results
from gemmtune.cache.targets import Targets
from gemmtune.cache.tokens import Tokens
from gemmtune.cache.workers import Workers
from gemmtune.cache.write_faults import WriteHealth
from gemmtune.model.features import Features


class Database:
    """A SQLite file or a PostgreSQL database, shared safely between threads and processes.

    `location` is a path or a URL; None is a file in the user's data folder. The schema is created or
    upgraded at once, or on first use if `lazy`. Without `upgrade`, an older format is used as it is.
    """

    def __init__(
        self,
        location: str | Path | None = None,
        *,
        max_queued: int = 100_000,
        lazy: bool = False,
        upgrade: bool = True,
        lock_wait_s: float = LOCK_WAIT_S,
    ) -> None:
        self._sql = sql = Sql(location, upgrade=upgrade, lock_wait_s=lock_wait_s)
        self._reopen = partial(Database, sql.secret_location, max_queued=max_queued, upgrade=upgrade)
        self.targets = Targets(sql)
        self.results = Results(sql)
        self.backup = Backup(sql)
        self.guesses = Guesses(sql)
        self.demand = DemandLog(sql, max_queued)
        self.labels = Labels(sql)
        self.jobs = Jobs(sql, max_queued)
        self.queue = Queue(sql)
        self.workers = Workers(sql)
        self.clients = Clients(sql)
        self.comparisons = Comparisons(sql)
        self.pruning = Pruning(sql)
        self.browsing = Browsing(sql)
        self.tokens = Tokens(sql)
        self.writes = WriteHealth(sql)
        if not lazy:
            self.ping()

    @property
    def location(self) -> str:
        """The path, or the URL without its password."""
        return self._sql.location

    @property
    def features(self) -> Features:
        return self._sql.features

    def ping(self) -> None:
        """Raise unless the database answers and has a format that this release knows."""
        self._sql.prepare()

    def clean_up(self) -> None:
        """Housekeeping, for a service to call every few seconds."""
        self.queue.fail_abandoned()
        self.workers.forget_silent()
        self.jobs.forget_old()
        self.demand.forget_least_wanted()

    def close(self) -> None:
        self._sql.close()

    def __reduce__(self) -> tuple[partial["Database"], tuple[()]]:
        """Another process gets the same database, with connections of its own."""
        return self._reopen, ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
