"""A snapshot as the body of an answer. Every body is sent from the shared parts, a little at a time."""

import asyncio
import struct
from collections.abc import AsyncIterator, Iterable, Iterator

from more_itertools import constrained_batches, intersperse
from zlib_ng import zlib_ng

from gemmtune.model.snapshot import Snapshot
from gemmtune.model.snapshot_part import SEPARATOR, Part, deflate

_OPENING, _CLOSING = b'{"results":[', b"]}"
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_LAST_DEFLATE_BLOCK = b"\x03\x00"
_DEFLATED = {text: deflate(text) for text in (_OPENING, SEPARATOR, _CLOSING)}
# What a slow caller makes the service hold.
_CHUNK_BYTES = 256 << 10


def changed_parts(snapshot: Snapshot, summary: str) -> AsyncIterator[bytes]:
    """For a caller that holds the snapshot with this summary."""
    return _in_chunks(map(Part.encode, snapshot.changes_for(summary)))


def whole(snapshot: Snapshot) -> Iterator[bytes]:
    """The JSON of `ServedResults`. Unpacking takes time, so this is for a thread."""
    return (piece.text() if isinstance(piece, Part) else piece for piece in _pieces_of_whole(snapshot))


def whole_gzipped(snapshot: Snapshot) -> AsyncIterator[bytes]:
    """The same as one gzip stream, which is the compressed parts in a row. Nothing is compressed again."""

    def pieces() -> Iterator[bytes]:
        yield _GZIP_HEADER
        crc32 = size_bytes = 0
        for piece in _pieces_of_whole(snapshot):
            if isinstance(piece, Part):
                crc32 = zlib_ng.crc32_combine(crc32, piece.heading.text_crc32, piece.heading.text_bytes)
                size_bytes += piece.heading.text_bytes
                yield piece.deflated
            else:
                crc32, size_bytes = zlib_ng.crc32(piece, crc32), size_bytes + len(piece)
                yield _DEFLATED[piece]
        yield _LAST_DEFLATE_BLOCK + struct.pack("<II", crc32, size_bytes % 2**32)

    return _in_chunks(pieces())


def _pieces_of_whole(snapshot: Snapshot) -> list[Part | bytes]:
    return [
        _OPENING,
        *intersperse(SEPARATOR, (part for part in snapshot.parts.values() if part.index)),
        _CLOSING,
    ]


async def _in_chunks(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    for batch in constrained_batches(pieces, _CHUNK_BYTES, strict=False):
        yield b"".join(batch)
        # Sending to a quick caller never waits, and other requests must get their turn.
        await asyncio.sleep(0)
