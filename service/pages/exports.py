"""Downloading a backup or an export, and seeing first what it holds and leaves out."""

import base64
import re

from fastapi import Request, Response

from gemmtune.errors import NotFound, Refused
from gemmtune.formats.exports import FORMATS
from gemmtune.model import ResultFilter, Target
from gemmtune.service.heavy_work import Heavy, HeavyWork
from gemmtune.service.pages.backup_preview import first_lines
from gemmtune.service.pages.forms import Posted, Typed, filled_in, uploaded, validated
from gemmtune.service.pages.menus import label_choices, target_choices
from gemmtune.service.pages.responses import html_page, redirect
from gemmtune.service.pages.serving import page_router
from gemmtune.service.routes.files import ExportQuery, export_download, export_preview
from gemmtune.service.routing import Served

_SELECTION = ("target", "label")
# A preview's own form carries the file on to the download, in a text field, which holds at most 1 MiB.
_MAX_CARRIED_BYTES = 512 << 10

router = page_router("read", uploads=True)


@router.get("/exports")
def list_exports(request: Request, service: Served) -> Response:
    summaries = service.database.targets.summaries()
    fullest = {"target": summaries[0].target.id} if summaries else {}
    return html_page(
        request,
        "exports.html",
        summaries=summaries,
        targets=target_choices(each.target for each in summaries),
        backends={each.target.id: each.target.backend for each in summaries},
        labels=label_choices(service.database),
        formats=FORMATS,
        typed=fullest | filled_in(request.query_params, _SELECTION),
    )


@router.post("/exports/{name}")
def download(name: str, heavy: Heavy, form: Posted) -> Response:
    query = validated(ExportQuery, filled_in(form, [*_SELECTION, "allow_unconfirmed"]))
    response = export_download(heavy, name, _users_file(name, form), query)
    filename = _filename(name, _target(heavy, name, query), query.label)
    response.headers["Content-Disposition"] = f'attachment; filename="{filename}"'
    return response


@router.get("/exports/{name}/preview")
def show_preview(name: str, request: Request, heavy: Heavy) -> Response:
    return _preview_page(request, heavy, name, filled_in(request.query_params, _SELECTION), b"")


@router.post("/exports/{name}/preview")
def ask_for_preview(name: str, request: Request, heavy: Heavy, form: Posted) -> Response:
    """Only a preview that needs no file can have an address."""
    typed = filled_in(form, _SELECTION)
    if content := _users_file(name, form):
        return _preview_page(request, heavy, name, typed, content)
    return redirect(request, f"/exports/{name}/preview", **typed)


def _preview_page(request: Request, heavy: HeavyWork, name: str, typed: Typed, content: bytes) -> Response:
    _check_name(name)
    database, chosen = heavy.service.database, FORMATS[name]
    # A preview is not a file to load, and says that its rows are unconfirmed.
    query = validated(ExportQuery, {**typed, "allow_unconfirmed": True})
    target = _target(heavy, name, query)
    shared = {"name": name, "format": chosen, "target": target, "label": query.label}
    if chosen.exporter is None:
        matches = database.browsing.count(ResultFilter(target=query.target, label=query.label))
        lines = heavy.run(first_lines, database, target, query.label)
        return html_page(request, "backup_preview.html", matches=matches, lines=lines, **shared)
    preview = export_preview(heavy, name, content, query) if content or not chosen.needs_file else None
    carried = base64.urlsafe_b64encode(content).decode() if len(content) <= _MAX_CARRIED_BYTES else ""
    return html_page(request, "export_preview.html", preview=preview, carried=carried, **shared)


def _check_name(name: str) -> None:
    if name not in FORMATS:
        raise NotFound(f"there is no format {name[:40]!r}; there are {', '.join(FORMATS)}")


def _target(heavy: HeavyWork, name: str, query: ExportQuery) -> Target | None:
    """None for a backup of all targets."""
    is_of_all = FORMATS[name].exporter is None and not query.target
    return None if is_of_all else heavy.service.resolve_target(query.target)


def _users_file(name: str, form: Posted) -> bytes:
    """All formats share one form, so a file that was chosen for one of them is sent with the others too."""
    _check_name(name)
    if not FORMATS[name].needs_file:
        return b""
    if upload := uploaded(form):
        return upload.content
    try:
        return base64.urlsafe_b64decode(filled_in(form, ["carried"]).get("carried", ""))
    except ValueError as error:
        raise Refused("The file did not arrive whole; choose it again.") from error


def _filename(name: str, target: Target | None, label: str | None) -> str:
    """The usual name stays at the end, as PyTorch takes a file's last digit for the GPU's number."""
    about = [target.device_name[:40], target.id[:9]] if target else ["all targets"]
    words = re.findall("[a-z0-9]+", " ".join([*about, (label or "")[:40]]).lower())
    return "-".join([*words, FORMATS[name].filename])
