"""What is known about a problem before it is tuned."""

from pydantic import Field

from gemmtune.model.problem import Problem
from gemmtune.model.solution import Solution
from gemmtune.model.target import Backend
from gemmtune.model.value import Label, Value, optional


class Guess(Value):
    """Another tool's winner: measured early when its problem is tuned, and never served."""

    problem: Problem
    backend: Backend
    solution: Solution
    source: Label = ""


class Guidance(Value):
    """What the database knows that helps to tune one problem."""

    hints: tuple[Solution, ...] = Field(default=(), description="Best first; some are another library's.")
    incumbent: Solution | None = Field(default=None, description="The current winner, to be raced again.")
    alternatives: tuple[Solution, ...] = optional((), "Its picks for smaller workspaces, likewise.")
    best: Solution | None = optional(None, "Its solution from another provider, likewise.")
    avoid: tuple[Solution, ...] = Field(default=(), description="Quarantined for this problem.")
