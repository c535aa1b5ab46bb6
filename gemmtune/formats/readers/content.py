"""Choosing a text's reader by its content: a profiler trace, other JSON, YAML or line by line."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from gemmtune.formats.readers import huggingface, json_lists, migraphx, other_json, profiler, suite
from gemmtune.formats.readers.counts import FileCounter
from gemmtune.formats.readers.errors import TooLarge, Unreadable
from gemmtune.formats.readers.json_stream import TOO_DEEP_OR_LONG
from gemmtune.formats.readers.limits import Limits
from gemmtune.formats.readers.lines import LineReader
from gemmtune.formats.readers.model_config import is_model_config
from gemmtune.formats.readers.parsed import Located, Reading
from gemmtune.formats.readers.text import PIECE_CHARS, split_lines
from gemmtune.model import explain
from gemmtune.units import format_bytes

# These cannot be streamed, and YAML is slow to parse.
MAX_JSON_CHARS = 64 << 20
MAX_YAML_CHARS = 2 << 20
# How much of a file is looked at to choose its reader.
_HEAD_CHARS = 1 << 20

_JSON_START = re.compile(r'\s*(?:\[\s*(?:[{"\]]|\[\s*(?:[\[{]|\d+\s*,))|\{\s*["}])')
# Markdown fences and // comments, which come along when a document is copied from a web page.
_FENCE_OR_COMMENT = re.compile(r"^(?:```\w*|//.*)$", re.MULTILINE)
# A log may well begin with its program's settings in JSON.
_LOG_MARKERS = ("-bench -", "][Trace][", "call_count: ")
_JSON_LINE = re.compile(r'\{ ?".*\}\s*')
_NOT_SPACE = re.compile(r"\S")
_YAML_BLANK_OR_COMMENT = re.compile(r"\s*(?:#|---|$)")
_SUITE_START = re.compile(r"(?:include|Definitions|Defaults|Tests) *:")
_YAML_LIST_START = re.compile(r"- (?:\w+: |\{[^}]*$)")
_YAML_SIZE = re.compile(r"\b[mM]: +[\d\[]")


def read_content(pieces: Iterator[str], counter: FileCounter, limits: Limits) -> None:
    head = "".join(islice(pieces, _HEAD_CHARS // PIECE_CHARS))
    rest, pieces = pieces, chain([head], pieces)
    head = _FENCE_OR_COMMENT.sub("", head)
    if profiler.is_trace(head):
        profiler.read_trace(head, rest, counter)
        return
    if _is_json(head):
        text = _read_all(pieces, MAX_JSON_CHARS, "JSON")
        limits.check_json(text)
        found = _read_json(text, counter.reading)
    elif _is_yaml(head):
        found = suite.read_suite(_read_all(pieces, MAX_YAML_CHARS, "YAML"), counter.reading)
    else:
        LineReader(counter).read(split_lines(pieces))
        return
    for place, quoted, parsed in found:
        counter.add([parsed], place, quoted)


def _is_json(head: str) -> bool:
    """Whether this is a JSON document. JSON Lines is read line by line, so a bad line loses only itself."""
    if not _JSON_START.match(head) or any(mark in head for mark in _LOG_MARKERS):
        return False
    first = [line for line in head.lstrip().split("\n", 8)[:8] if line.strip()][:2]
    if len(first) == 1 or first[0].startswith("["):
        return True
    return not any(_JSON_LINE.fullmatch(line) and line.count("{") == line.count("}") for line in first)


def _is_yaml(head: str) -> bool:
    """Whether this needs a YAML parser. Profile lines do not, and often are not valid YAML."""
    lines = (line for line in head.split("\n", 1000)[:1000] if not _YAML_BLANK_OR_COMMENT.match(line))
    first, second = next(lines, ""), next(lines, "")
    if _SUITE_START.match(first):
        return "Tests" in head
    return bool(_YAML_LIST_START.match(first) and second.startswith(" ") and _YAML_SIZE.search(head))


def _read_all(pieces: Iterable[str], limit_chars: int, language: str) -> str:
    kept, total_chars = [], 0
    for piece in pieces:
        total_chars += len(piece)
        if total_chars > limit_chars:
            limit = format_bytes(limit_chars)
            raise TooLarge(f"a {language} document can have up to {limit}; write a longer list as JSON Lines")
        kept.append(piece)
    return _FENCE_OR_COMMENT.sub("", "".join(kept))


def _read_json(text: str, reading: Reading) -> Iterator[Located]:
    documents = list(_json_documents(text))
    document = documents[0] if len(documents) == 1 else documents
    if migraphx.is_cache(document):
        try:
            yield from migraphx.read_cache(document)
        except ValueError as error:
            raise Unreadable(explain(error)) from None
    elif is_model_config(document):
        yield from huggingface.read_config(document, reading)
    elif json_lists.is_json_list(document):
        yield from json_lists.read_json(document, reading)
    else:
        raise Unreadable(other_json.refusal(document, reading.file_name))


def _json_documents(text: str) -> Iterator[Any]:
    """Usually one, but jq prints a stream of them."""
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        try:
            document, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise Unreadable(f"not valid JSON: {error}") from None
        except (ValueError, RecursionError):
            raise Unreadable(TOO_DEEP_OR_LONG) from None
        yield document
