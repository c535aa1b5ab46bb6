"""Downloading an export, and seeing first what it would leave out."""

from collections.abc import Iterator

from fastapi import Request, Response

from gemmtune.formats.exports import Export, NotExportable
from gemmtune.service.pages.serving import Posted, html_page, page_router, uploaded
from gemmtune.service.routes.files import ExportQuery, attachment, export_upload
from gemmtune.service.routing import Served

_MOST_PREVIEW_ROWS = 100

router = page_router("read", uploads=True)


@router.post("/exports/{name}")
def download_export(name: str, target: str, service: Served, form: Posted) -> Response:
    query = ExportQuery(allow_unconfirmed="allow_unconfirmed" in form)
    return attachment(name, _export(name, target, service, form, query))


@router.post("/exports/{name}/preview")
def preview_export(name: str, target: str, request: Request, service: Served, form: Posted) -> Response:
    # A preview is not a file to load, and says that its rows are unconfirmed.
    made = _export(name, target, service, form, ExportQuery(allow_unconfirmed=True))
    if not isinstance(made, Export):
        raise NotExportable("a backup leaves nothing out, so it has no preview")
    return html_page(request, "export.html", export=made, most_rows=_MOST_PREVIEW_ROWS)


def _export(
    name: str, target: str, service: Served, form: Posted, query: ExportQuery
) -> Export | Iterator[str]:
    upload = uploaded(form)
    data = upload.read() if upload else b""
    return export_upload(service, name, service.resolve_target(target), data, query)
