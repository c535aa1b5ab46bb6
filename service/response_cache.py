"""Answers that a replica gives again from memory, for as long as the database shows that nothing changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from cachetools import FIFOCache

from gemmtune.model import Target
from gemmtune.model.features import Features

# The promise to operators: a quarantine, rollback or revocation reaches every replica within this time.
STALE_AFTER_S = 2.0
_MAX_HIT_BYTES = 128 << 20


class CachedHit(NamedTuple):
    target_id: str
    key: str
    request: bytes
    answer: bytes

    def size_bytes(self) -> int:
        return len(self.request) + len(self.answer)


@dataclass(frozen=True, slots=True)
class Generation:
    """What has been cached since the results last changed. A change replaces it with an empty one.

    Get the generation before querying the database. If a result changes during the query, the answer then
    goes into the old generation, which is dropped.
    """

    targets: dict[str | None, Target] = field(default_factory=dict)
    # By the request's body and the caller's features.
    hits: FIFOCache[tuple[bytes, Features], CachedHit] = field(
        default_factory=lambda: FIFOCache(_MAX_HIT_BYTES, CachedHit.size_bytes)
    )


class ResponseCache:
    def __init__(self) -> None:
        self._generation = Generation()
        self._revisions: Mapping[str, int] = {}
        self._trusted_until = 0.0

    @property
    def generation(self) -> Generation:
        """An empty one if the database has not answered lately, since it may have changed unseen."""
        return self._generation if monotonic() < self._trusted_until else Generation()

    def note_revisions(self, revisions: Mapping[str, int], asked_at: float) -> None:
        if revisions != self._revisions:
            self._revisions = revisions
            self.forget()
        self._trusted_until = asked_at + STALE_AFTER_S

    def forget(self) -> None:
        self._generation = Generation()
