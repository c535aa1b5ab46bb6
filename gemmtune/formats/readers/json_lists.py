"""Lists of problems in JSON and JSON Lines."""

import json
import re
import reprlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, TypeGuard

from gemmtune.formats.readers.bench import bench_problem, library_of
from gemmtune.formats.readers.cells import cell_text, parse_int
from gemmtune.formats.readers.fields import (
    calls_in,
    collect_fields,
    counted_if_unsupported,
    field_name,
    listed_problem,
)
from gemmtune.formats.readers.lists import UNKNOWN, is_shape, parse_shape
from gemmtune.formats.readers.parsed import (
    Located,
    Parsed,
    ParsedGemm,
    Reading,
    Skip,
    UnsupportedGemm,
    UntunableGemm,
    parse_or_skip,
)

_GEMM_MEMBER = re.compile(r'"(?:(?:size_?)?m|untunable)" *:', re.IGNORECASE)
_LIST_NAME = re.compile(
    r"shapes|problems|gemms|matmuls|mnk|workloads?|(?:gemm|matmul|matrix|problem|mnk)_?(?:shape|size)s?",
    re.IGNORECASE,
)
# Names under which configs keep three whole numbers.
_OTHER_NAME = re.compile(
    r"axes|rope|mean|std|rgb|palette|colou?r|image|resolution|crop|patch|kernel|stride|padding|grid|tile"
    r"|channels|hidden_?(?:dim|size)s|version",
    re.IGNORECASE,
)
_SIZES = ("m", "n", "k")
_MAX_NESTING = 4


class _Leaf(NamedTuple):
    """A value in a document, and where it stands. `name` is that of the nearest member around it."""

    value: object
    name: str
    is_in_array: bool
    is_listed: bool  # outside any object, beside a GEMM, or under a name such as `shapes`


_TOP = _Leaf(None, "", is_in_array=True, is_listed=True)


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
    for number, item in enumerate(_listed_items(value), start=1):
        for parsed in parse_or_skip(partial(_read_item, item, reading)):
            yield f"item {number}", reprlib.repr(item) if isinstance(parsed, Skip) else "", parsed


def is_json_list(document: object) -> bool:
    """Whether it holds any GEMM, or is an empty list or page of them."""
    is_empty = (document.get("items") if isinstance(document, dict) else document) == []
    return is_empty or any(_is_gemm(item) or _is_triple(item) for item in _listed_items(document))


def _listed_items(document: object) -> Iterator[object]:
    takes_any_name = _is_only_shapes(document)
    for leaf in _leaves(document):
        if _are_numbers(leaf.value) and takes_any_name:
            yield leaf.value
        elif _are_numbers(leaf.value) and not leaf.is_in_array:
            if leaf.name.lower() == "mnk" or (leaf.is_listed and _is_large(leaf.value)):
                yield leaf.value
        elif _is_gemm(leaf.value) or (leaf.is_listed and leaf.is_in_array):
            yield leaf.value


def _leaves(value: object, place: _Leaf = _TOP, depth: int = _MAX_NESTING) -> Iterator[_Leaf]:
    """The GEMMs, arrays of numbers and single values in a document."""
    if depth and isinstance(value, list) and not _are_numbers(value):
        place = place._replace(is_in_array=True, is_listed=place.is_listed or any(map(_is_gemm, value)))
        for item in value:
            yield from _leaves(item, place, depth - 1)
    elif depth and isinstance(value, dict) and not _is_gemm(value) and _has_containers(value):
        for name, member in value.items():
            is_listed = bool(_LIST_NAME.fullmatch(name) or (place.is_listed and place.name))
            yield from _leaves(member, _Leaf(None, name, False, is_listed), depth - 1)
    else:
        yield _Leaf(value, *place[1:])


def _has_containers(value: dict[str, Any]) -> bool:
    return any(isinstance(member, list | dict) for member in value.values())


def _is_only_shapes(document: object) -> bool:
    """Whether its arrays of numbers are all [m, n, k], under names that the user chose.

    Three numbers could as well be a colour or an image's size, so it takes two signs out of three.
    """
    are_in_arrays, has_settings, has_large = True, False, False
    for value, name, is_in_array, _ in _leaves(document):
        if not _are_numbers(value):
            has_settings |= not (isinstance(value, str) or _is_gemm(value))
        elif _OTHER_NAME.search(name) or not _is_triple(value) or not all(map(_is_size, value)):
            return False
        else:
            are_in_arrays &= is_in_array
            has_large |= _is_large(value)
    return are_in_arrays + has_large + (not has_settings) >= 2


def _is_gemm(item: object) -> bool:
    """Whether it is plainly meant as one, even if it lacks something."""
    if isinstance(item, dict):
        names = set(map(field_name, item))
        has_sizes = "m" in names and not names.isdisjoint(("n", "k", "function"))
        return has_sizes or "untunable" in item or isinstance(item.get("problem"), dict)
    return isinstance(item, str) and is_shape(item)


def _are_numbers(value: object) -> TypeGuard[list[Any]]:
    return isinstance(value, list) and bool(value) and isinstance(value[0], int | float)


def _is_triple(value: object) -> bool:
    return _are_numbers(value) and len(value) == len(_SIZES)


def _is_size(number: object) -> bool:
    return isinstance(number, int | float) and number > 0 and not number % 1


def _is_large(numbers: list[Any]) -> bool:
    """Whether two of three are large enough for a layer's widths. A 3 is taken for an image's channels."""
    return (
        _is_triple(numbers) and all(map(_is_size, numbers)) and sorted(numbers)[1] >= 64 and 3 not in numbers
    )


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
