"""What applications tell the store about themselves."""

from collections import Counter
from typing import Annotated, Self

from more_itertools import take
from pydantic import AwareDatetime, Field

from gemmtune.model.value import INT64_MAX, BigCount, Count, Label, Value, optional

# A client reports at least this often, even with nothing to count.
# One that has missed three reports no longer counts as live.
HEARTBEAT_S = 300
MAX_REASONS = 16

CallsByReason = Annotated[dict[Label, BigCount], Field(max_length=MAX_REASONS)]


class ClientReport(Value):
    """One client's state, and its calls since its last report."""

    id: Label = Field(min_length=1, description="Chosen by the client; unique in the fleet.")
    target: Label = Field(description="Its id.")
    host: Label = ""
    version: Label = Field(default="", description="gemmtune's.")
    etag: Label | None = Field(default=None, description="Of its snapshot.")
    results: Count = Field(default=0, description="In its snapshot.")
    pinned: bool = False
    closed: bool = False
    error: Label | None = Field(default=None, description="Why its last refresh failed, if it did.")
    hits: BigCount = 0
    misses: BigCount = 0
    misses_reported: BigCount = Field(default=0, description="Those that were counted as lookups already.")
    rejections: CallsByReason = Field(
        default={}, description="Calls that ran the default in place of a stored solution, by reason."
    )
    fallbacks: CallsByReason = optional(
        {}, "Hits that could not run another provider's solution, by provider and reason."
    )

    def added_to(self, earlier: "ClientReport | None") -> Self:
        """This state, with the calls of both reports."""
        if earlier is None:
            return self
        sums = {
            name: min(getattr(self, name) + getattr(earlier, name), INT64_MAX)
            for name in ("hits", "misses", "misses_reported")
        }
        by_reason = {
            name: _added(getattr(earlier, name), getattr(self, name)) for name in ("rejections", "fallbacks")
        }
        return self.model_copy(update=sums | by_reason)


def _added(earlier: dict[str, int], later: dict[str, int]) -> dict[str, int]:
    sums = take(MAX_REASONS, (Counter(earlier) + Counter(later)).items())
    return {reason: min(calls, INT64_MAX) for reason, calls in sums}


class ClientStatus(ClientReport):
    """A client's last state, with the calls of all its reports."""

    live: bool
    seen_at: AwareDatetime
