"""Stored results: reading them, adding to them, and withdrawing them."""

import logging
from datetime import UTC, datetime
from typing import Annotated

from fastapi import Query, Request

from gemmtune.model import Guess, Guidance, Page, Result, ResultFilter, StoredResult
from gemmtune.model.history import is_in_future
from gemmtune.model.labels import LabelName
from gemmtune.model.queries import with_dtype_as_meant
from gemmtune.model.wire import (
    Added,
    Current,
    GuessesRequest,
    GuidanceRequest,
    Items,
    LookupRequest,
    ProblemRequest,
    RestoreRequest,
    Withdrawal,
)
from gemmtune.service.routes.paging import Limit, Paging
from gemmtune.service.routing import Caller, JsonLines, Known, Served, guarded_router
from gemmtune.service.spellings import RawBody, as_meant_for
from gemmtune.units import to_us

reading = guarded_router("read", tags=["results"])
guessing = guarded_router("submit", "worker", tags=["results"])
storing = guarded_router("worker", uploads=True, tags=["results"])
withdrawing = guarded_router("admin", tags=["results"])
ROUTERS = [reading, guessing, storing, withdrawing]

logger = logging.getLogger(__name__)


class ResultQuery(Paging, ResultFilter):
    pass


@reading.get("/v1/solutions")
def list_solutions(
    query: Annotated[ResultQuery, Query()], request: Request, service: Served
) -> Page[StoredResult]:
    """Current results without their bulky evidence, unchecked ones included."""
    where = ResultFilter(**query.model_dump(include=set(ResultFilter.model_fields)))
    where = with_dtype_as_meant(where, request.query_params.get("dtype"), service.database.targets)
    return service.database.results.page(where, cursor=query.cursor, limit=query.limit)


@reading.get("/v1/solutions/{id}")
def get_solution(id: str, service: Served) -> StoredResult:
    """One result with all its evidence. The start of an id will do."""
    return service.database.results.get(id)


@reading.get("/v1/solutions/{id}/history")
def history_of_solution(id: str, service: Served) -> Items[StoredResult]:
    """Every result for the same problem and target, newest first."""
    result = service.database.results.get(id)
    return Items(items=service.database.results.history(result.target.id, result.problem))


@reading.post("/v1/history")
def history_of_problem(body: ProblemRequest, raw: RawBody, service: Served) -> Items[StoredResult]:
    """Every result for a problem, newest first."""
    target = service.resolve_target(body.target)
    return Items(items=service.database.results.history(target.id, as_meant_for(target, body, raw).problem))


@reading.post("/v1/lookup")
def look_up(body: LookupRequest, raw: RawBody, service: Served) -> Items[Result | None]:
    """Each problem's current result, or null. This counts nothing and queues nothing."""
    target_id = service.target_id(body.target)
    known = next((each for each in service.database.targets.all() if each.id == target_id), None)
    body = as_meant_for(known, body, raw)
    found = service.database.results.lookup(
        target_id, body.problems, workspace_bytes=body.workspace_bytes, allow_unverified=body.allow_unverified
    )
    return Items(items=found)


@reading.post("/v1/guidance")
def guidance(body: GuidanceRequest, service: Served) -> Guidance:
    """What to try first when tuning a problem, and what to avoid."""
    return service.database.results.guidance(body.target, body.problem)


@reading.get("/v1/withdrawn")
def list_withdrawn(service: Served, limit: Limit = 100) -> Items[StoredResult]:
    """The results of any target that were last quarantined or rolled back."""
    return Items(items=service.database.results.withdrawn(limit))


@reading.get("/v1/backup", response_class=JsonLines, response_model=StoredResult)
def back_up(
    service: Served, known: Known, target: str | None = None, label: LabelName | None = None
) -> JsonLines:
    """Every stored result, of one target or label or of all, one a line."""
    target_id = service.resolve_target(target).id if target else None
    return JsonLines(service.database.backup.dump(target_id, label=label), known)


@reading.get("/v1/guesses", response_class=JsonLines, response_model=Guess)
def list_guesses(service: Served, known: Known) -> JsonLines:
    """Other tools' winners, one a line."""
    return JsonLines(service.database.guesses.all(), known)


@guessing.post("/v1/guesses")
def add_guesses(body: GuessesRequest, service: Served) -> Added:
    """Other tools' winners are measured early when their problem is tuned, and never served."""
    return Added(added=service.database.guesses.add(body.guesses))


@storing.post("/v1/solutions", status_code=201)
def add_solution(body: Result, service: Served, caller: Caller) -> StoredResult:
    """Store a result that was tuned outside the queue. Sending it twice stores it once."""
    stored = service.database.results.add(body)
    service.metrics.tuning_s.observe(body.tuning_s)
    _changed(service, caller, "result stored", result=stored.id)
    return stored


@storing.post("/v1/backup")
def restore(body: RestoreRequest, service: Served, caller: Caller) -> Added:
    """Store results from a backup. One with a standing, a rank or a future date needs the role admin."""
    for result in body.results:
        if field := _field_for_admins(result):
            caller.require("admin", action=f"restoring a result with {field}")
    added = service.database.backup.restore(body.results)
    _changed(service, caller, "results restored", added=added)
    return Added(added=added)


@withdrawing.post("/v1/solutions/{id}/quarantine")
def quarantine(id: str, service: Served, caller: Caller, body: Withdrawal | None = None) -> Current:
    """Stop serving a result, and keep its solution out of later tuning of that problem."""
    current = service.database.results.quarantine(id, body.reason if body else "")
    _changed(service, caller, "result quarantined", result=id)
    return Current(current=current)


@withdrawing.post("/v1/solutions/{id}/release")
def release(id: str, service: Served, caller: Caller) -> Current:
    """Undo a result's withdrawal."""
    current = service.database.results.release(id)
    _changed(service, caller, "result released", result=id)
    return Current(current=current)


@withdrawing.post("/v1/solutions/{id}/rollback")
def roll_back(id: str, service: Served, caller: Caller, body: Withdrawal | None = None) -> Current:
    """Make an earlier result the current one again."""
    current = service.database.results.rollback(id, body.reason if body else "")
    _changed(service, caller, "rolled back", result=id)
    return Current(current=current)


def _field_for_admins(result: StoredResult) -> str | None:
    """The first field by which a restored result would set a standing, or choose its place in the history."""
    for name in ("standing", "reason", "decided_at", "ranked_at"):
        if getattr(result, name) != StoredResult.model_fields[name].default:
            return f"`{name}`"
    if is_in_future(to_us(result.created_at), to_us(datetime.now(UTC))):
        return "`created_at` in the future"
    return None


def _changed(service: Served, caller: Caller, event: str, **fields: object) -> None:
    service.changed()
    logger.info(event, extra={**fields, "caller": caller.name})
