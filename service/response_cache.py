"""What a replica remembers between requests, for as long as the database confirms that nothing changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from cachetools import FIFOCache

from gemmtune.model import Target

# The promise to operators: a quarantine, rollback or revocation reaches every replica within this time.
STALE_AFTER_S = 2.0
_MAX_HIT_BYTES = 128 << 20


class RememberedHit(NamedTuple):
    target_id: str
    key: str
    request: bytes
    answer: bytes

    def size_bytes(self) -> int:
        return len(self.request) + len(self.answer)


@dataclass(frozen=True, slots=True)
class Era:
    """What was learnt since the last change.

    Take the era before asking the database: an answer that a change overtakes then lands in a discarded one.
    """

    targets: dict[str | None, Target] = field(default_factory=dict)
    hits: FIFOCache[bytes, RememberedHit] = field(
        default_factory=lambda: FIFOCache(_MAX_HIT_BYTES, RememberedHit.size_bytes)
    )


class Memory:
    def __init__(self) -> None:
        self._era = Era()
        self._revisions: Mapping[str, int] = {}
        self._trusted_until = 0.0

    @property
    def era(self) -> Era:
        """An empty one while the database is silent, so that the promise holds then too."""
        return self._era if monotonic() < self._trusted_until else Era()

    def confirm(self, revisions: Mapping[str, int], asked_at: float) -> None:
        if revisions != self._revisions:
            self._revisions = revisions
            self.forget()
        self._trusted_until = asked_at + STALE_AFTER_S

    def forget(self) -> None:
        self._era = Era()
