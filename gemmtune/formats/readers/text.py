"""Reading a file as text, a piece at a time, whatever its compression, encoding and line ends."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from xopen import xopen

from gemmtune.formats.readers.errors import TooLarge, Unreadable
from gemmtune.formats.readers.limits import OWN_FILES, Limits
from gemmtune.units import format_bytes

MAX_LINE_CHARS = 1 << 21
# Larger pieces are slower, because each needs fresh memory from the system.
PIECE_CHARS = 1 << 16

# Files that users give by mistake, by their first bytes.
_NOT_TEXT = {
    b"PK\3\4": "a ZIP archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV",
    b"SQLite f": "an SQLite database, not a text file",
}
# A log that was truncated while its program ran begins with zeros, which say nothing about its encoding.
_LEADING_ZEROS = re.compile(rb"\0{4,}")


class ByteStream(Protocol):
    def read(self, size: int, /) -> bytes: ...


def read_text(stream: ByteStream, limits: Limits = OWN_FILES) -> Iterator[str]:
    """Pieces of PIECE_CHARS, with `\\n` for every line end."""
    source = io.BufferedReader(_FullReader(stream))
    # With no threads, xopen unpacks in this process and starts no other program.
    with xopen(source, "rb", threads=0) as unpacked:
        try:
            pieces = _decode(io.BufferedReader(_FullReader(unpacked, limits.max_bytes)))
            yield from (
                _limiting_lines(pieces, limits) if limits.max_lines or limits.max_line_chars else pieces
            )
        except Exception as error:  # each decompressor has exception classes of its own
            if unpacked is source or isinstance(error, Unreadable):
                raise
            raise Unreadable(
                f"the compressed data is damaged or cut short ({error}); "
                "to read what is intact, pipe it in through zcat, bzcat, xzcat or zstdcat"
            ) from error


def split_lines(pieces: Iterable[str]) -> Iterator[list[str]]:
    """Batches of whole lines. A line over MAX_LINE_CHARS is shortened, but stays over that length."""
    unfinished = ""
    for piece in pieces:
        lines = piece.split("\n")
        lines[0] = unfinished + lines[0]
        unfinished = lines.pop()[: MAX_LINE_CHARS + 1]
        yield lines
    if unfinished:
        yield [unfinished]


def read_lines(stream: ByteStream, limits: Limits = OWN_FILES) -> Iterator[str]:
    """Every line in full, without its end."""
    for lines in split_lines(read_text(stream, limits)):
        if any(len(line) > MAX_LINE_CHARS for line in lines):
            raise TooLarge(f"a line is longer than {MAX_LINE_CHARS:,} characters")
        yield from lines


def _limiting_lines(pieces: Iterable[str], limits: Limits) -> Iterator[str]:
    lines = line_chars = 0
    for piece in pieces:
        lines += piece.count("\n")
        if limits.max_lines and lines > limits.max_lines:
            raise TooLarge(f"its text has more than {limits.max_lines:,} lines; send it in parts")
        last_end = piece.rfind("\n")
        line_chars = line_chars + len(piece) if last_end < 0 else len(piece) - last_end - 1
        if limits.max_line_chars and line_chars > limits.max_line_chars:
            raise TooLarge(f"a line is longer than {limits.max_line_chars:,} characters")
        yield piece


def _decode(data: "io.BufferedReader[_FullReader]") -> Iterator[str]:
    head = data.peek()
    for signature, what in _NOT_TEXT.items():
        if head.startswith(signature):
            raise Unreadable(f"this is {what}")
    if zeros := _LEADING_ZEROS.match(head):
        head = head[len(data.read(zeros.end())) :]
    # Only ASCII matters in these formats, so text in a legacy code page just loses its accented letters.
    text = io.TextIOWrapper(data, json.detect_encoding(head), errors="replace")
    while piece := text.read(PIECE_CHARS):
        yield piece


class _FullReader(io.RawIOBase):
    """Fills each read, so that `peek` works on a slow pipe too. Closing it leaves `stream` open."""

    def __init__(self, stream: ByteStream, max_bytes: int | None = None) -> None:
        self._stream = stream
        self._max_bytes = max_bytes
        self._total_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        filled = 0
        while filled < len(buffer) and (data := self._stream.read(len(buffer) - filled)):
            buffer[filled : filled + len(data)] = data
            filled += len(data)
        self._total_bytes += filled
        if self._max_bytes is not None and self._total_bytes > self._max_bytes:
            raise TooLarge(f"its text is over the limit of {format_bytes(self._max_bytes)}; send it in parts")
        return filled
