"""Routers for pages, whose refusals are pages too."""

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from gemmtune.errors import GemmtuneError
from gemmtune.model import Role
from gemmtune.service.errors import as_http_error
from gemmtune.service.pages.responses import HEADERS, error_page
from gemmtune.service.routing import GuardedRoute, Handler, guarded_router


class _PageRoute(GuardedRoute):
    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def handle_as_page(request: Request) -> Response:
            try:
                response = await handle(request)
            except (GemmtuneError, HTTPException, RequestValidationError) as error:
                refusal = as_http_error(error)
                response = error_page(request.scope, refusal.problem, refusal.headers)
            response.headers.update(HEADERS)
            return response

        return handle_as_page


def page_router(role: Role, *, uploads: bool = False) -> APIRouter:
    return guarded_router(role, uploads=uploads, route_class=_PageRoute, include_in_schema=False)
