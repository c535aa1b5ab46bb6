"""A finished export: the file, and everything that did not go into it."""

from collections import Counter
from typing import Literal

from pydantic import Field

from gemmtune.model import Problem, Target, Value
from gemmtune.units import counted

Reason = Literal["default_won", "unverified", "no_key", "workspace", "unfit", "collision", "other_library"]


class Omission(Value):
    """A result that gave no row."""

    problem: Problem
    reason: Reason
    detail: str


class Export(Value):
    format: str
    target: Target
    confirmed: bool = Field(
        description="Whether the exporting machine's own GPU confirmed and checked each row."
    )
    rows: int = Field(description="Written from results.")
    kept: int = Field(description="The merged file's rows that are still there.")
    replaced: int = Field(description="The merged file's rows that ours replaced.")
    left_out: tuple[Omission, ...]
    warnings: tuple[str, ...]
    text: str = Field(description="The file.")

    def summary(self) -> str:
        parts = [f"{counted(self.rows, 'row')} for {self.target}"]
        if self.kept or self.replaced:
            parts.append(f"of the file's own rows, kept {self.kept:,} and replaced {self.replaced:,}")
        if self.left_out:
            reasons = Counter(omission.reason.replace("_", " ") for omission in self.left_out)
            counts = ", ".join(f"{reason}: {count:,}" for reason, count in reasons.items())
            parts.append(f"left out {len(self.left_out):,} ({counts})")
        return "; ".join(parts)
