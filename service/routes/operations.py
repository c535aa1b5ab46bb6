"""Probes and metrics."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gemmtune import __version__
from gemmtune.model.features import FEATURES, format_features
from gemmtune.model.wire import ProblemDetails
from gemmtune.service.routing import Served, guarded_router

probing = APIRouter(tags=["operations"])
scraping = guarded_router("read", tags=["operations"])
ROUTERS = [probing, scraping]


@probing.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process answers, whatever the state of its database, and names its features. Needs no token."""
    return {"status": "ok", "version": __version__, "features": format_features(FEATURES)}


@probing.get("/readyz", responses={503: {"model": ProblemDetails, "description": "The database is down."}})
async def readyz(service: Served) -> dict[str, str]:
    """The database answers too. Needs no token."""
    await service.read(service.database.ping)
    return {"status": "ready"}


@scraping.get("/metrics", response_class=PlainTextResponse)
def metrics(service: Served) -> Response:
    """For Prometheus."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
