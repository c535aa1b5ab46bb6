"""Asking for results to be removed, and being told what that takes away."""

from typing import Self

from pydantic import Field, model_validator

from gemmtune.model.labels import LabelName
from gemmtune.model.target import Target
from gemmtune.model.value import Label, Value, refuse
from gemmtune.units import counted


class PruneRequest(Value):
    """`target` alone removes that target. With `label` or `history_days`, it limits those to one target."""

    # A letter or two would be part of some device's name by chance.
    target: Label | None = Field(default=None, min_length=3, description="An id, or part of a device's name.")
    label: LabelName | None = Field(default=None, description="Remove it, and the results only it wants.")
    history_days: float | None = Field(
        default=None, ge=0, le=36_500, description="Remove results that were replaced longer ago."
    )
    confirmation: Label | None = Field(
        default=None, description="From the answer to the same request without one. Only then is it done."
    )

    @model_validator(mode="after")
    def _asks_for_one_thing(self) -> Self:
        if self.label and self.history_days is not None:
            refuse("PruneRequest", "label", self.label, "cannot go with old history; prune one at a time")
        if self.target is not None and not self.target.strip():
            refuse("PruneRequest", "target", self.target, "is blank")
        if not (self.target or self.label or self.history_days is not None):
            refuse("PruneRequest", "target", None, "name a target, a label or an age of history to remove")
        return self


class PrunedTarget(Value):
    """What one target loses, and what stays although the request covers it."""

    target: Target
    current: int = Field(description="Results that are being served.")
    earlier: int = Field(description="Results that are not.")
    labels: tuple[str, ...] = ()
    open_jobs: int = 0
    kept_withdrawn: int = Field(description="Results that stay so that their withdrawal holds.")
    kept_wanted: int = Field(default=0, description="Problems that another label or an open job wants.")
    live_workers: int = 0
    live_clients: int = 0
    is_removed: bool = Field(default=False, description="Whether the target itself goes.")

    def losses(self) -> list[str]:
        noun = "labels" if len(self.labels) > 1 else "label"
        parts = [
            self.current and counted(self.current, "current result"),
            self.earlier and counted(self.earlier, "earlier result"),
            self.labels and f"the {noun} {', '.join(map(repr, self.labels))}",
            self.open_jobs and counted(self.open_jobs, "open job"),
            self.is_removed and "the target itself",
        ]
        return [part for part in parts if isinstance(part, str)]

    def remarks(self) -> list[str]:
        """What an operator should know before agreeing."""
        parts = [
            self.kept_wanted
            and f"Kept, as another label or an open job wants them: {counted(self.kept_wanted, 'problem')}.",
            self.kept_withdrawn
            and f"Kept, so that no withdrawal is lifted: {counted(self.kept_withdrawn, 'result')}.",
            self.current
            and self.live_clients
            and f"In use by {counted(self.live_clients, 'live client')}, which will lose these results.",
            self.is_removed
            and self.live_workers
            and f"It has {counted(self.live_workers, 'live worker')}, which will make it known again.",
        ]
        return [part for part in parts if isinstance(part, str)]


class Pruned(Value):
    targets: tuple[PrunedTarget, ...]
    confirmation: str = Field(
        description="Identifies what is listed here. Send it back to have that removed."
    )
    done: bool

    @property
    def removes_anything(self) -> bool:
        return any(each.losses() for each in self.targets)
