"""Short names for layers, which like layers of all blocks share."""

import re
from collections.abc import Iterable

from more_itertools import unique_everseen

# A stack of blocks, a block's number, and the path within the block.
_IN_BLOCK = re.compile(r"(.+?)(?:\.\d+)+\.(.+)")
_INNER_BLOCK = re.compile(r"\b(layer|\w*(layers|blocks)|attentions|resnets)\.\d+\.")
_WRAPPERS = frozenset(("model", "language_model", "layers", "layer", "block", "blocks", "h"))
_LISTED_NAMES = 4


def is_in_block(path: str) -> bool:
    return _IN_BLOCK.fullmatch(path) is not None


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """`model.layers.3.mlp.up_proj` is `mlp.up_proj`. Where there are several stacks, it says which."""
    matches = {path: _IN_BLOCK.fullmatch(path) for path in paths}
    stacks = [set(stack.split(".")) for stack in {match[1] for match in matches.values() if match}]
    needless = _WRAPPERS.union(set.intersection(*stacks) if stacks else ())
    names = {}
    for path, match in matches.items():
        outer, inner = (match[1], match[2]) if match else path.rpartition(".")[::2]
        words = unique_everseen(word for word in outer.split(".") if word and word not in needless)
        names[path] = ".".join([*words, _INNER_BLOCK.sub("", inner)])
    return names


def listed(names: Iterable[str]) -> str:
    """The first few, for a note."""
    distinct = list(unique_everseen(names))
    more = len(distinct) - _LISTED_NAMES
    return ", ".join(distinct[:_LISTED_NAMES]) + (f" and {more} more" if more > 0 else "")
