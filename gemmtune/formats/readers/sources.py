"""Opening each source, choosing its reader (JSON, YAML or line by line), and merging what they hold."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from gemmtune.formats.readers import huggingface, lists, migraphx, suite
from gemmtune.formats.readers.counts import FileCounter, WorkloadCounter
from gemmtune.formats.readers.errors import TooLarge, Unreadable
from gemmtune.formats.readers.limits import MAX_PROBLEMS, Limits
from gemmtune.formats.readers.lines import LineReader
from gemmtune.formats.readers.model_config import is_model_config
from gemmtune.formats.readers.options import ReadOptions
from gemmtune.formats.readers.parsed import Located, ParsedGemm, Reading
from gemmtune.formats.readers.text import PIECE_CHARS, ByteStream, read_text, split_lines
from gemmtune.formats.readers.workload import Workload
from gemmtune.model import explain
from gemmtune.model.dtypes import is_fp8
from gemmtune.units import format_bytes

Source = str | Path | ByteStream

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


def read_workload(
    *sources: Source,
    options: ReadOptions | None = None,
    max_bytes: int | None = None,
    max_problems: int = MAX_PROBLEMS,
) -> Workload:
    """The problems in all the sources, merged. Raises Unreadable if there are none.

    A `str` is a command-line argument: a shape, `-` for standard input, or a file's name.
    `max_bytes` applies to each source after unpacking.
    """
    return read_within(Limits(max_bytes=max_bytes, max_problems=max_problems), sources, options)


def read_within(limits: Limits, sources: Iterable[Source], options: ReadOptions | None) -> Workload:
    """As `read_workload`, with all the limits."""
    total = WorkloadCounter(limits.max_problems)
    for source in sources:
        counter = FileCounter(total, Reading(options or ReadOptions(), _name(source)))
        try:
            _read_source(source, counter, limits)
            counter.close()
        except Unreadable as error:
            raise type(error)(f"{counter.reading.name}: {error}") from None
    workload = total.workload()
    if options:
        workload = replace(workload, notes=(*workload.notes, *_unused_options(options, workload)))
    if not workload.demands:
        raise Unreadable(_why_empty(workload))
    if options and options.scales and not any(is_fp8(each.problem.a_type) for each in workload.demands):
        raise Unreadable("--scales is for fp8 problems, and there are none; add --dtype fp8")
    return workload


def _unused_options(options: ReadOptions, workload: Workload) -> Iterator[str]:
    for name, gpus in (("tp", options.tp), ("ep", options.ep)):
        if gpus > 1 and huggingface.FORMAT not in workload.formats:
            yield f"--{name} is not used: it splits the layers of a model config, and there is none"
    if options.groups and all(demand.problem.groups != options.groups for demand in workload.demands):
        yield "--groups is not used: it is for shapes and plain lists that name no groups"


def _name(source: Source) -> str:
    if isinstance(source, str | Path):
        return "standard input" if source == "-" else str(source)
    return "input"


def _why_empty(workload: Workload) -> str:
    # Where lines are quoted, the shares would only say the same again.
    shown = replace(workload, untunable=()) if workload.skipped_lines("not supported") else workload
    reasons = [line.strip() for line in shown.report(examples=2)]
    if not (workload.skipped_lines("not supported") or workload.untunable):
        reasons.append("gemmtune reads GEMM logs, tuning tables, model configs, and lists headed m,n,k")
    return " ".join(line if line.endswith((":", ".")) else f"{line}." for line in reasons)


def _read_source(source: Source, counter: FileCounter, limits: Limits) -> None:
    if isinstance(source, str) and lists.is_shape(source):
        try:
            counter.add([ParsedGemm("shapes", lists.parse_shape(source, counter.reading.options))], 1, source)
        except ValueError as error:
            raise Unreadable(explain(error)) from None
        return
    try:
        with _open(source) as stream:
            _read_text(read_text(stream, limits), counter, limits)
    except FileNotFoundError:
        raise Unreadable("there is no such file, and it is not a shape such as 4096x128x4096") from None
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None


def _open(source: Source) -> AbstractContextManager[ByteStream]:
    if source == "-":
        return nullcontext(sys.stdin.buffer)
    if not isinstance(source, str | Path):
        return nullcontext(source)
    path = Path(source)
    model = path / "config.json"
    return (model if path.is_dir() and model.is_file() else path).open("rb")


def _read_text(pieces: Iterator[str], counter: FileCounter, limits: Limits) -> None:
    head = "".join(islice(pieces, _HEAD_CHARS // PIECE_CHARS))
    pieces = chain([head], pieces)
    head = _FENCE_OR_COMMENT.sub("", head)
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
    else:
        yield from lists.read_json(document, reading)


def _json_documents(text: str) -> Iterator[Any]:
    """Usually one, but jq prints a stream of them."""
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        try:
            document, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise Unreadable(f"not valid JSON: {error}") from None
        except (ValueError, RecursionError):
            raise Unreadable("this JSON is nested too deeply, or has a number that is too long") from None
        yield document
