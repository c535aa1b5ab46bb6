"""Holding all of a target's results in half the memory, by storing once what many of them have in common."""

from collections.abc import Hashable
from typing import Any, TypeVar

from gemmtune.model import Value

Shared = TypeVar("Shared", bound=Value)


class Sharing:
    """Values are frozen, so nobody can tell that they share their parts."""

    def __init__(self) -> None:
        self._parts: dict[Hashable, Any] = {}

    def shrink(self, value: Shared) -> Shared:
        """Changes `value` in place, and returns it."""
        # pydantic keeps the names of the given fields in a set for each value. That is most of its size.
        names = value.model_fields_set
        object.__setattr__(value, "__pydantic_fields_set__", self._parts.setdefault(frozenset(names), names))
        fields = vars(value)
        for name, part in fields.items():
            if name in ("target", "settings"):
                fields[name] = self._parts.setdefault(part, part)
            elif isinstance(part, Value):
                self.shrink(part)
            elif name == "alternatives":
                for choice in part:
                    self.shrink(choice)
        return value
