"""Submitting, watching and cancelling jobs, and downloading what they found."""

import io
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Annotated, BinaryIO

from fastapi import Depends, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile

from gemmtune.errors import GemmtuneError
from gemmtune.formats.exports import FORMATS
from gemmtune.formats.readers import ReadOptions, Workload, read_workload
from gemmtune.model import Settings, Target, explain
from gemmtune.model.fleet import Job, NotFound, Refused
from gemmtune.model.wire import MAX_JOB_PROBLEMS
from gemmtune.service.pages.serving import filled_in, html_page, page_router, root_of, target_choices
from gemmtune.service.refusal import as_refusal
from gemmtune.service.replica import Replica
from gemmtune.service.routes.files import download
from gemmtune.service.routing import Caller, Served

_JOBS_A_PAGE = 20
_MOST_ITEMS = 300
_ITEM_ORDER = ("failed", "running", "done", "queued", "cancelled")
_READING_FIELDS = ("dtype", "trans", "tokens", "tp", "table")

reading = page_router("read", uploads=True)
submitting = page_router("submit", uploads=True)


async def _form(request: Request) -> AsyncIterator[FormData]:
    async with request.form(max_files=1, max_fields=20) as form:
        yield form


Posted = Annotated[FormData, Depends(_form)]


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
        workload = _read(typed, _uploaded(form), target, service.settings.max_upload_bytes)
        job = service.submit(target, workload.demands, settings, created_by=caller.name)
    except ValidationError as error:
        return _jobs_page(request, service, typed, status=422, error=explain(error))
    except GemmtuneError as error:
        refusal = as_refusal(error)
        return _jobs_page(request, service, typed, status=refusal.status_code, error=refusal.detail)
    # What was assumed or skipped is not stored, so a redirect would lose it.
    if remarks := workload.report():
        return _job_page(request, service, job, remarks)
    return RedirectResponse(f"{root_of(request)}/jobs/{job.id}", 303)


@submitting.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, request: Request, service: Served) -> Response:
    service.database.jobs.cancel(job_id)
    return RedirectResponse(f"{root_of(request)}/jobs", 303)


@reading.post("/exports/{name}")
def download_export(name: str, target: str, service: Served, form: Posted) -> Response:
    users_file = _uploaded(form)
    return download(
        service.database,
        name,
        service.resolve_target(target),
        users_file.file.read() if users_file else None,
        allow_unverified=service.settings.allow_unverified,
    )


def _uploaded(form: FormData) -> UploadFile | None:
    upload = form.get("file")
    return upload if isinstance(upload, UploadFile) and upload.filename else None


def _read(typed: Mapping[str, str], upload: UploadFile | None, target: Target, max_bytes: int) -> Workload:
    options = ReadOptions.model_validate({**filled_in(typed, _READING_FIELDS), "target": target})
    # Streams only: the reader would take a string for the name of a file on this machine.
    sources: list[BinaryIO] = [upload.file] if upload else []
    if "shapes" in typed:
        sources.append(io.BytesIO(typed["shapes"].replace(",", "\n").encode()))
    if not sources:
        raise Refused("There is nothing to tune: type a shape such as 4096x128x4096, or choose a file.")
    return read_workload(*sources, options=options, max_bytes=max_bytes, max_problems=MAX_JOB_PROBLEMS)


def _jobs_page(
    request: Request,
    service: Replica,
    typed: Mapping[str, str],
    *,
    cursor: str | None = None,
    status: int = 200,
    error: str | None = None,
) -> Response:
    targets = service.database.targets.all()
    try:
        target: Target | None = service.resolve_target(typed.get("target"))
    except (NotFound, Refused):
        target = targets[0] if targets else None
    return html_page(
        request,
        "jobs.html",
        status,
        page=service.database.jobs.page(cursor=cursor, limit=_JOBS_A_PAGE),
        cursor=cursor,
        target=target,
        targets=target_choices(targets),
        names={each.id: each.device_name for each in targets},
        formats=FORMATS,
        budget_s=service.settings.tuning.budget_s,
        typed=typed,
        error=error,
    )


def _job_page(request: Request, service: Replica, job: Job, remarks: Sequence[str] = ()) -> Response:
    items = sorted(service.database.jobs.items(job.id), key=lambda item: _ITEM_ORDER.index(item.state))
    target = service.resolve_target(job.target)
    return html_page(request, "job.html", job=job, items=items[:_MOST_ITEMS], target=target, remarks=remarks)
