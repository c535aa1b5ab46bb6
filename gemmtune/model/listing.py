"""Lists of what is stored: pages, filters and totals."""

from typing import Generic, Literal, TypeVar

from pydantic import AwareDatetime, Field

from gemmtune.model.dtypes import SpelledDType
from gemmtune.model.flops_share import FlopsShare
from gemmtune.model.labels import LabelName
from gemmtune.model.target import Backend, Target
from gemmtune.model.value import Count, Label, Text, Value, optional

MAX_PAGE = 1000
Item = TypeVar("Item")
Sort = Literal[
    "stored", "-stored", "speedup", "-speedup", "time_us", "-time_us", "calls", "-calls",
    "flops", "-flops", "m", "-m", "n", "-n", "k", "-k",
]  # fmt: skip


class Page(Value, Generic[Item]):
    items: tuple[Item, ...]
    next: str | None = Field(default=None, description="The cursor of the following page, if there is one.")


class ResultFilter(Value):
    """Which current results to list. A field that is left out matches everything.

    Speed-ups, times and `is_default` are those of a result's `best` where it has one, also in `sort`.
    """

    target: Label | None = Field(default=None, description="A target's id, or a unique prefix.")
    backend: Backend | None = None
    m: Count | None = None
    n: Count | None = Field(default=None, description="A grouped result matches every n in its range.")
    k: Count | None = None
    batch: Count | None = None
    dtype: SpelledDType | None = Field(default=None, description="The type of A.")
    trans: Literal["NN", "NT", "TN", "TT"] | None = None
    family: Text | None = Field(default=None, description="One layer at all token counts.")
    label: LabelName | None = None
    job: Label | None = optional(None, "Only the problems of the job with this id.")
    min_speedup: float | None = None
    is_default: bool | None = None
    verified: bool | None = None
    sort: Sort = Field(default="-stored", description="A leading minus puts the largest or newest first.")


class TargetSummary(Value):
    target: Target
    results: int = Field(description="Problems with a current result.")
    faster: int = Field(description="Those where the default was beaten.")
    mean_speedup: float | None = Field(description="Geometric mean.")
    weighted_speedup: float | None = Field(description="Default time over tuned time, summed over all calls.")
    coverage: FlopsShare | None = optional(None, "How much of what was asked for here those gains are about.")
    hits: int
    misses: int
    queued: int
    running: int
    live_workers: int
    live_clients: int = 0
    used_at: AwareDatetime | None = Field(default=None, description="The last lookup, refresh or report.")
