"""Submitting, watching and cancelling jobs."""

import secrets

from fastapi import Request, Response

from gemmtune.service.heavy_work import Heavy
from gemmtune.service.pages.forms import REFUSALS, Posted, Typed, complaint, filled_in, uploaded
from gemmtune.service.pages.job_form import JOB_FIELDS, submit_form
from gemmtune.service.pages.menus import tuning_choices
from gemmtune.service.pages.paging import Numbered
from gemmtune.service.pages.responses import html_page, redirect
from gemmtune.service.pages.serving import page_router
from gemmtune.service.routing import Caller, Served
from gemmtune.service.state import ServiceState

_JOBS_A_PAGE = 20
_ITEMS_A_PAGE = 300

reading = page_router("read")
submitting = page_router("submit", uploads=True)


@reading.get("/jobs")
def list_jobs(request: Request, service: Served, cursor: str = "") -> Response:
    return _jobs_page(request, service, filled_in(request.query_params, ["target"]), cursor=cursor or None)


@reading.get("/jobs/{job_id}")
def show_job(job_id: str, request: Request, service: Served, page: int = 1) -> Response:
    job = service.database.jobs.get(job_id)
    shown = Numbered.nearest(page, _ITEMS_A_PAGE, job.total)
    items = service.database.browsing.job_items(job.id, offset=shown.start, limit=shown.size)
    target = service.resolve_target(job.target)
    return html_page(request, "job.html", job=job, items=items, shown=shown, target=target)


@submitting.post("/jobs")
def submit_job(request: Request, heavy: Heavy, caller: Caller, form: Posted) -> Response:
    typed, upload = filled_in(form, JOB_FIELDS), uploaded(form)
    try:
        job = submit_form(heavy, typed, upload, caller.name)
    except REFUSALS as error:
        status, sentence = complaint(error)
        lost_file = upload.name if upload else None
        return _jobs_page(request, heavy.service, typed, status=status, error=sentence, lost_file=lost_file)
    return redirect(request, f"/jobs/{job.id}")


@submitting.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, request: Request, service: Served) -> Response:
    service.database.jobs.cancel(job_id)
    return redirect(request, "/jobs")


def _jobs_page(
    request: Request,
    service: ServiceState,
    typed: Typed,
    *,
    cursor: str | None = None,
    status: int = 200,
    error: str | None = None,
    lost_file: str | None = None,
) -> Response:
    summaries = service.database.targets.summaries()
    return html_page(
        request,
        "jobs.html",
        status,
        page=service.database.jobs.page(cursor=cursor, limit=_JOBS_A_PAGE),
        cursor=cursor,
        previous=cursor and service.database.browsing.jobs_before(cursor, _JOBS_A_PAGE),
        targets=tuning_choices(summaries, service.default_target),
        by_id={each.target.id: each.target for each in summaries},
        usual=service.settings.tuning,
        form_id=secrets.token_hex(16),
        typed=typed,
        error=error,
        lost_file=lost_file,
    )
