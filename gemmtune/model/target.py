"""A kind of GPU together with one build of its library."""

import hashlib
import json
from typing import Literal, Self

from pydantic import Field, model_validator

from gemmtune.model.value import Count, Label, Value, refuse

Backend = Literal["hipblaslt", "cublaslt", "cpu"]
_ID_PREFIX = "t1-"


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

    @model_validator(mode="after")
    def _identify(self) -> Self:
        library = [self.backend, self.version, self.revision, self.build_digest]
        device = [self.arch, self.device_name, self.compute_units]
        computed = _ID_PREFIX + hashlib.sha256(json.dumps(library + device).encode()).hexdigest()[:16]
        if self.id and self.id != computed:
            refuse("Target", "id", self.id, f"does not match the other fields, which give {computed}")
        self.__dict__["id"] = computed
        return self
