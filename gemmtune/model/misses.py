"""Lookups that found nothing to serve."""

from typing import Literal

from gemmtune.model.problem import Problem
from gemmtune.model.value import Value

MissReason = Literal[
    "empty", "untuned", "other_targets", "unverified", "workspace", "quarantined", "untunable"
]


class Miss(Value):
    """Why a lookup found nothing to serve."""

    reason: MissReason
    detail: str


class Wanted(Value):
    """A problem that lookups asked for and that has no checked result."""

    target: str
    problem: Problem
    misses: int
    queued: bool
    failure: str | None
