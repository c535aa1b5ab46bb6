"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import cache
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from gemmtune import __version__
from gemmtune.cache import Database
from gemmtune.service.access import Access
from gemmtune.service.background import running_background_tasks
from gemmtune.service.errors import MEDIA_TYPE, refuse_with_problem_json
from gemmtune.service.middleware import AccessMiddleware
from gemmtune.service.pages import routes as pages
from gemmtune.service.routes import files, housekeeping, jobs, operations, solutions, solve, targets, workers
from gemmtune.service.settings import ServiceSettings
from gemmtune.service.state import ServiceState

# Routes are tried in order, so lookups come first.
ROUTERS = [
    *solve.ROUTERS,
    *solutions.ROUTERS,
    *jobs.ROUTERS,
    *targets.ROUTERS,
    *workers.ROUTERS,
    *housekeeping.ROUTERS,
    *files.ROUTERS,
    *operations.ROUTERS,
    *pages.ROUTERS,
]


def create_app(database: Database, settings: ServiceSettings | None = None) -> FastAPI:
    """The service over an open database, which the caller closes. Its state is `app.state.service`."""
    service = ServiceState(database, settings or ServiceSettings())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(service):
            async with running_background_tasks(service):
                yield

    app = FastAPIOffline(
        title="gemmtune",
        version=__version__,
        summary="The fastest checked kernel for each GEMM, for every machine with the same GPU and library.",
        lifespan=lifespan,
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},
        separate_input_output_schemas=False,
    )
    app.state.service = service
    access = Access(service.authenticate, require_token=service.settings.require_token)
    app.add_middleware(AccessMiddleware, access=access, metrics=service.metrics)
    refuse_with_problem_json(app)
    for router in ROUTERS:
        app.include_router(router)
    generate = app.openapi
    app.openapi = cache(lambda: _completed(generate()))  # type: ignore[method-assign]
    return app


def _completed(schema: dict[str, Any]) -> dict[str, Any]:
    """Add what FastAPI cannot see: the middleware's tokens, and the media type of refusals."""
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"token": []}, {}]
    for operations_by_method in schema["paths"].values():
        for operation in operations_by_method.values():
            for status, response in operation["responses"].items():
                if status[0] in "45" and "content" in response:
                    response["content"] = {MEDIA_TYPE: next(iter(response["content"].values()))}
    return schema
