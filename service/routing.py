"""Routes that check the caller's role, read the body within its limits, and fit the answer to the caller."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Annotated, Any, ClassVar, cast

from fastapi import APIRouter, Depends, Request, Response, params
from fastapi.routing import APIRoute
from pydantic import BaseModel

from gemmtune.model import Role
from gemmtune.model.features import FEATURES, Features
from gemmtune.model.wire import ProblemDetails
from gemmtune.service.access import Identity
from gemmtune.service.features import declared_by, for_own_problem, restrict_response, understood_json
from gemmtune.service.limits import LimitedRequest
from gemmtune.service.state import ServiceState
from gemmtune.service.streaming import StreamedLines

Handler = Callable[[Request], Coroutine[Any, Any, Response]]


def state_of(request: Request) -> ServiceState:
    return cast(ServiceState, request.app.state.service)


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
        model = body if isinstance(body, type) and issubclass(body, BaseModel) else None

        async def guarded(request: Request) -> Response:
            request.user.require(*self.roles)
            service = state_of(request)
            settings = service.settings
            max_bytes = settings.max_upload_bytes if self.takes_uploads else settings.max_body_bytes
            # Each kind of route has its own budget, so that a reader's uploads cannot keep results out.
            with service.body_budgets[self.roles, self.takes_uploads].share() as hold:
                limited = LimitedRequest(request, max_bytes, hold, model)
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


class JsonLines(StreamedLines):
    def __init__(self, values: Iterable[BaseModel], known: Features, status_code: int = 200) -> None:
        super().__init__((f"{line}\n" for line in understood_json(values, known)), status_code)
