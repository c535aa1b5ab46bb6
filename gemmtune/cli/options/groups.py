"""Option groups: frozen dataclasses whose fields are Typer options, arguments or further groups."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take groups. Typer sees each group's fields in its place, so their names must differ."""
    parameters = list(_flatten(command))

    @wraps(command)
    def expanded(**values: Any) -> None:
        _call(command, values)

    expanded.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def _flatten(function: Callable[..., object]) -> Iterator[Parameter]:
    for parameter in signature(function).parameters.values():
        if _is_group(parameter):
            yield from _flatten(parameter.annotation)
        else:
            yield parameter.replace(kind=Parameter.KEYWORD_ONLY)


def _call(function: Callable[..., object], values: Mapping[str, Any]) -> object:
    """Call a command or a group's class, building its groups from the flat `values`."""
    arguments = {
        name: _call(parameter.annotation, values) if _is_group(parameter) else values[name]
        for name, parameter in signature(function).parameters.items()
    }
    return function(**arguments)


def _is_group(parameter: Parameter) -> bool:
    return is_dataclass(parameter.annotation)
