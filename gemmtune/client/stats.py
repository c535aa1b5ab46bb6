"""What a client tells its user: warnings that are given once, and counts."""

import logging
from collections import Counter
from collections.abc import Hashable
from typing import Self

from pydantic import Field

from gemmtune.model import Value

# Not `warnings`: under `-W error` that would stop the application.
_log = logging.getLogger("gemmtune.client")


class WarningLog:
    def __init__(self) -> None:
        self._given: dict[Hashable, object] = {}

    def warn_once(self, topic: Hashable, message: str) -> None:
        mine = object()
        if self._given.setdefault(topic, mine) is mine:  # one step, so two threads cannot both win
            _log.warning("gemmtune: %s", message)

    def forget(self, topic: Hashable) -> None:
        """Call when a trouble is over, so that it is reported again if it comes back."""
        self._given.pop(topic, None)


class Stats(Value):
    """Each GEMM or lookup counts once: as a hit, as borrowed, as a miss or as a rejection."""

    hits: int
    borrowed: int
    misses: int
    rejections: dict[str, int] = Field(description="By reason.")
    results: int = Field(description="In the snapshot.")
    skipped: int = Field(default=0, description="Results that only a newer release understands.")
    etag: str | None
    error: str | None = Field(description="Why the last refresh failed, if it did.")

    @classmethod
    def of(
        cls, counts: Counter[str], *, results: int, etag: str | None, error: str | None, skipped: int = 0
    ) -> Self:
        rejections = dict(counts)
        hits, borrowed, misses = (rejections.pop(outcome, 0) for outcome in ("hit", "borrowed", "miss"))
        return cls(
            hits=hits,
            borrowed=borrowed,
            misses=misses,
            rejections=rejections,
            results=results,
            skipped=skipped,
            etag=etag,
            error=error,
        )
