"""Submitting an old target's problems to the workers of a new one."""

from fastapi import Request, Response

from gemmtune.errors import Refused
from gemmtune.model.wire import RetuneRequest
from gemmtune.service.heavy_work import Heavy
from gemmtune.service.pages.forms import (
    REFUSALS,
    Posted,
    Typed,
    complaint,
    filled_in,
    tuning_settings,
    validated,
)
from gemmtune.service.pages.menus import label_choices, target_choices, tuning_choices
from gemmtune.service.pages.responses import html_page, redirect
from gemmtune.service.pages.serving import page_router
from gemmtune.service.routes.jobs import submit_retune
from gemmtune.service.routing import Caller, Served
from gemmtune.service.state import ServiceState

_REQUEST_FIELDS = ("source", "target", "label", "force")
_FIELDS = (*_REQUEST_FIELDS, "budget_s", "providers")

router = page_router("submit")


@router.get("/retune")
def show_form(request: Request, service: Served) -> Response:
    return _form_page(request, service, filled_in(request.query_params, _FIELDS))


@router.post("/retune")
def retune(request: Request, heavy: Heavy, caller: Caller, form: Posted) -> Response:
    typed = filled_in(form, _FIELDS)
    try:
        settings = tuning_settings(typed, heavy.service.settings.tuning)
        asked = validated(RetuneRequest, {**filled_in(typed, _REQUEST_FIELDS), "settings": settings})
        if asked.source == asked.target:
            raise Refused("The old target and the new one are the same; choose two different ones.")
        jobs = submit_retune(asked, heavy, caller).items
    except REFUSALS as error:
        return _form_page(request, heavy.service, typed, *complaint(error))
    return redirect(request, f"/jobs/{jobs[0].id}" if len(jobs) == 1 else "/jobs")


def _form_page(
    request: Request, service: ServiceState, typed: Typed, status: int = 200, error: str | None = None
) -> Response:
    summaries = service.database.targets.summaries()
    return html_page(
        request,
        "retune.html",
        status,
        sources=target_choices(each.target for each in summaries if each.results),
        targets=tuning_choices(summaries, service.default_target),
        labels=label_choices(service.database),
        usual=service.settings.tuning,
        typed=typed,
        error=error,
    )
