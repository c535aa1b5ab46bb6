"""One part of a snapshot: the results whose keys have the same hash, compressed by themselves."""

import hashlib
import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple, Self

from pydantic import Field
from zlib_ng import zlib_ng

from gemmtune.model.compatibility import parse
from gemmtune.model.solution import TRITON
from gemmtune.model.value import Value, optional

PARTS = 1024
# With the comma, a part's text is also a piece of a JSON array.
SEPARATOR = b",\n"

_RAW_DEFLATE = -15
_LEVEL = 6
_MAX_TEXT_BYTES = 128 << 20
_INDEX_ROW = struct.Struct("<III")
# Parsing every line would take a hundred times as long. One that this misses is compiled at its first use.
_GENERATED_BEST = re.compile(
    rb'"best":\{"workspace_limit_bytes":\d+,"solution":\{"provider":"%b",'
    rb'[^{}]*?"name":"([ -!#-\[\]-~]{1,400})"' % TRITON.encode()
)


def short_hash(text: str) -> int:
    return zlib_ng.crc32(text.encode())


def part_number(key: str) -> int:
    return short_hash(key) % PARTS


def deflate(text: bytes) -> bytes:
    """The stream is left open, so that any number of these in a row are one stream."""
    packer = zlib_ng.compressobj(_LEVEL, wbits=_RAW_DEFLATE)
    return packer.compress(text) + packer.flush(zlib_ng.Z_SYNC_FLUSH)


class Entry(NamedTuple):
    """One result's JSON, and what it is found by. `key` and `family` are short hashes, which can collide."""

    key: int
    family: int
    n: int
    line: bytes


class Heading(Value):
    number: int = Field(ge=0, lt=PARTS)
    results: int = Field(ge=0)
    withdrawn: tuple[str, ...] = Field(description="The key of each quarantined or rolled-back result.")
    skipped: int = Field(description="Results that the reader would not understand.")
    generated: tuple[str, ...] = optional((), "The names of the solutions that a client must compile.")
    text_sha256: str
    text_crc32: int
    text_bytes: int = Field(ge=0, le=_MAX_TEXT_BYTES)
    deflated_bytes: int = Field(ge=0)


@dataclass(frozen=True, slots=True)
class Part:
    """`index` has an `Entry`'s three numbers for each line. Equal content has an equal `digest` anywhere."""

    heading: Heading
    index: bytes
    deflated: bytes
    digest: bytes

    @classmethod
    def pack(
        cls, number: int, entries: Iterable[Entry], withdrawn: Iterable[str] = (), skipped: int = 0
    ) -> Self:
        ordered = sorted(entries)
        text = SEPARATOR.join(entry.line for entry in ordered)
        deflated = deflate(text)
        heading = Heading(
            number=number,
            results=len(ordered),
            withdrawn=tuple(sorted(withdrawn)),
            skipped=skipped,
            generated=tuple(sorted({name.decode() for name in _GENERATED_BEST.findall(text)})),
            text_sha256=hashlib.sha256(text).hexdigest(),
            text_crc32=zlib_ng.crc32(text),
            text_bytes=len(text),
            deflated_bytes=len(deflated),
        )
        return cls(
            heading, b"".join(_INDEX_ROW.pack(*entry[:3]) for entry in ordered), deflated, _digest(heading)
        )

    @classmethod
    def read_all(cls, encoded: bytes) -> Iterator[Self]:
        """From any number of `encode`d parts in a row. Raises ValueError."""
        stream = BytesIO(encoded)
        while line := stream.readline():
            heading = parse(Heading, line)
            index_bytes = heading.results * _INDEX_ROW.size
            if stream.tell() + index_bytes + heading.deflated_bytes > len(encoded):
                raise ValueError(f"part {heading.number} is cut short")
            yield cls(
                heading, stream.read(index_bytes), stream.read(heading.deflated_bytes), _digest(heading)
            )

    def encode(self) -> bytes:
        """As it travels and as it lies on a client's disk: a line of JSON, the index, and the text."""
        return b"".join((self.heading.model_dump_json().encode(), b"\n", self.index, self.deflated))

    @property
    def is_empty(self) -> bool:
        return not (self.heading.results or self.heading.withdrawn or self.heading.skipped)

    def text(self) -> bytes:
        """Raises ValueError for a damaged part."""
        heading = self.heading
        try:
            text = zlib_ng.decompressobj(_RAW_DEFLATE).decompress(self.deflated, heading.text_bytes + 1)
        except zlib_ng.error as error:  # type: ignore[misc]  # its stub takes the class for an instance
            raise ValueError(f"part {heading.number} cannot be unpacked: {error}") from error
        if zlib_ng.crc32(text) != heading.text_crc32:
            raise ValueError(f"the checksum of part {heading.number} does not match")
        return text

    def entries(self) -> list[Entry]:
        lines = (line.rstrip(SEPARATOR) for line in BytesIO(self.text()))
        return [Entry(*row, line) for row, line in zip(self.rows(), lines, strict=True)]

    def rows(self, holding: int | None = None) -> Iterator[tuple[int, int, int]]:
        """The index's rows, or none if the hash `holding` is given and occurs nowhere in the index."""
        if holding is None or holding.to_bytes(4, "little") in self.index:
            yield from _INDEX_ROW.iter_unpack(self.index)


def _digest(heading: Heading) -> bytes:
    """Not of the compressed text, which depends on the version of the compressor."""
    return hashlib.sha256(heading.model_dump_json(exclude={"deflated_bytes"}).encode()).digest()
