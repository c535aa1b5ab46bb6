"""A result as a store holds it: with an id, and a place in its problem's history."""

import hashlib
from typing import Self

from pydantic import AwareDatetime, Field, model_validator

from gemmtune.model.history import Precedence, Standing
from gemmtune.model.labels import LabelName
from gemmtune.model.result import Result
from gemmtune.model.value import BigCount, Label, Text, optional
from gemmtune.units import to_us


def result_id(result: Result) -> str:
    """The same in every database and release, with or without the bulky evidence."""
    made = (result.created_at.timestamp(), result.created_by, result.tuning_s)
    found = (result.solution.index, result.solution.name, result.time_us, result.default_time_us)
    identity = (result.target.id, result.problem.key, *made, *found, result.verified)
    return hashlib.sha256("\0".join(map(str, identity)).encode()).hexdigest()[:20]


class StoredResult(Result):
    """A result with its place in the history. Any Result's JSON also reads as one."""

    id: Label = Field(default="", description="Always recomputed.")
    current: bool = Field(default=False, description="Whether it is the one for its problem and target.")
    calls: BigCount = optional(0, "How often its problem was called on this target.")
    labels: tuple[LabelName, ...] = optional((), "Its problem's, on this target.")
    standing: Standing = optional("active", "Only an active result can be current.")
    reason: Text = optional("", "Why it is not active.")
    decided_at: AwareDatetime | None = optional(None, "When its standing last changed.")
    ranked_at: AwareDatetime | None = optional(
        None, "Its place in the history, where `created_at` came from a wrong clock."
    )

    @property
    def result(self) -> Result:
        return Result.model_construct(**{name: getattr(self, name) for name in Result.model_fields})

    @property
    def precedence(self) -> Precedence:
        return self.verified, to_us(self.ranked_at or self.created_at), self.id

    @model_validator(mode="after")
    def _identify(self) -> Self:
        self.__dict__["id"] = result_id(self)
        return self
