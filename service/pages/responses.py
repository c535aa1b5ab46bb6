"""A template as a response, with what every page shows and the headers that every page has."""

from collections.abc import Mapping
from typing import get_args
from urllib.parse import urlencode

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Scope

from gemmtune.model import DType
from gemmtune.model.wire import ProblemDetails
from gemmtune.service.pages.rendering import render, style_hash
from gemmtune.service.pages.wording import reworded

HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'self' 'sha256-{style_hash()}'; script-src 'self'; "
        "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}
_FOR_PROGRAMS = ("/v1/", "/metrics", "/healthz", "/readyz", "/openapi.json")


def address_of(request: Request, path: str, /, **query: object) -> str:
    """Under the path at which a proxy publishes the service. Blank parameters are left out."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return _root(request.scope) + path + (f"?{given}" if given else "")


def redirect(request: Request, path: str, /, **query: object) -> Response:
    """The answer to a form that changed something, so that a reload does not send it again."""
    return RedirectResponse(address_of(request, path, **query), 303)


def html_page(request: Request, template: str, status: int = 200, /, **context: object) -> Response:
    root, caller = _root(request.scope), request.scope.get("user")
    shared = {
        "root": root,
        "address": str(request.base_url).rstrip("/") if caller else "",
        "url": lambda path, **query: address_of(request, path, **query),
        "link": lambda result_id: f"{root}/results/{result_id}",
        "visitor": caller,
        "may_submit": caller and caller.may("submit"),
        "is_admin": caller and caller.may("admin"),
        "dtypes": list(get_args(DType)),
        "error": None,
    }
    return HTMLResponse(render(template, **shared | context), status, HEADERS)


def wants_page(scope: Scope) -> bool:
    """Whether this is a browser that shows what it gets. Some HTTP libraries ask for HTML too."""
    is_api = scope["path"].removeprefix(_root(scope)).startswith(_FOR_PROGRAMS)
    return not is_api and "text/html" in Headers(scope=scope).get("accept", "")


def error_page(scope: Scope, problem: ProblemDetails, headers: Mapping[str, str] | None) -> Response:
    context = {"title": problem.title, "detail": reworded(problem.detail)}
    response = html_page(Request(scope), "error.html", problem.status, **context)
    response.headers.update(headers or {})
    return response


def _root(scope: Scope) -> str:
    return str(scope.get("root_path", "")).rstrip("/")
