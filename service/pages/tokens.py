"""The list of tokens. Only the command line makes and revokes them."""

from fastapi import Request, Response

from gemmtune.service.pages.paging import Numbered
from gemmtune.service.pages.responses import html_page
from gemmtune.service.pages.serving import page_router
from gemmtune.service.routing import Served

_TOKENS_A_PAGE = 200

router = page_router("admin")


@router.get("/tokens")
def list_tokens(request: Request, service: Served, page: int = 1) -> Response:
    tokens = sorted(service.database.tokens.all(), key=lambda token: (token.state != "active", token.name))
    shown = Numbered.nearest(page, _TOKENS_A_PAGE, len(tokens))
    return html_page(request, "tokens.html", tokens=tokens[shown.start : shown.end], shown=shown)
