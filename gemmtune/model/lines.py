"""Results and guesses as the lines of a backup or a snapshot file, which release 0.1 may also read.

Its reader ignores unknown fields, gives up on the whole file at an unknown enum value, and skips any line
with a `backend`, which it takes for a guess. So a result that it would misread is given a `backend`, and
evidence that it would fail on is kept apart, under `newer`.
"""

from typing import Any

from pydantic_core import from_json, to_json

from gemmtune.errors import NotUnderstood
from gemmtune.model.compatibility import restrict
from gemmtune.model.features import NO_FEATURES
from gemmtune.model.guidance import Guess
from gemmtune.model.result import Result
from gemmtune.model.stored import StoredResult

_NEWER = "newer"


def format_line(record: Result | Guess, *, exclude: set[str] | None = None) -> str:
    """Without its line end."""
    text = record.model_dump_json(exclude=exclude)
    if isinstance(record, Guess):
        return text
    whole = from_json(text)
    try:
        seen = restrict(type(record), whole, NO_FEATURES)
    except NotUnderstood:
        return to_json(_marked(record, whole)).decode()
    newer = {name: whole[name] for name in seen if seen[name] is not whole[name]}
    return to_json({**whole, **seen, _NEWER: newer}).decode() if newer else text


def mark_if_misread(result: Result, fields: dict[str, Any]) -> dict[str, Any]:
    """The result's parsed JSON, with a `backend` if release 0.1 must skip it."""
    try:
        restrict(type(result), fields, NO_FEATURES)
    except NotUnderstood:
        return _marked(result, fields)
    return fields


def _marked(result: Result, fields: dict[str, Any]) -> dict[str, Any]:
    return {"backend": result.target.backend, **fields}


def split_line(line: str) -> tuple[type[StoredResult | Guess], dict[str, Any]]:
    """What a line holds, and its fields, ready for `compatibility.parse`. Raises ValueError."""
    fields: Any = from_json(line)
    if not isinstance(fields, dict) or not isinstance(newer := fields.pop(_NEWER, {}), dict):
        raise ValueError("each line must be a JSON object")
    if fields.keys() >= {"backend", "target"}:
        del fields["backend"]
    return (Guess, fields) if "backend" in fields else (StoredResult, fields | newer)
