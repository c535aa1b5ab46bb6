"""describe_python.py MODULE:NAME...: print what a caller may rely on in each. Annotations are left out."""

import dataclasses
import inspect
import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

API_PARTS = ("targets", "results", "backup", "guesses", "demand", "jobs", "queue", "workers")


def describe_call(function):
    described = {"<required>": []}
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            described["*" if parameter.kind == parameter.VAR_POSITIONAL else "**"] = True
            continue
        facts = described[parameter.name] = {}
        if parameter.kind != parameter.KEYWORD_ONLY:
            facts["position"] = place
        if parameter.kind != parameter.POSITIONAL_ONLY:
            facts["by_name"] = True
        if parameter.default is parameter.empty:
            described["<required>"].append(parameter.name)
        else:
            facts["default"] = parameter.default
    return described


def describe_fields(model):
    described = {"<required>": [name for name, field in model.model_fields.items() if field.is_required()]}
    for name, field in model.model_fields.items():
        described[name] = {} if field.is_required() or field.default_factory else {"default": field.default}
    return described


def describe_members(owner, inherited=()):
    names = [name for name in dir(owner) if not name.startswith("_") or name in ("__enter__", "__exit__")]
    members = {name: getattr(owner, name) for name in names if name not in inherited}
    return {name: describe_call(each) if callable(each) else "attribute" for name, each in members.items()}


def describe_class(cls):
    # So that an `except` or an `isinstance` goes on matching.
    bases = {name: True for name, base in PUBLIC.items() if isinstance(base, type) and issubclass(cls, base)}
    bases |= {base.__name__: True for base in cls.__mro__ if base.__module__ == "builtins"}
    if issubclass(cls, BaseModel):
        members = describe_members(cls, dir(BaseModel)) | dict.fromkeys(cls.model_fields, "attribute")
        return {"bases": bases, "()": describe_fields(cls), "frozen": cls.model_config["frozen"], **members}
    members = describe_members(cls, dir(Exception))
    if dataclasses.is_dataclass(cls):
        members |= {field.name: "attribute" for field in dataclasses.fields(cls)}
    constructor = {"()": describe_call(cls)} if inspect.isfunction(cls.__init__) else {}
    return {"bases": bases, **constructor, **members}


def describe_instance(name, cls):
    """What only an instance has."""
    if name == "Api":
        with cls("http://127.0.0.1:8000") as api:  # it connects at its first call, and none is made
            parts = {part: describe_members(getattr(api, part)) for part in API_PARTS}
            return {"location": api.location, **parts}
    if name == "Client":
        with cls(Path(__file__).parents[1] / "files" / "snapshot.jsonl", device="cpu") as client:
            return {"device": str(client.device), "target": client.target}
    if name == "Recording":
        return {"skipped": cls().skipped}
    if name == "Refused":
        return {"field": cls("why", "which").field}
    return {}


def describe(name, value):
    if get_origin(value) is Literal:
        return dict.fromkeys(get_args(value), True)
    if isinstance(value, type):
        return describe_class(value) | describe_instance(name, value)
    return describe_call(value) if callable(value) else value


def as_json(value):
    return value.model_dump(mode="json") if isinstance(value, BaseModel) else repr(value)


PUBLIC = {path: getattr(import_module(path.split(":")[0]), path.split(":")[1]) for path in sys.argv[1:]}
described = {path: describe(path.split(":")[1], value) for path, value in PUBLIC.items()}
print(json.dumps(described, default=as_json))
