"""The front page, and the files that every page loads."""

from fastapi import Request, Response

from gemmtune.errors import NotFound
from gemmtune.service.pages.rendering import asset
from gemmtune.service.pages.responses import html_page
from gemmtune.service.pages.serving import page_router
from gemmtune.service.routing import Served

_MOST_WANTED = 10
_MOST_ROWS = 20
_MEDIA_TYPES = {
    "style.css": "text/css",
    "icon.svg": "image/svg+xml",
    **dict.fromkeys(("fetching.js", "forms.js", "live.js"), "text/javascript"),
}

router = page_router("read")


@router.get("/")
def overview(request: Request, service: Served) -> Response:
    summaries = service.database.targets.summaries()
    return html_page(
        request,
        "overview.html",
        summaries=summaries,
        by_id={summary.target.id: summary.target for summary in summaries},
        wanted=service.database.demand.most_wanted(_MOST_WANTED),
        workers=service.database.workers.all(),
        most_rows=_MOST_ROWS,
    )


@router.get("/static/{name}")
async def static(name: str) -> Response:
    if name not in _MEDIA_TYPES:
        raise NotFound(f"the pages have no file {name[:40]!r}")
    return Response(asset(name), media_type=_MEDIA_TYPES[name])
