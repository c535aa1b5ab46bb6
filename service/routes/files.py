"""Files in and out: reading a workload, exporting and importing. A file travels as the raw request body."""

from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Request, Response
from pydantic import Field, ValidationError

from gemmtune.formats.exports import (
    FORMATS,
    Export,
    ExportOptions,
    Imported,
    export_backup,
    format_named,
)
from gemmtune.formats.readers import ReadOptions
from gemmtune.model import Demand, Value, explain
from gemmtune.model.compatibility import is_understood
from gemmtune.model.features import HEADER
from gemmtune.model.labels import LabelName
from gemmtune.model.value import BigCount, Label
from gemmtune.service import file_work
from gemmtune.service.errors import HttpError
from gemmtune.service.features import declared_by
from gemmtune.service.heavy_work import MAX_WORK_S, Heavy, HeavyWork
from gemmtune.service.routing import Caller, guarded_router
from gemmtune.service.state import ServiceState
from gemmtune.service.streaming import StreamedLines
from gemmtune.units import counted

reading = guarded_router("read", uploads=True, tags=["files"])
importing = guarded_router("submit", uploads=True, tags=["files"])
ROUTERS = [reading, importing]

_BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_TAKES_FILE = {"requestBody": {"content": _BINARY}}
_GIVES_FILE: dict[int | str, Any] = {200: {"description": "The file, or its report.", "content": _BINARY}}


class ReadQuery(Value):
    """As the options of `gemmtune shapes`."""

    dtype: Label | None = None
    trans: Label | None = None
    groups: int | None = None
    scales: Label | None = None
    tokens: Label | None = None
    head_tokens: Label | None = None
    tp: int | Label | None = None
    ep: int | None = None
    fused: bool | None = None
    table: Label | None = None
    fp8: Label | None = None
    file_name: Label | None = Field(default=None, description="Some of AITER's tables show their kind there.")
    target: Label | None = Field(default=None, description="Decides the default type and what fp8 means.")

    def options(self, service: ServiceState) -> ReadOptions:
        target = service.resolve_target(self.target) if self.target else None
        try:
            return ReadOptions.model_validate(self.model_dump(exclude_none=True) | {"target": target})
        except ValidationError as error:
            raise HttpError(422, explain(error), field=str(error.errors()[0]["loc"][0])) from error


class ExportQuery(Value):
    target: Label | None = Field(default=None, description="Without one, jsonl holds all targets.")
    workspace_bytes: BigCount | None = Field(default=None, description="Default: the tool's usual.")
    label: LabelName | None = Field(default=None, description="Only the results with this label.")
    allow_unverified: bool = False
    allow_unconfirmed: bool = Field(
        default=False,
        description="Needed for `tunableop`, `aiter` and `migraphx`: the service has no GPU to confirm their "
        "rows, and one that does not fit gives wrong output.",
    )
    rows: Literal["keep", "replace", "discard"] = Field(
        default="keep",
        description="The uploaded file's rows: `replace` also replaces those that choose another library; "
        "`discard` takes only its validators, columns and keys.",
    )
    report: bool = Field(default=False, description="Answer with JSON: the file, and all that was left out.")

    def options(self, service: ServiceState) -> ExportOptions:
        return ExportOptions(
            replace=self.rows == "replace",
            workspace_bytes=self.workspace_bytes,
            allow_unverified=self.allow_unverified or service.settings.allow_unverified,
            allow_unconfirmed=self.allow_unconfirmed,
            label=self.label,
        )

    def order(self, service: ServiceState, name: str, upload: bytes) -> file_work.ExportOrder:
        target = service.resolve_target(self.target)
        return file_work.ExportOrder(name, target, self.options(service), upload, self.rows != "discard")


class Shapes(Value):
    demands: tuple[Demand, ...]
    formats: tuple[str, ...]
    not_understood: int = Field(description="Lines.")
    not_supported: int = Field(description="Lines.")
    report: list[str] = Field(description="What was assumed, and the first lines left out, with why.")


