"""What all pages share on the server: their headers, their context, and errors as pages too."""

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Annotated, BinaryIO, get_args

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from gemmtune.errors import GemmtuneError
from gemmtune.model import DType, Role, Target
from gemmtune.service.errors import as_http_error
from gemmtune.service.pages.rendering import render
from gemmtune.service.routing import GuardedRoute, Handler, guarded_router

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


class _PageRoute(GuardedRoute):
    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def handle_as_page(request: Request) -> Response:
            try:
                response = await handle(request)
            except (GemmtuneError, HTTPException, RequestValidationError) as error:
                refusal = as_http_error(error)
                context = {"title": refusal.problem.title, "detail": refusal.detail}
                response = html_page(request, "error.html", refusal.status_code, **context)
                response.headers.update(refusal.headers or {})
            response.headers.update(_HEADERS)
            return response

        return handle_as_page


def page_router(role: Role, *, uploads: bool = False) -> APIRouter:
    return guarded_router(role, uploads=uploads, route_class=_PageRoute, include_in_schema=False)


def root_of(request: Request) -> str:
    """The path under which a proxy publishes the service; usually empty."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def html_page(request: Request, template: str, status: int = 200, /, **context: object) -> Response:
    root = root_of(request)
    shared = {
        "root": root,
        "address": str(request.base_url).rstrip("/"),
        "link": lambda result_id: f"{root}/results/{result_id}",
        "may_submit": request.user.may("submit"),
        "dtypes": list(get_args(DType)),
    }
    return HTMLResponse(render(template, **shared, **context), status)


async def _form(request: Request) -> AsyncIterator[FormData]:
    async with request.form(max_files=1, max_fields=20) as form:
        yield form


Posted = Annotated[FormData, Depends(_form)]


def uploaded(form: FormData) -> BinaryIO | None:
    """The form's file. With none chosen, a browser sends one without a name."""
    upload = form.get("file")
    return upload.file if isinstance(upload, UploadFile) and upload.filename else None


def filled_in(fields: Mapping[str, object], names: Iterable[str]) -> dict[str, str]:
    """The named text fields that are not blank: a browser sends the blank ones too."""
    texts = ((name, fields.get(name)) for name in names)
    return {name: text.strip() for name, text in texts if isinstance(text, str) and text.strip()}


def target_choices(targets: Iterable[Target]) -> list[tuple[str, str]]:
    """Options for a menu. The id tells apart two builds that report one version."""
    return [(target.id, f"{target.device_name} · {target.version} ({target.id[:9]})") for target in targets]
