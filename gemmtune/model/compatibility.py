"""Reading what a newer release wrote, and writing for an older one. Both follow one rule:

- A problem or solution with an unknown field is not understood: without the field it would be another one.
  Any other value just loses the field.
- A value with an unknown enum value is not understood.
- What is not understood drops out of its list, or becomes null where that is allowed. Otherwise the value
  that holds it is not understood either.
- A result without an Lt kernel has only its `best`. So whoever understands its problem is given that too,
  and whoever cannot read its `best` does not understand the result.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from inspect import get_annotations
from types import NoneType
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json, to_json

from gemmtune.errors import NotUnderstood
from gemmtune.model.features import FEATURES, FORMAT_1_NAMES, TRACKED_CLASSES, Features, may_use_unknown
from gemmtune.model.problem import Problem
from gemmtune.model.result import Result
from gemmtune.model.solution import NO_LT_KERNEL, Config, Solution

Model = TypeVar("Model", bound=BaseModel)
Json = str | bytes | dict[str, Any]

_NEED_EVERY_FIELD = (Problem, Solution, Config)
# A result without an Lt kernel keeps these even if its reader did not declare them: they are all that says
# which kernel runs, and what its speed-up is over.
_WITHOUT_LT_KERNEL = frozenset({"Result.best", "Solution.provider", "Result.pytorch"})
_NO_LT_KERNEL_DATA = NO_LT_KERNEL.model_dump(mode="json")


def parse(kind: type[Model], source: Json) -> Model:
    """As much of a value as this release knows. Raises NotUnderstood, or ValueError for a damaged one."""
    with suppress(ValidationError):
        return kind.model_validate(source) if isinstance(source, dict) else kind.model_validate_json(source)
    data = source if isinstance(source, dict) else from_json(source)
    return kind.model_validate(restrict(kind, data, FEATURES), extra="ignore")


def parse_if_understood(kind: type[Model], source: Json) -> Model | None:
    try:
        return parse(kind, source)
    except NotUnderstood:
        return None


def parse_each(kind: type[Model], sources: Iterable[Json]) -> tuple[list[Model], int]:
    """The values that can be read, and how many could not. One bad row must not cost the others."""
    values, skipped = [], 0
    for source in sources:
        try:
            values.append(parse(kind, source))
        except (NotUnderstood, ValueError):
            skipped += 1
    return values, skipped


def restrict(kind: type[BaseModel], data: Any, known: Features) -> Any:
    """Parsed JSON, as a reader that knows only these features may see it. Raises NotUnderstood.

    If nothing is left out, the very same object comes back.
    """
    return _rules(kind, known).apply(data)


def restrict_json(kind: type[BaseModel], text: str, known: Features) -> str | None:
    """As `restrict`, on text. None if it is not understood."""
    data = from_json(text)
    try:
        seen = restrict(kind, data, known)
    except NotUnderstood:
        return None
    return text if seen is data else to_json(seen).decode()


def restrict_own_json(kind: type[BaseModel], text: str, known: Features) -> str | None:
    """As `restrict_json`, and faster, for text that no newer release can have written."""
    return restrict_json(kind, text, known) if may_use_unknown(text, known) else text


def restrict_value(value: Model, known: Features) -> Model:
    """As `restrict`, on a value."""
    data = value.model_dump(mode="json")
    seen = restrict(type(value), data, known)
    return value if seen is data else value.model_validate(seen)


def is_understood(value: BaseModel, known: Features) -> bool:
    return restrict_own_json(type(value), value.model_dump_json(), known) is not None


@dataclass(frozen=True, slots=True)
class _Part:
    """A field that holds another value, or a list of them."""

    rules: "_Rules"
    may_be_null: bool  # for a list, its items

    def apply(self, data: Any) -> Any:
        if not isinstance(data, list):
            return self._one(data)
        kept = []
        for item in data:
            with suppress(NotUnderstood):
                kept.append(self._one(item))
        unchanged = len(kept) == len(data) and all(new is old for new, old in zip(kept, data, strict=True))
        return data if unchanged else kept

    def _one(self, data: Any) -> Any:
        try:
            return self.rules.apply(data)
        except NotUnderstood:
            if self.may_be_null:
                return None
            raise


@dataclass(frozen=True, slots=True)
class _Rules:
    """What one reader knows of one class. Worked out once, since a snapshot has many results."""

    name: str
    needs_every_field: bool
    fields: frozenset[str]
    enums: Mapping[str, tuple[str | None, ...]]
    parts: Mapping[str, _Part]
    without_lt_kernel: "_Rules | None" = None  # for a result

    def apply(self, data: Any) -> Any:
        if not isinstance(data, dict):  # a null, a target's id, or damage that validation will report
            return data
        if self.without_lt_kernel and data.get("solution") == _NO_LT_KERNEL_DATA:
            return self.without_lt_kernel.apply(data)
        for field, values in self.enums.items():
            if data.get(field) not in values:
                raise NotUnderstood(f"{self.name}.{field}={data[field]}")
        if not self.fields.issuperset(data):
            if self.needs_every_field:
                raise NotUnderstood(f"{self.name}.{min(data.keys() - self.fields)}")
            data = {field: value for field, value in data.items() if field in self.fields}
        for field, part in self.parts.items():
            if (value := data.get(field)) and (seen := part.apply(value)) is not value:
                data = {**data, field: seen}
        return data


@lru_cache(maxsize=1024)
def _rules(kind: type[BaseModel], known: Features) -> _Rules:
    rules = _rules_of_fields(kind, known)
    if not issubclass(kind, Result):
        return rules
    wider = _rules_of_fields(kind, known | _WITHOUT_LT_KERNEL)
    parts = {**wider.parts, "best": replace(wider.parts["best"], may_be_null=False)}
    return replace(rules, without_lt_kernel=replace(wider, parts=parts))


def _rules_of_fields(kind: type[BaseModel], known: Features) -> _Rules:
    names = FORMAT_1_NAMES | known
    fields, enums, parts = set(), {}, {}
    for field, info in kind.model_fields.items():
        owner = next(base for base in kind.__mro__ if field in get_annotations(base))
        name = f"{owner.__name__}.{field}"
        if owner in TRACKED_CLASSES and name not in names:
            continue
        fields.add(field)
        if values := [each.partition("=")[2] for each in names if each.startswith(f"{name}=")]:
            enums[field] = (*values, None)
        if part := _part(info.annotation, known):
            parts[field] = replace(part, may_be_null=False) if kind in _NEED_EVERY_FIELD else part
    return _Rules(kind.__name__, kind in _NEED_EVERY_FIELD, frozenset(fields), enums, parts)


def _part(annotation: Any, known: Features) -> _Part | None:
    """For an annotation such as `Solution`, `Solution | None` or `list[Result | None]`."""
    if get_origin(annotation) in (list, tuple):
        annotation = get_args(annotation)[0]
    choices = get_args(annotation) or (annotation,)
    kind = next((each for each in choices if isinstance(each, type) and issubclass(each, BaseModel)), None)
    return _Part(_rules(kind, known), may_be_null=NoneType in choices) if kind else None
