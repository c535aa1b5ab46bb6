"""Unpacking an answer within limits. httpx has none, and half a megabyte of gzip can hold 500 times that."""

import zlib
from collections.abc import Iterator

import httpx

from gemmtune.units import format_bytes

# A whole snapshot of 100,000 results is about 150 MB.
MAX_ANSWER_BYTES = 1 << 30
# Results pack about 20 times. Small answers may pack any number of times.
MAX_RATIO = 200
ALWAYS_ALLOWED_BYTES = 32 << 20
_PIECE_BYTES = 1 << 18


def limit_body(response: httpx.Response, max_bytes: int | None) -> None:
    """From now on, reading the response in any way gives it unpacked, or raises httpx.DecodingError."""
    encoding = response.headers.pop("Content-Encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip"):
        raise httpx.DecodingError(f"it has the encoding {encoding[:40]!r}, which was not asked for")
    assert isinstance(response.stream, httpx.SyncByteStream)
    response.stream = _LimitedBody(response.stream, max_bytes, is_packed=encoding == "gzip")


class _LimitedBody(httpx.SyncByteStream):
    def __init__(self, raw: httpx.SyncByteStream, max_bytes: int | None, *, is_packed: bool) -> None:
        self._raw = raw
        self._max_bytes = max_bytes
        self._gzip = zlib.decompressobj(zlib.MAX_WBITS | 16) if is_packed else None

    def __iter__(self) -> Iterator[bytes]:
        received_bytes = unpacked_bytes = 0
        for data in self._raw:
            received_bytes += len(data)
            for piece in self._unpack(data):
                unpacked_bytes += len(piece)
                if self._max_bytes is not None and unpacked_bytes > self._max_bytes:
                    raise httpx.DecodingError(f"it is larger than {format_bytes(self._max_bytes)}")
                if unpacked_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * received_bytes):
                    raise httpx.DecodingError(f"it unpacks to over {MAX_RATIO} times its size")
                yield piece

    def close(self) -> None:
        self._raw.close()

    def _unpack(self, data: bytes) -> Iterator[bytes]:
        if self._gzip is None:
            yield data
            return
        try:
            while piece := self._gzip.decompress(data, _PIECE_BYTES):
                yield piece
                data = self._gzip.unconsumed_tail
        except zlib.error as error:
            raise httpx.DecodingError(str(error)) from error
        if self._gzip.unused_data:  # zlib would collect all of it
            raise httpx.DecodingError("it goes on after the end of its packed data")
