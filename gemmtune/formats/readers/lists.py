"""Plain lists of problems: `MxNxK`, DeepBench's tuples, JSON and JSON Lines."""

import json
import re
import reprlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from gemmtune.formats.readers.bench import bench_problem, library_of
from gemmtune.formats.readers.cells import cell_text, parse_int
from gemmtune.formats.readers.fields import (
    calls_in,
    collect_fields,
    counted_if_unsupported,
    field_name,
    listed_problem,
)
from gemmtune.formats.readers.options import ReadOptions
from gemmtune.formats.readers.parsed import (
    Located,
    Parsed,
    ParsedGemm,
    Reading,
    Sizes,
    Skip,
    UnsupportedGemm,
    UntunableGemm,
    parse_or_skip,
)
from gemmtune.model import Problem
from gemmtune.model.groups import row_range

UNKNOWN = Skip("not understood", "in no format that gemmtune reads")

_SHAPE = re.compile(
    r"(?P<m>-?\d+) ?[xX\u00d7*] ?(?:(?P<fewest>\d+)\.\.)?(?P<n>-?\d+) ?[xX\u00d7*] ?(?P<k>-?\d+)"
    r"(?: +groups=(?P<groups>\d+))?"
)
_TUPLE = re.compile(r"make_tuple\( *(\d+), *(\d+), *(\d+), *(true|false), *(true|false) *\)")
_NUMBERS = re.compile(r"\d+[,;\t] *\d+[,;\t] *\d+")
_GEMM_MEMBER = re.compile(r'"(?:(?:size_?)?m|untunable)" *:', re.IGNORECASE)
_LIST_NAME = re.compile(
    r"shapes|problems|gemms|matmuls|mnk|workloads?|(?:gemm|matmul|matrix|problem|mnk)_?(?:shape|size)s?",
    re.IGNORECASE,
)
_SIZES = ("m", "n", "k")
_MAX_NESTING = 4


def is_shape(text: str) -> bool:
    return _SHAPE.fullmatch(text.strip()) is not None


def parse_shape(text: str, options: ReadOptions) -> Problem:
    """`MxNxK` in BLAS terms, with the options' type and transposes. Raises ValueError.

    A grouped problem's sizes are also taken as its key has them: `1536x65..128x2048 groups=128`.
    """
    match = _SHAPE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{reprlib.repr(text)} is not a shape; write MxNxK, as in 4096x128x4096")
    problem = listed_problem(collect_fields(match.groupdict().items()), Reading(options))
    if match["fewest"]:
        _check_row_range(parse_int("n", match["fewest"]), problem)
    return problem


def parse_sizes(text: str) -> Sizes:
    """Those of a shape, for finding results of any kind. Of a range of rows, n is the top."""
    problem = parse_shape(text, ReadOptions(groups=1))  # as grouped, so that it may have a range
    return Sizes(problem.m, problem.n, problem.k)


def _check_row_range(fewest: int, problem: Problem) -> None:
    if (fewest, problem.n) != row_range(problem.n):
        raise ValueError(
            f"{fewest}..{problem.n} is not a grouped problem's range of rows, as 65..128 is; "
            "for several values of N, use --tokens"
        )
    if not problem.groups:
        raise ValueError("only a grouped problem has a range of rows; add --groups")


def is_listed(line: str) -> bool:
    return "make_tuple(" in line or bool(_SHAPE.fullmatch(line) or _NUMBERS.match(line))


def read_listed(line: str, reading: Reading) -> Parsed:
    if is_shape(line):
        return ParsedGemm("shapes", parse_shape(line, reading.options))
    if (match := _TUPLE.search(line)) and not line.startswith("//"):
        fields = dict(zip((*_SIZES, "trans_a", "trans_b"), match.groups(), strict=True))
        return ParsedGemm("DeepBench", listed_problem(fields, reading))
    if _NUMBERS.match(line):
        raise ValueError("numbers with no header; put a row such as m,n,k above them")
    return UNKNOWN


def is_json_line(line: str) -> bool:
    """Whether this is a JSON object that describes a GEMM. Others are taken for a program's own log."""
    return line.startswith(('{"', '{ "')) and _GEMM_MEMBER.search(line) is not None


