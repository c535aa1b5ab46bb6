"""Templates and the files beside them. Everything that a template prints is escaped."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from gemmtune import __version__, evidence, units
from gemmtune.service.pages import plots, wording

_PACKAGE = "gemmtune.service.pages"


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)


@cache
def asset(name: str) -> str:
    return (files(_PACKAGE) / "static" / name).read_text(encoding="utf-8")


@cache
def style_hash() -> str:
    """By which a content security policy allows the style sheet inside a page."""
    return base64.b64encode(hashlib.sha256(asset("style.css").encode()).digest()).decode()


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
        from_now=units.from_now,
        reworded=wording.reworded,
        bytes=units.format_bytes,
        counted=units.counted,
        figure=units.figure,
        ratio=units.ratio,
        thousands="{:,}".format,
    )
    return environment
