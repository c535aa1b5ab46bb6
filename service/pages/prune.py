"""Removing a target, a label or old history: a preview, then a form that confirms exactly that."""

from typing import Annotated

from fastapi import Query, Request, Response

from gemmtune.errors import Refused
from gemmtune.model.pruning import PruneRequest
from gemmtune.service.pages.forms import REFUSALS, Posted, Typed, complaint, filled_in, validated
from gemmtune.service.pages.menus import label_choices, target_choices
from gemmtune.service.pages.responses import html_page, redirect
from gemmtune.service.pages.serving import page_router
from gemmtune.service.routing import Caller, Served
from gemmtune.service.state import ServiceState

# Without `confirmation`, so that no link can remove anything.
_FIELDS = ("target", "label", "history_days")

router = page_router("admin")


@router.get("/prune")
def preview(
    request: Request, service: Served, caller: Caller, removed: Annotated[int | None, Query(ge=0)] = None
) -> Response:
    return _page(request, service, caller.name, filled_in(request.query_params, _FIELDS), removed=removed)


@router.post("/prune")
def confirm(request: Request, service: Served, caller: Caller, form: Posted) -> Response:
    typed, confirmation = filled_in(form, _FIELDS), filled_in(form, ["confirmation"])
    try:
        if not confirmation:
            raise Refused("Nothing was removed. See what would go, and confirm it.")
        pruned = service.prune(validated(PruneRequest, typed | confirmation), caller=caller.name)
    except REFUSALS as error:
        return _page(request, service, caller.name, typed, *complaint(error))
    return redirect(request, "/prune", removed=sum(each.current + each.earlier for each in pruned.targets))


def _page(
    request: Request,
    service: ServiceState,
    caller: str,
    typed: Typed,
    status: int = 200,
    error: str | None = None,
    *,
    removed: int | None = None,
) -> Response:
    try:
        shown = service.prune(validated(PruneRequest, typed), caller=caller) if typed else None
    except REFUSALS as refusal:
        shown, (status, error) = None, complaint(refusal)
    return html_page(
        request,
        "prune.html",
        status,
        targets=target_choices(service.database.targets.all()),
        labels=label_choices(service.database),
        typed=typed,
        shown=shown,
        removed=removed,
        error=error,
    )
