"""All that is served for one target, packed so that its holder pays only for what it uses and what changed.

A hash of its key puts each problem in one of 256 parts. A part is compressed by itself and named by a digest
of its content. So a lookup unpacks one part, a refresh replaces only those that differ, and parts of
different ages may be mixed: each is right about its own problems.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

from pydantic import ConfigDict, Field, model_validator
from zlib_ng import zlib_ng

from gemmtune.model.result import Result
from gemmtune.model.stored import StoredResult
from gemmtune.model.value import Value

PARTS = 256
PARTS_HEADER = "Gemmtune-Parts"
PARTS_MEDIA_TYPE = "application/vnd.gemmtune.parts+json"
# With the comma, a part's text is also a piece of a JSON array.
SEPARATOR = b",\n"

_RAW_DEFLATE = -15
_LEVEL = 4
# The digests of all parts must fit one header.
_DIGEST_CHARS = 16
_MAX_TEXT_BYTES = 256 << 20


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


class Part(Value):
    """`keys`, `families` and `token_counts` have one item for each line of the text."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    number: int = Field(ge=0, lt=PARTS)
    keys: tuple[int, ...]
    families: tuple[int, ...]
    token_counts: tuple[int, ...]
    withdrawn: tuple[str, ...] = Field(description="The key of each quarantined or rolled-back result.")
    skipped: int = Field(description="Results that the reader would not understand.")
    text_sha256: str
    text_crc32: int
    text_bytes: int = Field(ge=0, le=_MAX_TEXT_BYTES)
    deflated: bytes

    @classmethod
    def pack(
        cls, number: int, entries: Iterable[Entry], withdrawn: Iterable[str] = (), skipped: int = 0
    ) -> Self:
        ordered = sorted(entries)
        text = SEPARATOR.join(entry.line for entry in ordered)
        return cls(
            number=number,
            keys=tuple(entry.key for entry in ordered),
            families=tuple(entry.family for entry in ordered),
            token_counts=tuple(entry.n for entry in ordered),
            withdrawn=tuple(sorted(withdrawn)),
            skipped=skipped,
            text_sha256=hashlib.sha256(text).hexdigest(),
            text_crc32=zlib_ng.crc32(text),
            text_bytes=len(text),
            deflated=deflate(text),
        )

    @cached_property
    def digest(self) -> str:
        content = (self.number, self.text_sha256, self.withdrawn, self.skipped)
        return hashlib.sha256(ascii(content).encode()).hexdigest()[:_DIGEST_CHARS]

    @property
    def is_empty(self) -> bool:
        return not (self.keys or self.withdrawn or self.skipped)

    def text(self) -> bytes:
        """Raises ValueError for a damaged part."""
        try:
            text = zlib_ng.decompressobj(_RAW_DEFLATE).decompress(self.deflated, self.text_bytes + 1)
        except zlib_ng.error as error:
            raise ValueError(f"part {self.number} cannot be unpacked: {error}") from error
        if zlib_ng.crc32(text) != self.text_crc32:
            raise ValueError(f"the checksum of part {self.number} does not match")
        return text

    def entries(self) -> list[Entry]:
        lines = self.text().split(SEPARATOR) if self.keys else []
        return list(map(Entry._make, zip(self.keys, self.families, self.token_counts, lines, strict=True)))

    @model_validator(mode="after")
    def _is_one_table(self) -> Self:
        if not len(self.keys) == len(self.families) == len(self.token_counts):
            raise ValueError("keys, families and token_counts differ in length")
        return self


class ChangedParts(Value):
    """The answer to a caller that has named the parts it holds."""

    digests: tuple[str, ...] = Field(max_length=PARTS, description="Of all parts.")
    parts: tuple[Part, ...] = Field(max_length=PARTS, description="Those that the caller did not name.")


@dataclass(frozen=True)
class Snapshot:
    """`parts` is by number, without the empty ones. There is no `etag` until something has been read."""

    parts: Mapping[int, Part] = field(default_factory=dict)
    etag: str | None = None

    @classmethod
    def of_parts(cls, parts: Iterable[Part], etag: str | None = None) -> "Snapshot":
        """The default ETag is a digest of the results alone, so it holds across replicas and databases."""
        ordered = sorted((part for part in parts if not part.is_empty), key=lambda part: part.number)
        digest = hashlib.sha256("".join(part.text_sha256 for part in ordered if part.keys).encode())
        return Snapshot({part.number: part for part in ordered}, etag or f'W/"{digest.hexdigest()[:32]}"')

    @classmethod
    def of(
        cls,
        results: Iterable[Result],
        etag: str | None = None,
        withdrawn: Iterable[str] = (),
        skipped: int = 0,
    ) -> "Snapshot":
        entries = defaultdict(list)
        for result in results:
            problem, line = result.problem, result.model_dump_json().encode()
            key = problem.key
            entries[part_number(key)].append(
                Entry(short_hash(key), short_hash(problem.family), problem.n, line)
            )
        return cls.of_entries(entries.items(), etag, withdrawn, skipped)

    @classmethod
    def of_entries(
        cls,
        entries: Iterable[tuple[int, Sequence[Entry]]],
        etag: str | None,
        withdrawn: Iterable[str],
        skipped: int,
    ) -> "Snapshot":
        """`entries` has each part's number once. `skipped` belongs to no key, so it is kept in part 0."""
        keys: dict[int, list[str]] = {number: [] for number in range(PARTS)}
        for key in withdrawn:
            keys[part_number(key)].append(key)

        def pack(number: int, own: Sequence[Entry]) -> Part:
            return Part.pack(number, own, keys.pop(number), 0 if number else skipped)

        parts = [pack(number, own) for number, own in entries]
        parts += [pack(number, ()) for number in list(keys) if keys[number] or number == 0]
        return cls.of_parts(parts, etag)

    @property
    def digests(self) -> list[str]:
        return [part.digest for part in self.parts.values()]

    @property
    def size(self) -> int:
        """How many results it has."""
        return sum(len(part.keys) for part in self.parts.values())

    @property
    def skipped(self) -> int:
        return sum(part.skipped for part in self.parts.values())

    @property
    def withdrawn(self) -> frozenset[str]:
        return frozenset(key for part in self.parts.values() for key in part.withdrawn)


def withdrawn_keys(stored: Iterable[StoredResult]) -> list[str]:
    return [each.problem.key for each in stored if each.standing != "active"]
