"""A compiled kernel, and its file."""

import hashlib
import json
from typing import NamedTuple, Self


class TensorMapBox(NamedTuple):
    """What one load through a tensor map fetches: `lines` runs of `length` contiguous elements."""

    lines: int
    length: int
    swizzle_bytes: int


class Binary(NamedTuple):
    entry: str
    threads: int
    shared_bytes: int
    boxes: tuple[TensorMapBox, ...]  # for A and B, or none
    image: bytes  # a cubin or an hsaco

    def encode(self, key: str) -> bytes:
        """A checksum, a line of JSON and the image. `key` says which kernel it is."""
        body = json.dumps(self[:-1]).encode() + b"\n" + self.image
        return _checksum(key, body) + b"\n" + body

    @classmethod
    def decode(cls, key: str, content: bytes) -> Self:
        """Raises ValueError for a damaged file, and for another kernel's. A driver may crash on those."""
        checksum, _, body = content.partition(b"\n")
        if checksum != _checksum(key, body):
            raise ValueError("its checksum does not match")
        heading, _, image = body.partition(b"\n")
        entry, threads, shared_bytes, boxes = json.loads(heading)
        return cls(entry, threads, shared_bytes, tuple(TensorMapBox(*box) for box in boxes), image)


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + b"\n" + body).hexdigest().encode()
