"""Templates and the files beside them. Everything that a template prints is escaped."""

from datetime import UTC, datetime
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from gemmtune import __version__, evidence, units
from gemmtune.service.pages import plots

_PACKAGE = "gemmtune.service.pages"
_AGES_S = (("d", 86_400), ("h", 3600), ("min", 60))


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(context)


@cache
def asset(name: str) -> str:
    return (files(_PACKAGE) / "static" / name).read_text(encoding="utf-8")


def _ago(time: datetime) -> str:
    age_s = (datetime.now(UTC) - time).total_seconds()
    return next(
        (f"{age_s // span_s:.0f} {unit} ago" for unit, span_s in _AGES_S if age_s >= span_s), "just now"
    )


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
    environment.globals.update(version=__version__, asset=asset, evidence=evidence, plots=plots)
    environment.filters.update(
        ago=_ago,
        bytes=units.format_bytes,
        counted=units.counted,
        figure=units.figure,
        ratio=units.ratio,
        thousands="{:,}".format,
    )
    return environment
