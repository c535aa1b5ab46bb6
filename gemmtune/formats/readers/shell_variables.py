"""The variables of a shell script, and text with their values put in."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, product

MAX_COMMAND_CHARS = 16_384

USE = re.compile(
    r"\$(?:(?P<bare>[A-Za-z_]\w*)|\((?P<in_make>\w+)\)"
    r"|\{(?P<braced>\w+)(?:(?P<all>\[[@*]\])|:?[-=](?P<default>[^{}]*))?\})"
)
# Spaces inside these do not end a word.
WORD = r"""(?:"[^"]*"|'[^']*'|`[^`]*`|\((?:[^()]|\([^()]*\))*+\)|[^\s"'(`])"""
_WORDS = re.compile(f"{WORD}++")
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})(?:\.\.([1-9]\d{0,8}))?\}")
_SEQ = re.compile(r"(?:\$\(|`)seq (?:(\d{1,9}) (?:([1-9]\d{0,8}) )?)?(\d{1,9})[)`]")
_ALTERNATIVES = re.compile(r"\{(\w+(?:,\w+)+)\}")


# Compared by identity, since the variables are hashed for every line and an array can be long.
@dataclass(frozen=True, slots=True, eq=False)
class Words:
    """An array, or what the variable of a `for` loop goes through. Ranges are not written out."""

    parts: tuple[tuple[str, ...] | range, ...]
    is_loop: bool
    chars: int  # that it was written with

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __iter__(self) -> Iterator[str]:
        return map(str, chain.from_iterable(self.parts))


Variables = Mapping[str, str | Words]


def words_of(text: str, variables: Variables, *, is_loop: bool) -> Words:
    """As the shell splits them: quotes keep a word whole. Raises ValueError."""
    parts: list[tuple[str, ...] | range] = []
    chars = 0
    for word in _WORDS.findall(text):
        use = USE.fullmatch(word.strip('"'))
        array = variables.get(use["braced"]) if use and use["all"] else None
        if isinstance(array, Words) and word.startswith('"'):
            parts += array.parts
            chars += array.chars
        else:
            value = substituted(word, variables)
            parts += [(value,)] if word[0] in "\"'" else map(_expanded, _WORDS.findall(value))
            chars += len(value) + 1
        _check_length(chars)
    return Words(tuple(parts), is_loop, chars)


def substituted(text: str, variables: Variables) -> str:
    """Without quotes. A loop's variable stays, as `${name}`. Raises ValueError."""
    chars = len(text)

    def value_of(use: re.Match[str]) -> str:
        nonlocal chars
        name = use["bare"] or use["in_make"] or use["braced"]
        value = variables.get(name)
        if isinstance(value, Words) and value.is_loop:
            value = f"${{{name}}}"
        elif isinstance(value, Words):
            value = _joined(value) if use["all"] else next(iter(value), "")
        elif not value and use["default"] is not None:
            value = use["default"]
        elif value is None:
            value = use[0]
        chars += len(value)
        _check_length(chars)
        return value

    return USE.sub(value_of, text).replace('"', "").replace("'", "")


def loops_in(text: str, variables: Variables) -> dict[str, Words]:
    """Those whose variables are left in substituted text."""
    used = {use["braced"]: variables.get(use["braced"]) for use in USE.finditer(text)}
    return {name: loop for name, loop in used.items() if isinstance(loop, Words)}


def rounds(loops: Mapping[str, Words]) -> int:
    return math.prod(map(len, loops.values()))


def in_each_round(text: str, loops: Mapping[str, Words]) -> Iterator[str]:
    # `product` writes out every loop, even beside an empty one.
    for values in product(*loops.values()) if rounds(loops) else ():
        yield substituted(text, dict(zip(loops, values, strict=True)))


def _check_length(chars: int) -> None:
    if chars > 2 * MAX_COMMAND_CHARS:
        raise ValueError("a command whose variables are too long")


def _expanded(word: str) -> tuple[str, ...] | range:
    if span := _RANGE.fullmatch(word):
        first, last, step = map(int, span.groups("1"))
        return range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    if seq := _SEQ.fullmatch(word):
        first, step, last = map(int, seq.groups("1"))
        return range(first, last + 1, step)
    alternatives = _ALTERNATIVES.fullmatch(word)
    return tuple(alternatives[1].split(",")) if alternatives else (word,)


def _joined(words: Iterable[str]) -> str:
    text = ""
    for word in words:
        text += f" {word}"
        _check_length(len(text))
    return text.lstrip()
