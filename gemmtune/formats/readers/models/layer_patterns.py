"""Which layers a checkpoint's patterns name.

They come as paths, globs and regular expressions. Their words are compared with those of the layer's path,
since a checkpoint may spell that otherwise than its library does, and since a stranger's regular expression
could run for hours.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, product

_BLOCK_NUMBER = re.compile(r"(?:layers?|blocks?|\bh)\W{1,2}(\d{1,5})\b")
# A class that repeats, as in `[0-9]+`, stands for anything.
_CHOICE = re.compile(r"(\([^()]*\)|\[(?:\d-\d|\w+)\](?![+*{]))")
_NOT_WORDS = re.compile(r"^re:|\\[a-z]|\[[^\]]*\]")
_WORD = re.compile(r"[a-z][a-z0-9_]*")
_WRAPPERS = frozenset(
    ("model", "language_model", "transformer", "backbone", "layers", "layer", "h", "weight")
)
_USUAL_WORDS = {
    **dict.fromkeys(("block_sparse_moe", "feed_forward", "ffn", "moe"), "mlp"),
    **dict.fromkeys(("gate_up_proj", "w3"), "up_proj"),
    "w1": "gate_proj",
    "w2": "down_proj",
    "qkv_proj": "q_proj",
    "shared_expert": "shared_experts",
}
# An engine's name for joined layers means each of them.
_JOINED = {"qkv_proj": "(q|k|v)_proj", "gate_up_proj": "(gate|up)_proj"}
_EXPERTS = frozenset(("experts", "shared_experts"))
_MAX_PATTERNS, _MAX_PATTERN_CHARS, _MAX_CHOICES = 100_000, 200, 1000

Words = frozenset[str]


class LayerPatterns:
    def __init__(self, patterns: Iterable[object]) -> None:
        texts = (pattern[:_MAX_PATTERN_CHARS] for pattern in patterns if isinstance(pattern, str))
        plain = chain.from_iterable(map(_spelled_out, texts))
        # The numbers of the blocks in which these words are named. None stands for all.
        self._blocks: defaultdict[Words, set[int | None]] = defaultdict(set)
        for pattern in islice(chain.from_iterable(map(_with_parts, plain)), _MAX_PATTERNS):
            words, block = _words(pattern), _block(pattern)
            if words or block is not None:
                self._blocks[words].add(block)
        self._blocks_of_layer: dict[Words, set[int | None]] = {}

    def names(self, path: str) -> bool:
        if not self._blocks:
            return False
        parts = _words(path)
        if parts not in self._blocks_of_layer:
            covering = (blocks for words, blocks in self._blocks.items() if _covers(words, parts))
            self._blocks_of_layer[parts] = set(chain.from_iterable(covering))
        return not self._blocks_of_layer[parts].isdisjoint((None, _block(path)))


def _spelled_out(pattern: str) -> Iterator[str]:
    """One for each choice in `(q|k)_proj`, `[qk]_proj` or `[0-3]`."""
    parts = _CHOICE.split(pattern)
    choices = (_choices(part) if place % 2 else [part] for place, part in enumerate(parts))
    return islice(map("".join, product(*choices)), _MAX_CHOICES)


def _choices(part: str) -> list[str]:
    inner = part[1:-1]
    if part[0] == "(":
        return [plain for choice in inner.removeprefix("?:").split("|") for plain in _spelled_out(choice)]
    return [str(digit) for digit in range(int(inner[0]), int(inner[2]) + 1)] if "-" in inner else list(inner)


def _with_parts(pattern: str) -> Iterator[str]:
    for joined, parts in _JOINED.items():
        if joined in pattern:
            return _spelled_out(pattern.replace(joined, parts, 1))
    return iter([pattern])


def _words(text: str) -> Words:
    words = _WORD.findall(_NOT_WORDS.sub(" ", text.lower()))
    return frozenset(_USUAL_WORDS.get(word, word) for word in words) - _WRAPPERS


def _block(text: str) -> int | None:
    number = _BLOCK_NUMBER.search(text)
    return int(number[1]) if number else None


def _covers(words: Words, parts: Words) -> bool:
    # A path that goes down to an MLP's projection means that one; a shorter path means everything under it.
    is_to_projection = "mlp" in words and any(word.endswith("_proj") for word in words)
    return words <= parts and not (is_to_projection and (parts - words) & _EXPERTS)
