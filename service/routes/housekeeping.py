"""Labels, clients, tokens, and comparing and pruning targets."""

from typing import Annotated

from fastapi import Query

from gemmtune.model import Token
from gemmtune.model.clients import ClientReport, ClientStatus
from gemmtune.model.comparison import TargetComparison
from gemmtune.model.labels import LabelSummary
from gemmtune.model.pruning import Pruned, PruneRequest
from gemmtune.model.value import Label
from gemmtune.model.wire import ComparisonRequest, Items, LabelRequest
from gemmtune.service import database_work
from gemmtune.service.heavy_work import Heavy
from gemmtune.service.routes.paging import Limit
from gemmtune.service.routing import Caller, Served, guarded_router
from gemmtune.service.spellings import RawBody, as_meant_for

reading = guarded_router("read", tags=["housekeeping"])
labelling = guarded_router("submit", "worker", tags=["housekeeping"])
administering = guarded_router("admin", tags=["housekeeping"])
ROUTERS = [reading, labelling, administering]


@reading.get("/v1/labels")
def list_labels(service: Served) -> Items[LabelSummary]:
    """Each label on each target."""
    return Items(items=service.database.labels.all())


@labelling.post("/v1/labels", status_code=204)
def add_label(body: LabelRequest, raw: RawBody, service: Served) -> None:
    """Give problems a label, whether or not they are tuned."""
    target = service.resolve_target(body.target)
    service.database.labels.add(target.id, body.label, as_meant_for(target, body, raw).problems)


@reading.get("/v1/clients")
def list_clients(service: Served, target: Label | None = None, limit: Limit = 100) -> Items[ClientStatus]:
    """The clients that reported last."""
    target_id = service.resolve_target(target).id if target else None
    return Items(items=service.database.clients.all(target_id, limit=limit))


@reading.post("/v1/clients", status_code=204)
async def report_client(body: ClientReport, service: Served) -> None:
    """A client's state and its calls since its last report. It is dropped if its target is unknown."""
    service.usage.count_client(body)


@reading.get("/v1/comparison")
def compare_targets(query: Annotated[ComparisonRequest, Query()], heavy: Heavy) -> TargetComparison:
    """Two targets' winners for the problems that both have."""
    return heavy.run(database_work.compare, heavy.service.database, query)


@administering.post("/v1/prune")
def prune(body: PruneRequest, service: Served, caller: Caller) -> Pruned:
    """Show what removing a target, a label or old history takes away; with `confirmation`, remove it."""
    return service.prune(body, caller=caller.name)


@administering.get("/v1/tokens")
def list_tokens(service: Served) -> Items[Token]:
    """Without their secrets."""
    return Items(items=service.database.tokens.all())
