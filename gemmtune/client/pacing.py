"""Giving up on an answer that trickles in.

httpx starts its timeout anew at every byte, so a byte a second would hold a request for ever. A fixed
deadline would cut off a large snapshot on a slow link. So once an answer has begun, it must keep a pace.
"""

import time
from collections.abc import Callable
from typing import Any, Protocol

import httpcore

from gemmtune.units import format_bytes

MIN_BYTES_PER_S = 16 << 10


class Stream(Protocol):
    """The part of httpcore's NetworkStream that is used here."""

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes: ...

    def write(self, buffer: bytes, timeout: float | None = None) -> None: ...


class Paced:
    """One connection, whose answers may fall `max_lag_s` behind MIN_BYTES_PER_S.

    Only time spent waiting for bytes counts, so a caller may take its time over a streamed answer.
    """

    def __init__(self, stream: Stream, max_lag_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._read, self._write = stream.read, stream.write
        self._max_lag_s = max_lag_s
        self._clock = clock
        self._lag_s: float | None = None  # until the answer's first byte

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._lag_s = None  # a new request
        self._write(buffer, timeout)

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._lag_s is None:
            self._lag_s = 0.0
            return self._read(max_bytes, timeout)
        left_s = self._max_lag_s - self._lag_s
        if left_s <= 0:
            raise self._too_slow()
        asked_at = self._clock()
        try:
            data = self._read(max_bytes, left_s)
        except httpcore.ReadTimeout as error:
            raise self._too_slow() from error
        # Never below 0, or a quick start would pay for a long trickle afterwards.
        self._lag_s = max(0.0, self._lag_s + self._clock() - asked_at - len(data) / MIN_BYTES_PER_S)
        return data

    def _too_slow(self) -> httpcore.ReadTimeout:
        pace = f"{format_bytes(MIN_BYTES_PER_S)} a second"
        return httpcore.ReadTimeout(f"it came too slowly, falling {self._max_lag_s:g} s behind {pace}")


def pace_new_connections(max_lag_s: float, event: str, info: dict[str, Any]) -> None:
    """For httpx's `trace` extension, its one public way to reach a connection before the headers are read."""
    if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
        stream = info["return_value"]
        paced = Paced(stream, max_lag_s)
        stream.read, stream.write = paced.read, paced.write
