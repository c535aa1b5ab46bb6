"""The items of one list in a JSON document of any size, in flat memory."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import ijson

from gemmtune.formats.readers.errors import TooLarge, Unreadable
from gemmtune.units import format_bytes

TOO_DEEP_OR_LONG = "this JSON is nested too deeply, or has a number that is too long"
# ijson has no limits of its own. It holds an item whole, and a copy of the path for each level of nesting.
MAX_ITEM_BYTES = 8 << 20
_MAX_DEPTH = 32
# Its C parser crashes on an integer with more digits than Python converts. That is at least 640, and
# a number can straddle two pieces.
_LONG_NUMBER = b"0" * 320
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_STEPS = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_ALL_BUT_BRACKETS_AND_QUOTES = bytes(set(range(256)) - set(b'[{]}"'))


class BrokenJson(Exception):
    """The document is cut short or invalid. The items before that place have been yielded."""


def stream_items(pieces: Iterable[str], member: str | None) -> Iterator[Any]:
    """Of the list under that member, or of a document that is a list. Fractions are Decimals."""
    items = ijson.sendable_list()
    parser = ijson.items_coro(items, f"{member}.item" if member else "item")
    item_bytes = 0
    try:
        for data in _checked(piece.encode() for piece in pieces):
            parser.send(data)
            item_bytes = 0 if items else item_bytes + len(data)
            if item_bytes > MAX_ITEM_BYTES:
                raise TooLarge(f"one item of its JSON is larger than {format_bytes(MAX_ITEM_BYTES)}")
            yield from items
            items.clear()
        parser.close()
    except (ijson.JSONError, ArithmeticError, UnicodeError) as error:
        yield from items
        why = "a number is out of range" if isinstance(error, ArithmeticError) else str(error)
        raise BrokenJson(why.partition("\n")[0].rstrip(".")) from None


def _checked(pieces: Iterable[bytes]) -> Iterator[bytes]:
    depth, unclosed = 0, b""
    for data in pieces:
        plain = (unclosed + data).replace(b"\\\\", b"").replace(b'\\"', b"")
        # Every other part is inside a string, where a bracket is only text.
        parts = plain.translate(None, _ALL_BUT_BRACKETS_AND_QUOTES).replace(b'""', b"").split(b'"')
        unclosed = b'"' * (len(parts) % 2 == 0) + b"\\" * plain.endswith(b"\\")
        depths = list(accumulate(map(_STEPS.__getitem__, b"".join(parts[::2])), initial=depth))
        if max(depths) > _MAX_DEPTH or _LONG_NUMBER in data.translate(_DIGITS_TO_ZERO):
            raise Unreadable(TOO_DEEP_OR_LONG)
        depth = depths[-1]
        yield data
