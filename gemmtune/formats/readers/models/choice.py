"""Which reader lists a config's layers."""

import os
from dataclasses import replace

from gemmtune.formats.readers.errors import Unreadable
from gemmtune.formats.readers.model_config import Config, check_counts, package_for
from gemmtune.formats.readers.models import library
from gemmtune.formats.readers.models.builtin import read_builtin
from gemmtune.formats.readers.models.layers import Model
from gemmtune.model import explain

READER_VARIABLE = "GEMMTUNE_MODEL_READER"

_RECORD = "`gemmtune run --record` shows what it really runs"


def read_model(document: Config) -> Model:
    """By its library where that is installed and can build it, and else by the built-in reader."""
    check_counts(document)
    if _is_builtin_chosen():
        return _by_builtin(document, f"without {READER_VARIABLE}, the extra `models` reads the real layers")
    if not library.is_installed(package_for(document)):
        return _by_builtin(document, "install gemmtune with its `models` extra to read the real layers")
    try:
        return library.read_by_library(document)
    except library.NotBuilt as error:
        model = _by_builtin(document, _RECORD, f"{error}, and ")
        return replace(model, notes=(f"{error}, so the built-in reader is used", *model.notes))


def _is_builtin_chosen() -> bool:
    chosen = os.environ.get(READER_VARIABLE) or "auto"
    if chosen not in ("auto", "builtin"):
        raise Unreadable(f"{READER_VARIABLE} must be auto or builtin, not {chosen[:40]!r}")
    return chosen == "builtin"


def _by_builtin(document: Config, advice: str, earlier_cause: str = "") -> Model:
    try:
        return read_builtin(document, advice)
    except ValueError as error:
        raise ValueError(f"{earlier_cause}{explain(error)}; {advice}") from None
