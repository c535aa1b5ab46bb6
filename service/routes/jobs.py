"""Submitting, watching and cancelling jobs, and the demand that orders them."""

import logging
from functools import partial
from typing import Annotated

from fastapi import Query, Request, Response
from starlette.concurrency import run_in_threadpool

from gemmtune.model import Job, JobItem, JobState, Page, Wanted
from gemmtune.model.value import Label
from gemmtune.model.wire import DemandRequest, Items, JobRequest, RetuneRequest, WaitSeconds
from gemmtune.service import database_work
from gemmtune.service.heavy_work import Heavy
from gemmtune.service.routes.paging import Limit, Paging
from gemmtune.service.routing import Caller, Served, guarded_router
from gemmtune.service.spellings import RawBody, as_meant_for
from gemmtune.service.streaming import hung_up

watching = guarded_router("read", tags=["jobs"])
submitting = guarded_router("submit", tags=["jobs"])
counting = guarded_router("submit", "worker", tags=["jobs"])
ROUTERS = [watching, submitting, counting]

logger = logging.getLogger(__name__)


class JobQuery(Paging):
    state: JobState | None = None
    target: Label | None = None


@submitting.post("/v1/jobs", status_code=202)
def submit_job(body: JobRequest, raw: RawBody, service: Served, caller: Caller, response: Response) -> Job:
    """Tune problems on a target. Those that are cached are done at once, unless `force` is set."""
    target = service.register_target(body.target)
    job = service.submit(
        target,
        as_meant_for(target, body, raw).demands,
        body.settings,
        priority=body.priority,
        force=body.force,
        quick_sweeps=body.quick_sweeps,
        label=body.label,
        created_by=caller.name,
    )
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@submitting.post("/v1/jobs/retune", status_code=202)
def submit_retune(body: RetuneRequest, heavy: Heavy, caller: Caller) -> Items[Job]:
    """Tune another target's problems on this one, the most called first, with a job for every 2,000."""
    service = heavy.service
    target, settings = service.register_target(body.target), body.settings or service.settings.tuning
    jobs = heavy.run(database_work.retune, service.database, target, body, settings, caller.name)
    for job in jobs:
        service.note_submitted(job)
    return Items(items=jobs)


@watching.get("/v1/jobs")
def list_jobs(query: Annotated[JobQuery, Query()], service: Served) -> Page[Job]:
    """Newest first."""
    target_id = service.resolve_target(query.target).id if query.target else None
    return service.database.jobs.page(
        state=query.state, target_id=target_id, cursor=query.cursor, limit=query.limit
    )


@watching.get("/v1/jobs/{id}")
async def get_job(id: str, service: Served, request: Request, wait_s: WaitSeconds = 0) -> Job:
    """A job's state and progress."""
    job = await run_in_threadpool(service.database.jobs.get, id)
    if job.is_finished or not wait_s:
        return job
    await service.waiters.wait([job.id], wait_s, partial(hung_up, request))
    return await run_in_threadpool(service.database.jobs.get, job.id)


@watching.get("/v1/jobs/{id}/items")
def list_job_items(id: str, service: Served) -> Items[JobItem]:
    """Each of a job's problems, with its result's id or the reason why it failed."""
    return Items(items=service.database.jobs.items(id))


@submitting.delete("/v1/jobs/{id}")
def cancel_job(id: str, service: Served, caller: Caller) -> Job:
    """Work that another job also wants goes on. A job that has ended is left as it is."""
    job = service.database.jobs.cancel(id)
    logger.info("job cancelled", extra={"job": job.id, "state": job.state, "caller": caller.name})
    return job


@watching.get("/v1/demand")
def most_wanted(service: Served, limit: Limit = 20) -> Items[Wanted]:
    """The problems that lookups missed most often."""
    return Items(items=service.database.demand.most_wanted(limit))


@counting.post("/v1/demand", status_code=204)
def record_demand(body: DemandRequest, raw: RawBody, service: Served) -> None:
    """Store how often a workload calls each problem."""
    target = service.register_target(body.target)
    service.database.demand.record(target, as_meant_for(target, body, raw).demands)
