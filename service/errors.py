"""Every error as `application/problem+json`, naming the field and what to do about it."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import Scope

from gemmtune.errors import (
    DatabaseUnavailable,
    DatabaseUnusable,
    GemmtuneError,
    LeaseLost,
    NotFound,
    NotUnderstood,
    QueueFull,
    Refused,
)
from gemmtune.model.misses import MissReason
from gemmtune.model.wire import FieldError, ProblemDetails
from gemmtune.service.pages.responses import error_page, wants_page

MEDIA_TYPE = "application/problem+json"

_MAX_FIELD_ERRORS = 10
_MAX_ECHO_CHARS = 200
_RETRY_AFTER_S = 2
_STATUSES: dict[type[Exception], int] = {NotFound: 404, NotUnderstood: 406, LeaseLost: 409, QueueFull: 429}
_PLAINER_MESSAGES = {
    "missing": "is required",
    "extra_forbidden": "is unknown, so remove it or check its spelling at /docs",
    "model_attributes_type": "must be a JSON object",
}

logger = logging.getLogger(__name__)


class HttpError(HTTPException):
    """A request that the service turns down."""

    def __init__(
        self,
        status: int,
        detail: str,
        *,
        field: str | None = None,
        errors: list[FieldError] | None = None,
        reason: MissReason | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        retry = {"Retry-After": str(_RETRY_AFTER_S)} if status in (429, 503) else {}
        super().__init__(status, detail, {**retry, **(headers or {})})
        self.problem = ProblemDetails(
            title=HTTPStatus(status).phrase,
            status=status,
            detail=detail,
            field=field,
            errors=errors,
            reason=reason,
        )

    def response(self) -> Response:
        return Response(self.problem.model_dump_json(), self.status_code, self.headers, MEDIA_TYPE)

    def response_for(self, scope: Scope) -> Response:
        """A page for a browser, unless it is at one of the API's addresses."""
        return error_page(scope, self.problem, self.headers) if wants_page(scope) else self.response()


def as_http_error(error: Exception) -> HttpError:
    match error:
        case HttpError():
            return error
        case RequestValidationError():
            return _invalid_fields(error)
        case HTTPException():
            detail = f"{error.detail}; /docs lists the routes and what they take"
            return HttpError(error.status_code, detail, headers=error.headers)
        case DatabaseUnavailable() | DatabaseUnusable():
            # The cause names the database's host, which is for the operator's eyes.
            logger.debug("no database for a request", extra={"cause": str(error)})
            return HttpError(503, "the service cannot use its database just now; try again shortly")
        case Refused():
            return HttpError(422, str(error), field=error.field or None)
        case GemmtuneError():
            return HttpError(_STATUSES.get(type(error), 422), str(error))
    return HttpError(500, "the service failed unexpectedly; its log has the cause")


def refuse_with_problem_json(app: FastAPI) -> None:
    async def respond(request: Request, error: Exception) -> Response:
        return as_http_error(error).response_for(request.scope)

    for kind in (HTTPException, RequestValidationError, GemmtuneError, Exception):
        app.add_exception_handler(kind, respond)


def _invalid_fields(error: RequestValidationError) -> HttpError:
    errors = [_field_error(item) for item in error.errors()[:_MAX_FIELD_ERRORS]]
    detail = "; ".join(f"{each.field}: {each.detail}" for each in errors)
    return HttpError(422, detail, field=errors[0].field, errors=errors)


def _field_error(item: Mapping[str, Any]) -> FieldError:
    part, *path = item["loc"]
    field = ".".join(str(step) for step in path if step not in ("<id>", "<object>"))
    detail = _PLAINER_MESSAGES.get(item["type"], item["msg"].removeprefix("Value error, "))
    return FieldError(field=field[:_MAX_ECHO_CHARS] or part, detail=detail)
