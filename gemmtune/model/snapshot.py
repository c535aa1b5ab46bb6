"""All that is served for one target, packed so that its holder pays only for what it uses and what changed.

A hash of its key puts each problem in one of 1,024 parts. So a lookup unpacks one part, a refresh replaces
only those that differ, and parts of different ages may be mixed: each is right about its own problems.
"""

import hashlib
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gemmtune.model.result import Result
from gemmtune.model.snapshot_part import PARTS, Entry, Part, part_number, short_hash
from gemmtune.model.stored import StoredResult

PARTS_HEADER = "Gemmtune-Parts"
PARTS_MEDIA_TYPE = "application/vnd.gemmtune.parts"
DIGEST_HEADER = "Gemmtune-Digest"

# Of each part in `Snapshot.summary`. All of them fit the 8 KiB that proxies allow a header.
_SUMMARY_CHARS = 6
_NO_PART = "-" * _SUMMARY_CHARS


@dataclass(frozen=True)
class Snapshot:
    """`parts` is by number, without the empty ones. There is no `etag` until something has been read."""

    parts: Mapping[int, Part] = field(default_factory=dict)
    etag: str | None = None

    @classmethod
    def of_parts(cls, parts: Iterable[Part], etag: str | None = None) -> "Snapshot":
        """Of two parts with one number, the later counts.

        The default ETag is a digest of the results alone, so it holds across replicas and databases.
        """
        by_number = {part.heading.number: part for part in parts}
        ordered = {number: part for number in sorted(by_number) if not (part := by_number[number]).is_empty}
        texts = "".join(part.heading.text_sha256 for part in ordered.values() if part.index)
        return Snapshot(ordered, etag or f'W/"{hashlib.sha256(texts.encode()).hexdigest()[:32]}"')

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
        keys: dict[int, list[str]] = defaultdict(list, {0: []})
        for key in withdrawn:
            keys[part_number(key)].append(key)

        def pack(number: int, own: Sequence[Entry]) -> Part:
            return Part.pack(number, own, keys.pop(number, ()), 0 if number else skipped)

        parts = [pack(number, own) for number, own in entries]
        return cls.of_parts(parts + [pack(number, ()) for number in list(keys)], etag)

    @cached_property
    def digest(self) -> str:
        """Of all its content, withdrawals included."""
        return hashlib.sha256(b"".join(part.digest for part in self.parts.values())).hexdigest()

    @cached_property
    def summary(self) -> str:
        """The start of each part's digest, by which another holder tells which parts differ."""
        starts = [_NO_PART] * PARTS
        for number, part in self.parts.items():
            starts[number] = b64encode(part.digest[:_SUMMARY_CHARS]).decode()[:_SUMMARY_CHARS]
        return "".join(starts)

    def changes_for(self, summary: str) -> Iterator[Part]:
        """The parts in which the one with that summary differs. An empty part stands for one that went."""
        ours, theirs = self.summary, summary.ljust(PARTS * _SUMMARY_CHARS, "-")
        for start in range(0, len(ours), _SUMMARY_CHARS) if ours != theirs else ():
            if ours[start : start + _SUMMARY_CHARS] != theirs[start : start + _SUMMARY_CHARS]:
                number = start // _SUMMARY_CHARS
                yield self.parts.get(number) or Part.pack(number, ())

    @cached_property
    def size(self) -> int:
        """How many results it has."""
        return sum(part.heading.results for part in self.parts.values())

    @cached_property
    def skipped(self) -> int:
        return sum(part.heading.skipped for part in self.parts.values())

    @property
    def withdrawn(self) -> frozenset[str]:
        return frozenset(key for part in self.parts.values() for key in part.heading.withdrawn)


def withdrawn_keys(stored: Iterable[StoredResult]) -> list[str]:
    return [each.problem.key for each in stored if each.standing != "active"]
