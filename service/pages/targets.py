"""The list of targets, and the page of one with its labels, workers and clients."""

from fastapi import Request, Response
from more_itertools import map_reduce

from gemmtune.errors import NotFound
from gemmtune.service.pages.paging import Numbered
from gemmtune.service.pages.responses import html_page
from gemmtune.service.pages.serving import page_router
from gemmtune.service.routing import Served

_TARGETS_A_PAGE = 50
_MOST_CLIENTS = 300

router = page_router("read")


@router.get("/targets")
def list_targets(request: Request, service: Served, search: str = "", page: int = 1) -> Response:
    words = search.casefold().split()
    summaries = [
        each
        for each in service.database.targets.summaries()
        if all(word in f"{each.target} {each.target.id}".casefold() for word in words)
    ]
    shown = Numbered.nearest(page, _TARGETS_A_PAGE, len(summaries))
    return html_page(
        request,
        "targets.html",
        summaries=summaries[shown.start : shown.end],
        labels=map_reduce(service.database.labels.all(), lambda label: label.target),
        shown=shown,
        search=search.strip(),
    )


@router.get("/targets/{name}")
def show_target(name: str, request: Request, service: Served) -> Response:
    database, target = service.database, service.resolve_target(name)
    summary = next((each for each in database.targets.summaries() if each.target == target), None)
    if summary is None:
        raise NotFound(f"the target {target.id} has just been pruned")
    return html_page(
        request,
        "target.html",
        summary=summary,
        labels=[label for label in database.labels.all() if label.target == target.id],
        workers=[worker for worker in database.workers.all() if worker.target == target],
        clients=database.clients.all(target.id, limit=_MOST_CLIENTS),
        most_clients=_MOST_CLIENTS,
    )