def read_json_line(line: str, reading: Reading) -> list[Parsed]:
    try:
        value = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
        ) from None
    except RecursionError:
        raise ValueError("JSON that is nested too deeply") from None
    return [parsed for _, _, parsed in read_json(value, reading)] or [UNKNOWN]


def read_json(value: object, reading: Reading) -> Iterator[Located]:
    """A problem, a list of them, or an object that holds such lists, as the service's pages of results do."""
    for number, item in enumerate(_items(value, _MAX_NESTING), start=1):
        for parsed in parse_or_skip(partial(_read_item, item, reading)):
            yield f"item {number}", reprlib.repr(item) if isinstance(parsed, Skip) else "", parsed


def is_json_list(document: object) -> bool:
    """Whether it holds any GEMM, or is an empty list or page of them."""
    is_empty = (document.get("items") if isinstance(document, dict) else document) == []
    return is_empty or any(_is_gemm(item, takes_numbers=True) for item in _items(document, _MAX_NESTING))


def _items(value: object, depth: int, *, is_listing: bool | None = None) -> Iterator[object]:
    """`is_listing` is whether an enclosing member is named for GEMMs, and None outside any object.

    Under any other member, three numbers could be anything, so only what is plainly a GEMM counts.
    """
    if depth and isinstance(value, list) and not _are_sizes(value):
        for item in value:
            yield from _items(item, depth - 1, is_listing=is_listing)
    elif depth and isinstance(value, dict) and (members := _nested(value)):
        for name, member in members.items():
            is_named = bool(is_listing or _LIST_NAME.fullmatch(name))
            if name.lower() == "mnk" or not (isinstance(member, list) and _are_sizes(member)):
                yield from _items(member, depth - 1, is_listing=is_named)
    elif is_listing is not False or _is_gemm(value, takes_numbers=False):
        yield value


def _nested(value: dict[str, Any]) -> dict[str, object]:
    if _is_gemm(value, takes_numbers=False):
        return {}
    return {name: member for name, member in value.items() if isinstance(member, list | dict)}


def _is_gemm(item: object, *, takes_numbers: bool) -> bool:
    """Whether it is meant as one, even if it lacks something."""
    if isinstance(item, dict):
        names = set(map(field_name, item))
        has_sizes = "m" in names and not names.isdisjoint(("n", "k", "function"))
        return has_sizes or "untunable" in item or isinstance(item.get("problem"), dict)
    if isinstance(item, list):
        return takes_numbers and len(item) == len(_SIZES) and _are_sizes(item)
    return isinstance(item, str) and is_shape(item)


def _are_sizes(value: list[Any]) -> bool:
    return bool(value) and isinstance(value[0], int | float)


def _read_item(item: object, reading: Reading) -> list[Parsed]:
    if isinstance(item, str):
        return [ParsedGemm("JSON", parse_shape(item, reading.options))]
    if isinstance(item, list) and len(item) == len(_SIZES):
        item = dict(zip(_SIZES, item, strict=True))
    if not isinstance(item, dict):
        raise ValueError('not an object with m, n and k, a list [m, n, k], or "MxNxK"')
    if "untunable" in item and "m" not in item:
        return [_read_untunable(item)]
    if isinstance(problem := item.get("problem"), dict):  # a Demand, a Result or a line of a backup
        if "solution" in item and (unknown := [name for name in problem if not field_name(name)]):
            why = f"a problem with {reprlib.repr(unknown[0])}, which needs a newer gemmtune"
            raise UnsupportedGemm(why, UntunableGemm(why))
        item = {"calls": item.get("calls"), **problem}
    fields = collect_fields(item.items())
    with counted_if_unsupported(fields):
        if "function" in fields and "m" in fields:
            return [ParsedGemm("JSON", bench_problem(fields, library_of(fields), reading), calls_in(fields))]
        gemm = ParsedGemm("JSON", listed_problem(fields, reading), calls_in(fields))
    for name in item:
        if not field_name(name):
            reading.note(f"the member {reprlib.repr(name)} is not used")
    return [gemm]


def _read_untunable(item: dict[str, Any]) -> UntunableGemm:
    """As `gemmtune run --record` writes it."""
    flops = None if item.get("flops") is None else parse_int("flops", item["flops"])
    if flops is not None and flops < 0:
        raise ValueError("flops: must not be negative")
    calls = calls_in(collect_fields(item.items()))
    return UntunableGemm(cell_text("untunable", item["untunable"]), calls, flops=flops)
