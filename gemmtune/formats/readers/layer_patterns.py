"""Which layers a checkpoint's patterns name.

They come as paths, globs and regular expressions. Their words are compared with the layer's usual path, since
the real path is unknown, and since a stranger's regular expression could run for hours.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, product

from gemmtune.formats.readers.layers import Layer

_OTHER_TOWER = re.compile("vis(ual|ion)|audio|projector|mtp")
_BLOCK_NUMBER = re.compile(r"layers\W{1,2}(\d{1,5})\b")
_CHOICE = re.compile(r"(\([^()]*\)|\[\d-\d\])")
_USUAL_WORDS = {
    **dict.fromkeys(("block_sparse_moe", "feed_forward", "ffn", "moe"), "mlp"),
    "gate_up_proj": "up_proj",
}
_MAX_PATTERNS, _MAX_PATTERN_CHARS, _MAX_CHOICES = 20_000, 200, 1000


def plain_patterns(names: Iterable[object]) -> tuple[str, ...]:
    """Those for the language model, with one for each choice in `(q|k)_proj` or `[0-3]`."""
    texts = (name[:_MAX_PATTERN_CHARS] for name in names if isinstance(name, str))
    spelled_out = islice(chain.from_iterable(map(_spelled_out, texts)), _MAX_PATTERNS)
    return tuple(pattern for pattern in spelled_out if not _OTHER_TOWER.search(pattern))


def copies_named(patterns: Iterable[str], layer: Layer, blocks: int) -> int:
    """How many of the layer's copies, one in each block, the patterns name."""
    # Numbers past the last block are ignored: they name blocks that predict further tokens.
    numbers = [_BLOCK_NUMBER.search(pattern) for pattern in patterns if _covers(pattern, layer.name)]
    if None in numbers:
        return layer.count
    named = {int(number[1]) for number in numbers if number}
    return min(layer.count, sum(block < blocks and block in (layer.blocks or named) for block in named))


def _spelled_out(pattern: str) -> Iterator[str]:
    return islice(map("".join, product(*map(_choices, _CHOICE.split(pattern)))), _MAX_CHOICES)


def _choices(part: str) -> list[str]:
    if not _CHOICE.fullmatch(part):
        return [part]
    if part[0] == "[":
        return [str(digit) for digit in range(int(part[1]), int(part[3]) + 1)]
    return [plain for choice in part[1:-1].removeprefix("?:").split("|") for plain in _spelled_out(choice)]


def _covers(pattern: str, layer_name: str) -> bool:
    words = {_USUAL_WORDS.get(word, word) for word in re.findall(r"[a-z][a-z_]+", pattern.lower())}
    words -= {"re", "model", "language_model", "layers"}
    if not words:
        return _BLOCK_NUMBER.search(pattern) is not None
    parts = set(layer_name.split("."))
    # A path that goes down to a projection means that one; a shorter path means everything under it.
    if any(word.endswith("_proj") for word in words) and "mlp" in words:
        return words == parts
    return words <= parts
