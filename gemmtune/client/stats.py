"""What a client tells its user: warnings that are given once, and counts."""

import logging
from collections.abc import Hashable, Mapping
from typing import Self

from pydantic import Field

from gemmtune.model import Value

# The outcomes under which calls are counted. Any other is the reason for a rejection.
TUNED, BORROWED, KEPT_DEFAULT, MISS = "tuned", "borrowed", "kept_default", "miss"
UNTUNABLE = "untunable: "  # followed by the kind of product
FALLBACK = "fallback: "  # followed by a provider and a reason. Such a call has another outcome too.
PAUSE = "pause"  # counts no call

# Not `warnings`: under `-W error` that would stop the application.
_log = logging.getLogger("gemmtune.client")


class WarningLog:
    def __init__(self) -> None:
        self._given: dict[Hashable, object] = {}

    def warn_once(self, topic: Hashable, message: str) -> None:
        mine = object()
        if self._given.setdefault(topic, mine) is mine:  # one step, so two threads cannot both win
            _log.warning("gemmtune: %s", message)

    def silence(self, topic: Hashable) -> None:
        self._given[topic] = None

    def forget(self, topic: Hashable) -> None:
        """Call when a trouble is over, so that it is reported again if it comes back."""
        self._given.pop(topic, None)


class Stats(Value):
    """Each GEMM or lookup counts once: as a hit, as borrowed, as a miss, as a rejection or as untunable."""

    hits: int = Field(description="It had a result of its own, whether or not that beat the default.")
    borrowed: int
    tuned: int = Field(default=0, description="Those of `hits` and `borrowed` that ran a tuned kernel.")
    kept_default: int = Field(default=0, description="The others, for which nothing faster was found.")
    misses: int
    rejections: dict[str, int] = Field(description="By reason.")
    untunable: dict[str, int] = Field(
        default={}, description="PyTorch's products that are no Problem, by kind."
    )
    fallbacks: dict[str, int] = Field(
        default={},
        description="Calls counted above that could not run `Result.best`, by provider and reason.",
    )
    pauses: int = Field(
        default=0, description="How often the PyTorch integration left eager calls uncounted."
    )
    results: int = Field(description="In the snapshot.")
    skipped: int = Field(default=0, description="Results that only a newer release understands.")
    etag: str | None
    error: str | None = Field(description="Why the last refresh failed, if it did.")

    @property
    def calls(self) -> int:
        return (
            self.hits
            + self.borrowed
            + self.misses
            + sum(self.rejections.values())
            + sum(self.untunable.values())
        )

    @classmethod
    def of(
        cls,
        counts: Mapping[str, int],
        *,
        results: int = 0,
        etag: str | None = None,
        error: str | None = None,
        skipped: int = 0,
    ) -> Self:
        """`counts` is by outcome."""
        rest = dict(counts)
        tuned, borrowed, kept_default, misses, pauses = (
            rest.pop(outcome, 0) for outcome in (TUNED, BORROWED, KEPT_DEFAULT, MISS, PAUSE)
        )

        def taken(prefix: str) -> dict[str, int]:
            return {
                each.removeprefix(prefix): rest.pop(each) for each in list(rest) if each.startswith(prefix)
            }

        return cls(
            hits=tuned + kept_default,
            borrowed=borrowed,
            tuned=tuned + borrowed,
            kept_default=kept_default,
            misses=misses,
            untunable=taken(UNTUNABLE),
            fallbacks=taken(FALLBACK),
            rejections=rest,
            pauses=pauses,
            results=results,
            skipped=skipped,
            etag=etag,
            error=error,
        )
