"""Templates and the files beside them. Everything that a template prints is escaped."""

import base64
import hashlib
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from gemmtune import __version__, evidence, units
from gemmtune.service.pages import plots, wording

_PACKAGE = "gemmtune.service.pages"
_AGES_S = (("d", 86_400), ("h", 3600), ("min", 60))


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)


@cache
def asset(name: str) -> str:
    return (files(_PACKAGE) / "static" / name).read_text(encoding="utf-8")


@cache
def style_hash() -> str:
    """By which a content security policy allows the style sheet inside a page."""
    return base64.b64encode(hashlib.sha256(asset("style.css").encode()).digest()).decode()


def _from_now(time: datetime) -> str:
    age_s = (datetime.now(UTC) - time).total_seconds()
    for unit, span_s in _AGES_S:
        if abs(age_s) >= span_s:
            amount = f"{abs(age_s) // span_s:.0f} {unit}"
            return f"{amount} ago" if age_s > 0 else f"in {amount}"
    return "just now"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        version=__version__, asset=asset, evidence=evidence, plots=plots, fields=wording.FIELDS
    )
    environment.filters.update(
        from_now=_from_now,
        reworded=wording.reworded,
        bytes=units.format_bytes,
        counted=units.counted,
        figure=units.figure,
        ratio=units.ratio,
        thousands="{:,}".format,
    )
    return environment
