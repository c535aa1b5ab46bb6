"""The memory that all the request bodies under way may hold together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gemmtune.service.errors import HttpError

MAX_HELD_BYTES = 192 << 20
# Lookups and lease renewals are smaller than this, and must not depend on what others send.
FREE_BYTES = 128 << 10


class BodyBudget:
    """Bytes count as they arrive, so declaring a large body blocks nobody. Use it only on the event loop."""

    def __init__(self) -> None:
        self.held_bytes = 0

    @contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """A function by which one request says how many bytes it holds now. That may raise a 429."""
        own_bytes = 0

        def hold(size_bytes: int) -> None:
            nonlocal own_bytes
            wanted_bytes, others_bytes = max(0, size_bytes - FREE_BYTES), self.held_bytes - own_bytes
            # A body that is alone always fits, so that trying again can succeed.
            if wanted_bytes and others_bytes and others_bytes + wanted_bytes > MAX_HELD_BYTES:
                raise HttpError(429, "the service is busy with other large bodies; try again shortly")
            own_bytes, self.held_bytes = wanted_bytes, others_bytes + wanted_bytes

        try:
            yield hold
        finally:
            hold(0)
