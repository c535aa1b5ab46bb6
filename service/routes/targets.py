"""Targets, and all of one target's results at once."""

from functools import partial
from typing import Annotated

from fastapi import Header, Request, Response
from fastapi.responses import StreamingResponse

from gemmtune.cache.snapshots import View
from gemmtune.model import StoredResult, Target, TargetSummary
from gemmtune.model.features import FEATURES, HEADER, NO_FEATURES
from gemmtune.model.labels import LabelName
from gemmtune.model.snapshot import DIGEST_HEADER, PARTS_HEADER, PARTS_MEDIA_TYPE, Snapshot
from gemmtune.model.wire import Items, ServedResults
from gemmtune.service import snapshot_bodies
from gemmtune.service.routing import JsonLines, Known, RawJsonRoute, Served, guarded_router
from gemmtune.service.streaming import while_wanted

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


@reading.post("/v1/targets/match")
def match_target(body: Target, service: Served) -> Target:
    """The known target that a program means, which has only the C API's values and no `build_digest`."""
    return service.database.targets.described(body)


@reading.get("/v1/targets/{id}")
def get_target(id: str, service: Served) -> Target:
    """By the start of its id or part of its name. `default` is the target of requests that name none."""
    return service.resolve_target(None if id == "default" else id)


@reading.get("/v1/summaries")
def summarise_targets(service: Served) -> Items[TargetSummary]:
    """Each target's results, gain, hits, misses, queue, live workers and clients, and last use."""
    return Items(items=service.database.targets.summaries())


@reading.get("/v1/targets/{id}/solutions", response_class=JsonLines, response_model=StoredResult)
def stream_solutions(
    id: str, service: Served, known: Known, allow_unverified: bool = False, label: LabelName | None = None
) -> JsonLines:
    """The target's current results with their call counts, most used first, one a line."""
    current = service.database.results.current(
        service.target_id(id), allow_unverified=allow_unverified, label=label
    )
    return JsonLines(current, known)


@reading.get("/v1/targets/{id}/withdrawn", response_class=JsonLines, response_model=StoredResult)
def stream_withdrawn(id: str, service: Served, known: Known) -> JsonLines:
    """Every result of the target that is quarantined or rolled back, one a line."""
    return JsonLines(service.database.results.withdrawn_on(service.target_id(id)), known)


@snapshots.get(
    "/v1/targets/{id}/snapshot", response_model=ServedResults, responses={304: {"description": "Unchanged."}}
)
async def snapshot(
    id: str,
    request: Request,
    service: Served,
    known: Known,
    evidence: bool = False,
    if_none_match: Annotated[str, Header()] = "",
    accept_encoding: Annotated[str, Header(include_in_schema=False)] = "",
    held_parts: Annotated[str | None, Header(alias=PARTS_HEADER, include_in_schema=False)] = None,
) -> Response:
    """All that is served for a target, given by its whole id. Equal content has an equal ETag anywhere."""
    revision = await service.read(partial(service.database.targets.revision, id))
    if revision is None:  # a client may well start before its target's first worker
        served = Snapshot.of_parts(())
    else:
        service.usage.note_target(id)
        view = View(id, evidence, service.settings.allow_unverified, known)
        if known in (FEATURES, NO_FEATURES):  # the next caller wants it too, so a hang-up stops nothing
            served = await service.snapshots.get(view, revision)
        else:
            served = await while_wanted(request, service.rare_snapshots.get(view, revision))
    headers = {"Vary": f"Accept-Encoding, {HEADER}, {PARTS_HEADER}", "Cache-Control": "no-cache"}
    if held_parts is not None:
        headers[DIGEST_HEADER] = served.digest
        return StreamingResponse(
            snapshot_bodies.changed_parts(served, held_parts), 200, headers, PARTS_MEDIA_TYPE
        )
    headers["ETag"] = etag = served.etag or ""
    if etag.removeprefix("W/") in if_none_match or if_none_match == "*":
        return Response(status_code=304, headers=headers)
    if "gzip" in accept_encoding:
        headers["Content-Encoding"] = "gzip"
        return StreamingResponse(snapshot_bodies.whole_gzipped(served), 200, headers, "application/json")
    return StreamingResponse(snapshot_bodies.whole(served), 200, headers, "application/json")
