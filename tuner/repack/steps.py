"""The order in which pieces are copied and multiplied."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gemmtune.tuner.backends.protocols import MOST_COPIER_BLOCKS, Block
from gemmtune.tuner.repack.pieces import Piece

SCRATCH = "scratch"


class Place(NamedTuple):
    base: str  # an operand's name, or SCRATCH
    offset_bytes: int


class Copy(NamedTuple):
    to: Place
    source: Place
    block: Block


class Call(NamedTuple):
    piece: Piece
    places: Mapping[str, Place]  # by operand


def steps_of(pieces: Sequence[Piece], slots: Mapping[str, int]) -> Iterator[Call | list[Copy]]:
    """The copies in one list run at once."""
    held: dict[str, Copy] = {}
    leaving: list[Copy] = []
    for piece in pieces:
        places, copies = {}, {}
        for name, part in piece.parts.items():
            places[name] = Place(name, part.offset_bytes)
            if part.copy:
                copies[name] = Copy(Place(SCRATCH, slots[name]), places[name], part.copy)
                places[name] = copies[name].to
        output = copies.pop("d", None)
        arriving = [copy for name, copy in copies.items() if held.get(name) != copy]
        held |= copies
        # C goes where the last piece's D still is.
        is_separate = "c" in copies or len(leaving + arriving) > MOST_COPIER_BLOCKS
        yield from filter(None, (leaving, arriving) if is_separate else (leaving + arriving,))
        yield Call(piece, places)
        leaving = [_reversed(output)] if output and piece.is_last_along_k else []
    if leaving:
        yield leaving


def _reversed(copy: Copy) -> Copy:
    """Without the padding."""
    line_bytes, lines, source_pitch_bytes, to_pitch_bytes, _, _, rounds_to = copy.block
    back = Block(line_bytes, lines, to_pitch_bytes, source_pitch_bytes, line_bytes, lines, rounds_to)
    return Copy(copy.source, copy.to, back)
