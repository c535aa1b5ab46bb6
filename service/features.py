"""Giving each caller only what it has said that it understands."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from fastapi import Request, Response
from pydantic import BaseModel
from pydantic_core import from_json, to_json

from gemmtune.errors import NotUnderstood
from gemmtune.model import Problem
from gemmtune.model.compatibility import restrict, restrict_own_json
from gemmtune.model.features import FEATURES, HEADER, Features, may_use_unknown, of_class, parse_features
from gemmtune.service.errors import HttpError

_parse = lru_cache(maxsize=64)(parse_features)
_OF_PROBLEMS = of_class(Problem, FEATURES)


def declared_by(request: Request) -> Features:
    return _parse(request.headers.get(HEADER, ""))


def for_own_problem(known: Features) -> Features:
    """For an answer about a problem that the caller sent: it evidently understands that problem."""
    return known | _OF_PROBLEMS


def restrict_response(response: Response, kind: type[BaseModel], known: Features) -> None:
    """Leave out of a JSON answer what the caller does not know."""
    text = str(response.body, "utf-8")
    if not may_use_unknown(text, known):
        return
    data = from_json(text)
    try:
        seen = restrict(kind, data, known)
    except NotUnderstood as error:
        detail = f"the answer uses {error.feature}; upgrade gemmtune, or list that in the header {HEADER}"
        raise HttpError(406, detail, field=HEADER) from error
    if seen is not data:
        response.body = to_json(seen)
        response.headers["Content-Length"] = str(len(response.body))


def understood_json(values: Iterable[BaseModel], known: Features) -> Iterator[str]:
    texts = (restrict_own_json(type(value), value.model_dump_json(), known) for value in values)
    return filter(None, texts)
