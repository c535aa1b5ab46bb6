"""Submitting, watching and cancelling jobs."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import BinaryIO

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from gemmtune.errors import GemmtuneError, Refused
from gemmtune.formats.exports import FORMATS
from gemmtune.formats.readers import ReadOptions, Workload, parse_shape, read_workload
from gemmtune.model import Job, Settings, Target, explain
from gemmtune.model.schedule import by_importance
from gemmtune.model.wire import MAX_JOB_PROBLEMS
from gemmtune.service.errors import HttpError, as_http_error
from gemmtune.service.pages.serving import (
    Posted,
    filled_in,
    html_page,
    page_router,
    root_of,
    target_choices,
    uploaded,
)
from gemmtune.service.routing import Caller, Served
from gemmtune.service.state import ServiceState

_JOBS_A_PAGE = 20
_MOST_ITEMS = 300
_ITEM_ORDER = ("failed", "running", "done", "queued", "cancelled")
_BETWEEN_SHAPES = re.compile(r"(?<=\d)[,;\s]+(?=\d)")
_READING_FIELDS = ("dtype", "trans", "tokens", "tp", "table")

reading = page_router("read")
submitting = page_router("submit", uploads=True)


@reading.get("/jobs")
def list_jobs(request: Request, service: Served, cursor: str | None = None) -> Response:
    return _jobs_page(request, service, filled_in(request.query_params, ["target"]), cursor=cursor or None)


@reading.get("/jobs/{job_id}")
def show_job(job_id: str, request: Request, service: Served) -> Response:
    return _job_page(request, service, service.database.jobs.get(job_id))


@submitting.post("/jobs")
def submit_job(request: Request, service: Served, caller: Caller, form: Posted) -> Response:
    typed = filled_in(form, ["shapes", "target", "budget_s", *_READING_FIELDS])
    try:
        target = service.resolve_target(typed.get("target"))
        settings = Settings.model_validate(
            {**dict(service.settings.tuning), **filled_in(typed, ["budget_s"])}
        )
        workload = _read(typed, uploaded(form), target, service.settings.max_upload_bytes)
        quick_sweeps = "budget_s" not in typed and service.settings.tuning == Settings()
        job = service.submit(
            target,
            by_importance(workload.demands),
            settings,
            quick_sweeps=quick_sweeps,
            created_by=caller.name,
        )
    except ValueError as error:
        return _jobs_page(request, service, typed, status=422, error=explain(error))
    except (GemmtuneError, HttpError) as error:
        refusal = as_http_error(error)
        return _jobs_page(request, service, typed, status=refusal.status_code, error=refusal.detail)
    # What was assumed or skipped is not stored, so a redirect would lose it.
    if remarks := workload.report():
        return _job_page(request, service, job, remarks)
    return RedirectResponse(f"{root_of(request)}/jobs/{job.id}", 303)


@submitting.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, request: Request, service: Served) -> Response:
    service.database.jobs.cancel(job_id)
    return RedirectResponse(f"{root_of(request)}/jobs", 303)


def _read(typed: Mapping[str, str], upload: BinaryIO | None, target: Target, max_bytes: int) -> Workload:
    options = ReadOptions.model_validate({**filled_in(typed, _READING_FIELDS), "target": target})
    # Streams only: the reader would take a string for the name of a file on this machine.
    sources = [upload] if upload else []
    if "shapes" in typed:
        sources.append(_shape_list(typed["shapes"], options))
    if not sources:
        raise Refused("There is nothing to tune: type a shape such as 4096x128x4096, or choose a file.")
    return read_workload(*sources, options=options, max_bytes=max_bytes, max_problems=MAX_JOB_PROBLEMS)


def _shape_list(text: str, options: ReadOptions) -> BinaryIO:
    """In a file a bad line is skipped; a mistyped shape should be sent back instead."""
    shapes = _BETWEEN_SHAPES.split(text.strip(",; "))
    for shape in shapes:
        parse_shape(shape, options)
    return io.BytesIO("\n".join(shapes).encode())


def _jobs_page(
    request: Request,
    service: ServiceState,
    typed: Mapping[str, str],
    *,
    cursor: str | None = None,
    status: int = 200,
    error: str | None = None,
) -> Response:
    targets = service.database.targets.all()
    try:
        target: Target | None = service.resolve_target(typed.get("target"))
    except HttpError:  # there are several, or none
        target = targets[0] if targets else None
    return html_page(
        request,
        "jobs.html",
        status,
        page=service.database.jobs.page(cursor=cursor, limit=_JOBS_A_PAGE),
        cursor=cursor,
        target=target,
        targets=target_choices(targets),
        by_id={each.id: each for each in targets},
        formats=FORMATS,
        budget_s=service.settings.tuning.budget_s,
        typed=typed,
        error=error,
    )


def _job_page(request: Request, service: ServiceState, job: Job, remarks: Sequence[str] = ()) -> Response:
    items = sorted(service.database.jobs.items(job.id), key=lambda item: _ITEM_ORDER.index(item.state))
    target = service.resolve_target(job.target)
    return html_page(request, "job.html", job=job, items=items[:_MOST_ITEMS], target=target, remarks=remarks)
