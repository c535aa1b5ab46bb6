"""Targets, and all of one target's results at once."""

import gzip
from typing import Annotated

from fastapi import Header, Response

from gemmtune.model import StoredResult, Target, TargetSummary
from gemmtune.model.features import HEADER
from gemmtune.model.wire import Items, ServedResults
from gemmtune.service.routing import JsonLines, Known, RawJsonRoute, Served, guarded_router

reading = guarded_router("read", tags=["targets"])
registering = guarded_router("submit", "worker", tags=["targets"])
snapshots = guarded_router("read", route_class=RawJsonRoute, tags=["targets"])
ROUTERS = [reading, snapshots, registering]


@reading.get("/v1/targets")
def list_targets(service: Served) -> Items[Target]:
    return Items(items=service.database.targets.all())


@registering.post("/v1/targets")
def add_target(body: Target, service: Served) -> Target:
    """Make a target known before any of its workers has started."""
    return service.register_target(body)


@reading.get("/v1/targets/{id}")
def get_target(id: str, service: Served) -> Target:
    """By the start of its id or part of its name. `default` is the target of requests that name none."""
    return service.resolve_target(None if id == "default" else id)


@reading.get("/v1/summaries")
def summarise_targets(service: Served) -> Items[TargetSummary]:
    """Each target's results, gain, hits, misses, queue and live workers."""
    return Items(items=service.database.targets.summaries())


@reading.get("/v1/targets/{id}/solutions", response_class=JsonLines, response_model=StoredResult)
def stream_solutions(id: str, service: Served, known: Known, allow_unverified: bool = False) -> JsonLines:
    """The target's current results with their call counts, most used first, one a line."""
    current = service.database.results.current(service.target_id(id), allow_unverified=allow_unverified)
    return JsonLines(current, known)


@reading.get("/v1/targets/{id}/withdrawn", response_class=JsonLines, response_model=StoredResult)
def stream_withdrawn(id: str, service: Served, known: Known) -> JsonLines:
    """Every result of the target that is quarantined or rolled back, one a line."""
    return JsonLines(service.database.results.withdrawn_on(service.target_id(id)), known)


@snapshots.get(
    "/v1/targets/{id}/snapshot", response_model=ServedResults, responses={304: {"description": "Unchanged."}}
)
def snapshot(
    id: str,
    service: Served,
    known: Known,
    evidence: bool = False,
    if_none_match: Annotated[str, Header()] = "",
    accept_encoding: Annotated[str, Header(include_in_schema=False)] = "",
) -> Response:
    """All that is served for a target, given by its whole id. Equal content has an equal ETag anywhere."""
    packed = service.snapshots.get(id, known, evidence=evidence)
    headers = {"ETag": packed.etag, "Vary": f"Accept-Encoding, {HEADER}", "Cache-Control": "no-cache"}
    if packed.etag.removeprefix("W/") in if_none_match or if_none_match == "*":
        return Response(status_code=304, headers=headers)
    if "gzip" in accept_encoding:
        return Response(packed.gzipped, 200, {**headers, "Content-Encoding": "gzip"}, "application/json")
    return Response(gzip.decompress(packed.gzipped), 200, headers, "application/json")
