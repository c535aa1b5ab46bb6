"""Scale modes, as people type them and as the libraries log them."""

import reprlib

from gemmtune.formats.readers.errors import Unsupported
from gemmtune.model.coverage import BLOCK_SCALES
from gemmtune.model.scales import USUAL_BLOCK_PAIR, ScaleMode

_SPELLINGS: dict[ScaleMode, str] = {
    "none": "none 0 false",
    "scalar": "scalar 1 true s f32_r scalar_32f",
    "row": "row 2 v vector outer_vec_32f",
    "block": "block vec128_32f",
    "block2d": "block2d blk128x128_32f",
}
_MODES = {spelling: mode for mode, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def parse_scale_mode(spelling: str) -> ScaleMode:
    """One operand's. The libraries' further modes are all block scales of other sizes."""
    if spelling.lower() not in _MODES:
        raise other_block_scales(spelling)
    return _MODES[spelling.lower()]


def other_block_scales(spelling: str) -> Unsupported:
    return Unsupported(f"{BLOCK_SCALES} (scale mode {reprlib.repr(spelling)})")


def parse_scales(text: str) -> tuple[ScaleMode, ScaleMode]:
    """A's and B's, from one mode for both or from `A,B`. `block` alone is the usual pair."""
    words = text.lower().replace(",", " ").split()
    if words == ["block"]:
        return USUAL_BLOCK_PAIR
    if len(words) not in (1, 2) or not _MODES.keys() >= set(words):
        raise ValueError(
            f"{reprlib.repr(text)} is not none, scalar, row or block, "
            "nor a pair for A and B such as block2d,block"
        )
    return _MODES[words[0]], _MODES[words[-1]]
