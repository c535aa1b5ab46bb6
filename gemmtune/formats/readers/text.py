"""Bytes to text, a piece at a time, however the file was packed, encoded and ended its lines."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from gemmtune.formats.readers.errors import TooLarge, Unreadable
from gemmtune.units import format_bytes

MAX_LINE_CHARS = 1 << 21
_PIECE_BYTES = 1 << 20
_SNIFFED_BYTES = 8

_UNPACKERS: dict[bytes, Callable[[Any], "ByteStream"]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_CONTAINERS = {
    b"PK\3\4": "a ZIP archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV",
    b"\x28\xb5\x2f\xfd": "packed with zstd; pipe it in through zstdcat",
    b"SQLite f": "an SQLite database, not a text file",
}
# UTF-32 comes first, as one of its marks starts with one of UTF-16's.
_ENCODINGS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
}


class ByteStream(Protocol):
    def read(self, size: int, /) -> bytes: ...


def read_text(stream: ByteStream, max_bytes: int | None = None) -> Iterator[str]:
    """Pieces of about a mebibyte, with `\\n` for every line end. `max_bytes` counts after unpacking."""
    text = _Peeked(stream)
    unpack = next((unpack for magic, unpack in _UNPACKERS.items() if text.head.startswith(magic)), None)
    try:
        if unpack:
            text = _Peeked(unpack(text))
        yield from _decode(text, max_bytes)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if not unpack:
            raise
        raise Unreadable(
            f"the compressed data is damaged or cut short ({error}); "
            "to read what is intact, pipe it in through zcat, bzcat or xzcat"
        ) from error


def split_lines(pieces: Iterable[str]) -> Iterator[list[str]]:
    """Batches of whole lines. A line over MAX_LINE_CHARS loses its middle, but stays over that length."""
    unfinished = ""
    for piece in pieces:
        lines = piece.split("\n")
        lines[0] = unfinished + lines[0]
        unfinished = lines.pop()[: MAX_LINE_CHARS + 1]
        yield lines
    if unfinished:
        yield [unfinished]


def read_lines(stream: ByteStream, max_bytes: int | None = None) -> Iterator[str]:
    """Every line in full, without its end."""
    for lines in split_lines(read_text(stream, max_bytes)):
        if any(len(line) > MAX_LINE_CHARS for line in lines):
            raise TooLarge(f"a line is longer than {MAX_LINE_CHARS:,} characters")
        yield from lines


class _Peeked:
    """A stream whose first bytes can be looked at, although a pipe cannot go back."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self.head = b""
        self.head = self.read(_SNIFFED_BYTES)

    def read(self, size: int, /) -> bytes:
        data, self.head = bytearray(self.head[:size]), self.head[size:]
        while len(data) < size and (more := self._stream.read(size - len(data))):
            data += more
        return bytes(data)


def _decode(stream: _Peeked, max_bytes: int | None) -> Iterator[str]:
    for magic, what in _CONTAINERS.items():
        if stream.head.startswith(magic):
            raise Unreadable(f"this is {what}")
    # Only ASCII matters in these formats, so another code page costs no more than a few odd letters.
    characters = codecs.getincrementaldecoder(_encoding(stream.head))(errors="replace")
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    total_bytes = 0
    while data := stream.read(_PIECE_BYTES):
        total_bytes += len(data)
        if max_bytes is not None and total_bytes > max_bytes:
            raise TooLarge(f"its text is over the limit of {format_bytes(max_bytes)}; send it in parts")
        yield decoder.decode(data)
    yield decoder.decode(b"", final=True)


def _encoding(head: bytes) -> str:
    for marks, encoding in _ENCODINGS.items():
        if head.startswith(marks):
            return encoding
    even, odd = head[::2], head[1::2]
    if even and odd and all(even) and not any(odd):
        return "utf-16-le"
    if even and odd and all(odd) and not any(even):
        return "utf-16-be"
    return "utf-8-sig"
