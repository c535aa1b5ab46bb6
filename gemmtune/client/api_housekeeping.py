"""The parts of `Api` that a service of release 0.1 does not have."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from more_itertools import chunked

from gemmtune.client.connection import Connection, Routes
from gemmtune.errors import NotFound, TooOld
from gemmtune.model import Problem
from gemmtune.model.clients import ClientReport, ClientStatus
from gemmtune.model.comparison import TargetComparison
from gemmtune.model.labels import LabelSummary
from gemmtune.model.pruning import Pruned, PruneRequest
from gemmtune.model.wire import MAX_BATCH, MAX_WAIT_S, Items, LabelRequest

# How every release begins its answer for a route that it lacks.
_NO_ROUTE = "Not Found;"


@contextmanager
def newer_route(http: Connection) -> Iterator[Connection]:
    try:
        yield http
    except NotFound as error:
        if str(error).startswith(_NO_ROUTE):
            raise TooOld(f"the service at {http.url} is too old for this; upgrade it first") from error
        raise


class Labels(Routes):
    def add(self, target_id: str, name: str, wanted: Iterable[Problem]) -> None:
        with newer_route(self._http) as http:
            for chunk in chunked(wanted, MAX_BATCH):
                http.send("POST", "/v1/labels", LabelRequest(target=target_id, label=name, problems=chunk))

    def all(self) -> list[LabelSummary]:
        with newer_route(self._http) as http:
            return http.get(Items[LabelSummary], "/v1/labels").items


class Clients(Routes):
    def report(self, report: ClientReport) -> None:
        with newer_route(self._http) as http:
            http.send("POST", "/v1/clients", report)

    def all(self, target_id: str | None = None, *, limit: int = 100) -> list[ClientStatus]:
        with newer_route(self._http) as http:
            return http.get(Items[ClientStatus], "/v1/clients", target=target_id, limit=limit).items


class Comparisons(Routes):
    def compare(
        self, first: str, second: str, *, label: str | None = None, limit: int = 100
    ) -> TargetComparison:
        with newer_route(self._http) as http:
            return http.get(
                TargetComparison, "/v1/comparison", first=first, second=second, label=label, limit=limit
            )


class Pruning(Routes):
    def prune(self, request: PruneRequest) -> Pruned:
        with newer_route(self._http) as http:
            return http.post(Pruned, "/v1/prune", request, wait_s=MAX_WAIT_S)
