"""Probes and metrics."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gemmtune import __version__
from gemmtune.model.features import FEATURES, format_features
from gemmtune.model.wire import ProblemDetails
from gemmtune.service.errors import HttpError
from gemmtune.service.routing import Served, guarded_router

# The cause may name the database's files, and this route needs no token.
_WRITES_REFUSED = "the database refuses writes, as when its disk is full; the service's log has the cause"

probing = APIRouter(tags=["operations"])
scraping = guarded_router("read", tags=["operations"])
ROUTERS = [probing, scraping]


@probing.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process answers, whatever the state of its database, and names its features. Needs no token."""
    return {"status": "ok", "version": __version__, "features": format_features(FEATURES)}


@probing.get("/readyz", responses={503: {"model": ProblemDetails, "description": "The database is down."}})
async def readyz(service: Served, writes: bool = False) -> dict[str, str]:
    """The database answers too. Needs no token.

    While it refuses writes, the status is `read_only`, and only `writes=true` makes that a 503. Replicas
    share the database, so a load balancer would otherwise drop them all, and stop the lookups too.
    """
    await service.read(service.database.ping)
    if not service.database.writes.fault:
        return {"status": "ready"}
    if writes:
        raise HttpError(503, _WRITES_REFUSED)
    return {"status": "read_only", "detail": _WRITES_REFUSED}


@scraping.get("/metrics", response_class=PlainTextResponse)
def metrics(service: Served) -> Response:
    """For Prometheus."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
