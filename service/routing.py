"""Routes that check the caller's role, read the body within its limits, and fit the answer to the caller."""

from collections.abc import Callable, Coroutine, Iterable
from itertools import chain
from typing import Annotated, Any, ClassVar, cast

from fastapi import APIRouter, Depends, Request, Response, params
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from more_itertools import chunked
from pydantic import BaseModel

from gemmtune.model import Role
from gemmtune.model.features import FEATURES, Features
from gemmtune.model.wire import ProblemDetails
from gemmtune.service.access import Identity
from gemmtune.service.features import declared_by, for_own_problem, restrict_response, understood_json
from gemmtune.service.limits import LimitedRequest
from gemmtune.service.state import ServiceState

Handler = Callable[[Request], Coroutine[Any, Any, Response]]

_LINES_A_CHUNK = 200


def state_of(request: Request) -> ServiceState:
    return cast(ServiceState, request.app.state.service)


async def hung_up(request: Request) -> None:
    """Return when the caller closes its connection."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


# FastAPI would send plain functions to its thread pool.
async def _served(request: Request) -> ServiceState:
    return state_of(request)


async def _caller(request: Request) -> Identity:
    return cast(Identity, request.user)


async def _known(request: Request) -> Features:
    return declared_by(request)


Known = Annotated[Features, Depends(_known)]
Served = Annotated[ServiceState, Depends(_served)]
Caller = Annotated[Identity, Depends(_caller)]


class GuardedRoute(APIRoute):
    """A dependency could not do this: FastAPI reads the whole body before it runs one."""

    roles: ClassVar[tuple[Role, ...]] = ("read",)
    takes_uploads: ClassVar[bool] = False
    # For routes that pass stored JSON on, and so can restrict it more cheaply themselves.
    restricts_own_answers: ClassVar[bool] = False

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()
        takes_json = self.body_field is not None and not isinstance(self.body_field.field_info, params.Form)
        # A caller evidently understands a problem that it sends, but not what a result's id stands for.
        body = self.body_field and self.body_field.field_info.annotation
        takes_problems = not {"problem", "problems"}.isdisjoint(getattr(body, "model_fields", ()))

        async def guarded(request: Request) -> Response:
            request.user.require(*self.roles)
            settings = state_of(request).settings
            max_bytes = settings.max_upload_bytes if self.takes_uploads else settings.max_body_bytes
            limited = LimitedRequest(request, max_bytes)
            if takes_json:
                await limited.require_json()
            response = await self.shortcut(limited) or await handle(limited)
            if self.response_model and not self.restricts_own_answers and _has_json_body(response):
                known = declared_by(request)
                if known != FEATURES:
                    restrict_response(
                        response, self.response_model, for_own_problem(known) if takes_problems else known
                    )
            return response

        return guarded

    async def shortcut(self, request: Request) -> Response | None:
        """A subclass may answer here, before the body is parsed."""
        return None


class RawJsonRoute(GuardedRoute):
    restricts_own_answers = True


def _has_json_body(response: Response) -> bool:
    return response.media_type == "application/json" and bool(response.body)


def guarded_router(
    *roles: Role, uploads: bool = False, route_class: type[GuardedRoute] = GuardedRoute, **options: Any
) -> APIRouter:
    """A router for callers who have any of `roles`. Further options go to `APIRouter`."""
    needs = f"Role: {' or '.join(roles)}."
    return APIRouter(
        route_class=type(route_class.__name__, (route_class,), {"roles": roles, "takes_uploads": uploads}),
        responses={
            "4XX": {"model": ProblemDetails, "description": f"Refused. {needs}"},
            "503": {"model": ProblemDetails, "description": "The database is down."},
        },
        **options,
    )


class JsonLines(StreamingResponse):
    media_type = "application/jsonl"

    def __init__(self, values: Iterable[BaseModel], known: Features, status_code: int = 200) -> None:
        chunks = (
            "\n".join([*lines, ""]) for lines in chunked(understood_json(values, known), _LINES_A_CHUNK)
        )
        # The first rows are read now, while a failure can still choose the status.
        super().__init__(chain([next(chunks, "")], chunks), status_code)
