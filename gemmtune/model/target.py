"""A kind of GPU together with one build of its library."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from gemmtune.errors import NotFound, Refused
from gemmtune.model.value import Count, Label, Value, refuse

Backend = Literal["hipblaslt", "cublaslt", "cpu"]
ID_PREFIX = "t1-"
_MOST_LISTED = 8
_NOT_DESCRIBED = ("id", "build_digest")


class Target(Value):
    """Machines with equal targets can share results; no others can."""

    id: Label = Field(default="", description="A hash of the other fields; computed when left out.")
    backend: Backend
    version: Label = Field(description="As the loaded library reports it.")
    revision: Label = ""
    build_digest: Label = ""
    arch: Label = Field(description="With feature flags: gfx942:sramecc+:xnack-, or sm_90.")
    device_name: Label
    compute_units: Count

    def __str__(self) -> str:
        return f"{self.device_name} ({self.arch}, {self.compute_units} CUs), {self.backend} {self.version}"

    def differences(self, other: "Target") -> list[str]:
        """Each field in which `other` differs, as `name theirs, not ours`."""
        return [
            f"{name} {getattr(other, name)!r}, not {ours!r}"
            for name, ours in self
            if name != "id" and getattr(other, name) != ours
        ]

    def is_like(self, other: "Target") -> bool:
        """Equal in all that the library's C API tells, which leaves out the digest of its files."""
        return all(getattr(other, name) == ours for name, ours in self if name not in _NOT_DESCRIBED)

    @property
    def is_description(self) -> bool:
        """Whether it was given with neither an id nor a digest, as by a program that has only the C API."""
        return self.model_fields_set.isdisjoint(_NOT_DESCRIBED)

    @model_validator(mode="after")
    def _identify(self) -> Self:
        library = [self.backend, self.version, self.revision, self.build_digest]
        device = [self.arch, self.device_name, self.compute_units]
        computed = ID_PREFIX + hashlib.sha256(json.dumps(library + device).encode()).hexdigest()[:16]
        if self.id and self.id != computed:
            refuse("Target", "id", self.id, f"does not match the other fields, which give {computed}")
        self.__dict__["id"] = computed
        return self


def match_target(targets: Sequence[Target], name: str | None) -> Target:
    """The one target that a user means: by the start of its id, else by part of its device, arch or backend.

    With no name, it is the only target that there is.
    """
    if not targets:
        raise NotFound("no target is known yet; start with `gemmtune tune 1024x128x1024`, or start a worker")
    wanted = (name or "").strip().casefold()
    matching = [each for each in targets if each.id.startswith((wanted, ID_PREFIX + wanted))] or [
        each for each in targets if wanted in f"{each.device_name} {each.arch} {each.backend}".casefold()
    ]
    if not matching:
        raise NotFound(f"{wanted[:40]!r} matches no target; {_choices(targets)}")
    if len(matching) > 1:
        cause = f"{wanted[:40]!r} matches several targets" if wanted else "there are several targets"
        raise Refused(f"{cause}; {_choices(matching)}", "target")
    return matching[0]


def match_description(alike: Sequence[Target], description: Target) -> Target:
    if not alike:
        raise NotFound(
            f"no known target is {description}, revision {description.revision!r}; start a worker on it"
        )
    if len(alike) > 1:
        raise Refused(f"several builds fit that description; {_choices(alike)}", "target")
    return alike[0]


def nearest_target(target: Target, others: Iterable[Target]) -> Target:
    """The one that differs from `target` in the fewest fields."""
    return min(others, key=lambda other: (len(target.differences(other)), other.id))


def _choices(targets: Sequence[Target]) -> str:
    listed = "; ".join(f"{each.id} = {each}" for each in targets[:_MOST_LISTED])
    more = f"; and {len(targets) - _MOST_LISTED} more" if len(targets) > _MOST_LISTED else ""
    return f"choose one by its id: {listed}{more}"
