"""Results and guesses as the lines of a backup or a snapshot file, which release 0.1 may also read.

Its reader ignores unknown fields, gives up on the whole file at an unknown enum value, and skips any line
with a `backend`, which it takes for a guess. So a result that it would misread is given a `backend`, and
evidence that it would fail on is kept apart, under `newer`.
"""

from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from gemmtune.errors import NotUnderstood
from gemmtune.model.compatibility import parse, restrict
from gemmtune.model.features import FEATURES, NO_FEATURES, may_use_unknown, of_class
from gemmtune.model.guidance import Guess
from gemmtune.model.problem import Problem
from gemmtune.model.result import Result
from gemmtune.model.stored import StoredResult
from gemmtune.model.target import Target

_NEWER = "newer"
_IGNORED_BY_0_1 = frozenset(name for name in of_class(Result, FEATURES) if "=" not in name)


def format_line(record: Result | Guess, *, exclude: set[str] | None = None) -> str:
    """Without its line end."""
    text = record.model_dump_json(exclude=exclude)
    if isinstance(record, Guess):
        return text
    whole = from_json(text)
    seen = _understood_by_0_1(record, whole)
    if seen is None:
        return to_json(_marked(record, whole)).decode()
    newer = _changed_fields(whole, seen)
    return to_json({**whole, **seen, _NEWER: newer}).decode() if newer else text


def mark_if_misread(result: Result, fields: dict[str, Any]) -> dict[str, Any]:
    """For `--json`, where nothing is moved under `newer`: 0.1 skips any result that it cannot read whole."""
    seen = _understood_by_0_1(result, fields)
    return _marked(result, fields) if seen is None or _changed_fields(fields, seen) else fields


def format_json_line(line: bytes) -> bytes:
    """As `format_line`, for a result's JSON. Few need any change, and only those are parsed."""
    if may_use_unknown(line.decode(), _IGNORED_BY_0_1):
        with suppress(NotUnderstood, ValueError):
            return format_line(parse_result_line(line)).encode()
    return line


def parse_result_line(line: bytes) -> Result:
    """Raises NotUnderstood or ValueError."""
    return parse(Result, split_line(line)[1])


def split_line(line: str | bytes) -> tuple[type[StoredResult | Guess], dict[str, Any]]:
    """What a line holds, and its fields, ready for `compatibility.parse`. Raises ValueError."""
    fields: Any = from_json(line)
    if not isinstance(fields, dict) or not isinstance(newer := fields.pop(_NEWER, {}), dict):
        raise ValueError("each line must be a JSON object")
    if fields.keys() >= {"backend", "target"}:
        del fields["backend"]
    return (Guess, fields) if "backend" in fields else (StoredResult, fields | newer)


def barred_by_skipping(fields: dict[str, Any]) -> set[tuple[str, str]]:
    """For a line that is not understood: the (target id, problem key) of which no result may be used.

    If the line may be a quarantine, nobody can tell which kernels it bars.
    """
    if fields.get("standing", "active") not in ("active", "rolled_back"):
        with suppress(KeyError, NotUnderstood, ValueError):
            return {(parse(Target, fields["target"]).id, parse(Problem, fields["problem"]).key)}
    return set()


def _understood_by_0_1(result: Result, fields: dict[str, Any]) -> dict[str, Any] | None:
    with suppress(NotUnderstood):
        return dict(restrict(type(result), fields, NO_FEATURES))
    return None


def _changed_fields(whole: dict[str, Any], seen: dict[str, Any]) -> dict[str, Any]:
    return {name: whole[name] for name in seen if seen[name] is not whole[name]}


def _marked(result: Result, fields: dict[str, Any]) -> dict[str, Any]:
    return {"backend": result.target.backend, **fields}
