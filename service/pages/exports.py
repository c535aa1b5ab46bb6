"""Downloading an export, and seeing first what it would leave out."""

from fastapi import Request, Response

from gemmtune.formats.exports import ExportOptions, UsersFile, export_rows
from gemmtune.service.pages.serving import Posted, html_page, page_router, uploaded
from gemmtune.service.routes.files import download
from gemmtune.service.routing import Served

_MOST_PREVIEW_ROWS = 100

router = page_router("read", uploads=True)


@router.post("/exports/{name}")
def download_export(name: str, target: str, service: Served, form: Posted) -> Response:
    upload = uploaded(form)
    return download(
        service.database,
        name,
        service.resolve_target(target),
        upload.read() if upload else None,
        allow_unverified=service.settings.allow_unverified,
    )


@router.post("/exports/{name}/preview")
def preview_export(name: str, target: str, request: Request, service: Served, form: Posted) -> Response:
    upload = uploaded(form)
    options = ExportOptions(
        merge=UsersFile.read("the uploaded file", upload) if upload else None,
        allow_unverified=service.settings.allow_unverified,
    )
    export = export_rows(service.database, name, service.resolve_target(target), options)
    return html_page(request, "export.html", export=export, most_rows=_MOST_PREVIEW_ROWS)