async def _raw_body(request: Request) -> bytes:
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise HttpError(
            415, "send the file itself as the body, as `curl --data-binary @FILE` does", field="body"
        )
    return await request.body()


Upload = Annotated[bytes, Depends(_raw_body)]


@reading.post("/v1/shapes", openapi_extra=_TAKES_FILE)
def read_shapes(request: Request, heavy: Heavy, query: Annotated[ReadQuery, Query()], body: Upload) -> Shapes:
    """The problems in a log, table or model config. Nothing is stored or tuned."""
    workload = heavy.read_workload(body, options=query.options(heavy.service))
    known, report = declared_by(request), workload.report()
    # The router takes these out of the answer, which must not pass for the whole workload.
    if withheld := [each.problem for each in workload.demands if not is_understood(each.problem, known)]:
        report.append(
            f"{counted(len(withheld), 'problem')} left out of this answer, such as {withheld[0]}; "
            f"to get them, send the header `{HEADER}: *`"
        )
    return Shapes(
        demands=workload.demands,
        formats=workload.formats,
        not_understood=workload.skipped_lines("not understood"),
        not_supported=workload.skipped_lines("not supported"),
        report=report,
    )


@reading.get("/v1/exports/{name}", response_model=Export, responses=_GIVES_FILE)
def export_new(heavy: Heavy, name: str, query: Annotated[ExportQuery, Query()]) -> Response:
    """The results as `jsonl`, `hipblaslt-override`, `aiter` or `migraphx`. No library confirms the rows."""
    return export_merged(heavy, name, query, b"")


@reading.post("/v1/exports/{name}", response_model=Export, responses=_GIVES_FILE, openapi_extra=_TAKES_FILE)
def export_merged(heavy: Heavy, name: str, query: Annotated[ExportQuery, Query()], body: Upload) -> Response:
    """The results merged into the uploaded file. `tunableop` needs one, for its validators."""
    if name not in FORMATS:
        raise HttpError(404, f"there is no such format; use one of {', '.join(FORMATS)}", field="name")
    return export_download(heavy, name, body, query)


@importing.post("/v1/imports", openapi_extra=_TAKES_FILE)
def import_upload(
    heavy: Heavy, caller: Caller, query: Annotated[ReadQuery, Query()], body: Upload
) -> Imported:
    """Take another tool's winners as first guesses, or, with the role admin, restore a `jsonl` backup."""
    service, may_restore = heavy.service, caller.may("admin")
    arguments = (service.database, body, query.options(service), may_restore)
    try:
        max_s = MAX_WORK_S if may_restore else service.settings.max_reading_s
        return heavy.run(file_work.import_upload, *arguments, max_s=max_s)
    except file_work.MayNotRestore:
        caller.require("admin")
        raise
    finally:
        service.changed()  # an import commits as it goes, so one that was stopped has changed things too


def export_download(heavy: HeavyWork, name: str, upload: bytes, query: ExportQuery) -> Response:
    """The file for `query.target`, merged into `upload`, which may be empty."""
    service, chosen = heavy.service, format_named(name)
    headers = {"Content-Disposition": f'attachment; filename="{chosen.filename}"'}
    if chosen.exporter is None:
        target = service.resolve_target(query.target) if query.target else None
        return StreamedLines(export_backup(service.database, target, query.label), headers=headers)
    made = heavy.run(file_work.download, service.database, query.order(service, name, upload), query.report)
    if query.report:
        return Response(made.content, media_type="application/json")
    counts = {"Gemmtune-Rows": str(made.rows), "Gemmtune-Left-Out": str(made.left_out)}
    return Response(made.content, 200, headers | counts, "application/octet-stream")


def export_preview(heavy: HeavyWork, name: str, upload: bytes, query: ExportQuery) -> file_work.Preview:
    """The start of what `export_download` would give, and what it would leave out."""
    return heavy.run(file_work.preview, heavy.service.database, query.order(heavy.service, name, upload))
