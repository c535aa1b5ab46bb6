"""Features: the fields and enum values that were added after release 0.1.

They are named like `Result.best` and `Problem.scale_a=block`, and are found by comparing the classes with
`format_1.py`, so none can be forgotten. Clients and workers tell the service which ones they know.
"""

from collections.abc import Iterator
from functools import lru_cache
from inspect import get_annotations
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel

from gemmtune.model import format_1
from gemmtune.model.guidance import Guess
from gemmtune.model.problem import Problem
from gemmtune.model.result import Choice, Rejection, Result, Settings, Timing
from gemmtune.model.solution import Config, Solution
from gemmtune.model.stored import StoredResult
from gemmtune.model.target import Target
from gemmtune.model.wire import JobRequest

Features = frozenset[str]

HEADER = "Gemmtune-Features"
TRACKED_CLASSES = (
    *(Problem, Solution, Config, Target, Settings),
    *(Timing, Choice, Rejection, Result, StoredResult, Guess, JobRequest),
)


def _enum_values(annotation: Any) -> Iterator[str]:
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        arguments = get_args(annotation)
        for argument in arguments[:1] if get_origin(annotation) is Annotated else arguments:
            yield from _enum_values(argument)


def _names_in(kind: type[BaseModel]) -> Iterator[str]:
    for field in get_annotations(kind).keys() & kind.model_fields.keys():  # an inherited one is its base's
        yield f"{kind.__name__}.{field}"
        for value in _enum_values(kind.model_fields[field].annotation):
            yield f"{kind.__name__}.{field}={value}"


def _names_in_format_1() -> Iterator[str]:
    for kind, fields in format_1.FIELDS.items():
        for field, _, values in (word.partition("=") for word in fields.split()):
            yield f"{kind}.{field}"
            yield from (f"{kind}.{field}={value}" for value in values.split("|") if value)


FORMAT_1_NAMES = frozenset(_names_in_format_1())
# What this release knows, and what a caller knows that declares nothing.
FEATURES: Features = frozenset(name for kind in TRACKED_CLASSES for name in _names_in(kind)) - FORMAT_1_NAMES
NO_FEATURES: Features = frozenset()


def of_class(kind: type[BaseModel], features: Features) -> Features:
    return frozenset(name for name in features if name.startswith(f"{kind.__name__}."))


def as_json_text(feature: str) -> str:
    """What the compact JSON of a value that uses the feature contains, such as `"scale_a":"block"`."""
    field, _, value = feature.partition(".")[2].partition("=")
    return f'"{field}":"{value}"' if value else f'"{field}":'


def may_use_unknown(own_json: str, known: Features) -> bool:
    """For JSON that this release wrote. Searching it is far faster than parsing, and seldom finds any."""
    return any(text in own_json for text in _json_texts_of_unknown(known))


@lru_cache(maxsize=64)
def _json_texts_of_unknown(known: Features) -> tuple[str, ...]:
    return tuple(as_json_text(feature) for feature in FEATURES - known)


def format_features(features: Features) -> str:
    return ",".join(sorted(features))


def parse_features(text: str) -> Features:
    """Those of the other side's features that this release knows too. `*` stands for all."""
    names = {name.strip() for name in text.split(",")}
    return FEATURES if "*" in names else FEATURES & names
