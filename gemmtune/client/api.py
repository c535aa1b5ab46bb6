"""The service as a Store, over HTTP."""

from collections.abc import Iterable
from typing import Any, Self

from gemmtune.client import api_housekeeping, api_jobs, api_results
from gemmtune.client.api_routes import fetch_features
from gemmtune.client.api_snapshots import fetch_whole
from gemmtune.client.connection import Connection, segment
from gemmtune.model import Demand, Result, Target
from gemmtune.model.features import Features
from gemmtune.model.wire import Answer


class Api:
    """Raises the database's errors, and `ServiceUnavailable` and `Denied`. Safe to share between threads."""

    def __init__(
        self, url: str, token: str | None = None, *, timeout_s: float = 60.0, max_lag_s: float | None = None
    ) -> None:
        """An answer has `timeout_s` to begin. It may then fall `max_lag_s` behind 16 KiB a second.

        `max_lag_s` defaults to `timeout_s`.
        """
        self.connection = Connection(url, token, timeout_s, max_lag_s)
        self.location = self.connection.url
        self.targets = api_results.Targets(self.connection)
        self.results = api_results.Results(self.connection)
        self.backup = api_results.Backup(self.connection)
        self.guesses = api_results.Guesses(self.connection)
        self.demand = api_jobs.Demands(self.connection)
        self.jobs = api_jobs.Jobs(self.connection)
        self.queue = api_jobs.Queue(self.connection)
        self.workers = api_jobs.Workers(self.connection)
        self.labels = api_housekeeping.Labels(self.connection)
        self.clients = api_housekeeping.Clients(self.connection)
        self.comparisons = api_housekeeping.Comparisons(self.connection)
        self.pruning = api_housekeeping.Pruning(self.connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    @property
    def features(self) -> Features:
        """Asked anew each time, since the service may have been upgraded."""
        return fetch_features(self.connection)

    def ping(self) -> None:
        """Raise unless the service and its database answer."""
        self.connection.send("GET", "/readyz")

    def solve(self, target: Target | str | None, demands: Iterable[Demand], **options: Any) -> list[Answer]:
        """An answer for each demand, whose calls count as hits or misses. See `SolveOptions` for options."""
        return api_jobs.solve(self.connection, target, demands, **options)

    def snapshot(
        self, target_id: str, *, etag: str | None = None, evidence: bool = False
    ) -> tuple[str, list[Result]] | None:
        """The ETag and all that is served for a target, or None if `etag` still stands for that."""
        return fetch_whole(self.connection, target_id, etag, evidence)

    def export(
        self,
        format_name: str,
        target: str | None = None,
        *,
        merge: bytes = b"",
        allow_unconfirmed: bool = False,
        **options: Any,
    ) -> str:
        """The text of a file for another tool, merged into the file `merge`. See `ExportQuery` for options.

        No GPU confirms its rows, so the formats without a fallback need `allow_unconfirmed`.
        """
        # It is left out when false, since an older service refuses a parameter that it does not know.
        params = {"target": target, "allow_unconfirmed": allow_unconfirmed or None, **options}
        path = f"/v1/exports/{segment(format_name)}"
        return self.connection.send("POST", path, content=merge, params=params).content.decode()
