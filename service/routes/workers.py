"""What a worker needs, so that it holds a token and never the database's credentials."""

from fastapi import Response

from gemmtune.model import Assignment, Result, StoredResult, Worker, WorkerStatus
from gemmtune.model.wire import Failure, Items
from gemmtune.service.routing import Known, Served, guarded_router

watching = guarded_router("read", tags=["workers"])
working = guarded_router("worker", uploads=True, tags=["workers"])
ROUTERS = [watching, working]


@watching.get("/v1/workers")
def list_workers(service: Served) -> Items[WorkerStatus]:
    return Items(items=service.database.workers.all())


@working.post("/v1/workers", status_code=204)
def register_worker(body: Worker, service: Served) -> None:
    """Announce a worker and its target without claiming anything."""
    service.database.workers.register(body)
    service.changed()


@working.delete("/v1/workers/{id:path}", status_code=204)
def sign_off(id: str, service: Served) -> None:
    service.database.workers.leave(id)


@working.post("/v1/leases", response_model=Assignment, responses={204: {"description": "Nothing to do."}})
def claim(body: Worker, service: Served, known: Known) -> Assignment | Response:
    """Take the most urgent problem for the worker's target. This also shows that an idle worker lives."""
    return service.queue.claim(body, known) or Response(status_code=204)


@working.post("/v1/leases/{lease}/renew", status_code=204)
def renew(lease: str, service: Served) -> None:
    """The heartbeat. 409 means that the work was cancelled or taken over."""
    service.queue.renew(lease)


@working.post("/v1/leases/{lease}/finish")
def finish(lease: str, body: Result, service: Served) -> StoredResult:
    """Deliver the result. It is safe to repeat this when the answer is lost."""
    return service.queue.finish(lease, body)


@working.post("/v1/leases/{lease}/fail", status_code=204)
def fail(lease: str, body: Failure, service: Served) -> None:
    service.queue.fail(lease, body.reason, permanent=body.permanent)


@working.delete("/v1/leases/{lease}", status_code=204)
def hand_back(lease: str, service: Served) -> None:
    """Return the problem to the queue without using up an attempt."""
    service.queue.release(lease)
