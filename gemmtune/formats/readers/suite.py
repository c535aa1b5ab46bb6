"""The YAML that hipblaslt-bench and rocblas-bench take: `Tests:` whose lists multiply out."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from gemmtune.formats.readers.bench import bench_problem, library_of
from gemmtune.formats.readers.errors import TooLarge, Unreadable
from gemmtune.formats.readers.fields import (
    build_problem,
    calls_in,
    collect_fields,
    counted_if_unsupported,
    field_name,
)
from gemmtune.formats.readers.parsed import Located, Parsed, ParsedGemm, Reading, skip_for

_MAX_STEPS = 100_000
_KEYS_PER_STEP = 50
# Keys whose values are mappings, or lists of mappings, to be merged into the test.
_GROUPS = ("<<", "arguments", "transA_transB", "alpha_beta", "matrix_size", "precision")
_ONLY_GFX94X = re.compile(r"94[^|]*")
_RANGE = re.compile(r"(\d{1,10})\.\.(\d{1,10})(?:\.\.([1-9]\d{0,9}))?")

# The benches define their type aliases in included files. We work the types out from the aliases' names.
_NAMED_TYPES = {"half": "f16_r", "single": "f32_r", "double": "f64_r", "xf32": "f32_r"}
_TYPE = "fp?8|bf8|fp?16|bf16|fp?32|i8|i32"
_PRECISION = re.compile(
    rf"\*(?:hpa_)?(?P<a>{_TYPE}|{'|'.join(_NAMED_TYPES)})(?P<b>{_TYPE})?(?P<encoding>_ocp|_fnuz)?"
    rf"_precision(?:_dst_(?P<d>{_TYPE}))?"
)
_PRECISION_LISTS = {
    "*real_precisions": ["*half_precision", "*bf16_precision", "*single_precision"],
    "*single_double_precisions": ["*single_precision", "*double_precision"],
    "*single_double_precisions_complex_real": ["*single_precision", "*double_precision", "f32_c", "f64_c"],
}

Test = dict[str, Any]


class _Loader(yaml.BaseLoader):
    """Keeps every scalar as text, and an alias that only an included file defines as `*name`."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent) and event.anchor not in self.anchors:
            self.get_event()  # type: ignore[no-untyped-call]
            return yaml.ScalarNode("", f"*{event.anchor}")
        return super().compose_node(parent, index)


def read_suite(text: str, reading: Reading) -> Iterator[Located]:
    expansion = _Expansion(reading)
    for number, test in enumerate(_tests(text), start=1):
        try:
            for parsed in expansion.parse(test):
                yield f"test {number}", "", parsed
        except RecursionError:
            raise Unreadable(f"test {number} is nested too deeply") from None


def _tests(text: str) -> Iterator[object]:
    try:
        documents = list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Unreadable(f"not valid YAML{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError):
        raise Unreadable(
            "not valid YAML: it has a character that is not allowed, or nests too deeply"
        ) from None
    for document in documents:
        sections = document if isinstance(document, dict) else {"Tests": document}
        tests = sections.get("Tests") or []
        for test in tests if isinstance(tests, list) else [tests]:
            defaults = sections.get("Defaults")
            yield {**defaults, **test} if isinstance(defaults, dict) and isinstance(test, dict) else test


class _Expansion:
    """Expands lists into single cases. The steps are limited, as a few lines can mean billions of cases."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._steps = 0

    def parse(self, test: object) -> Iterator[Parsed]:
        try:
            case = _mapping("a test", test)
            self._steps += 1 + len(case) // _KEYS_PER_STEP
            if self._steps > _MAX_STEPS:
                raise TooLarge("its lists multiply out to too many cases; split the suite")
            variants = _variants(case)
            if variants is None:
                yield _read_case(case, self._reading)
            for variant in variants or ():
                yield from self.parse(variant)
        except ValueError as error:
            yield skip_for(error)


def _variants(test: Test) -> Iterator[Test] | None:
    """The test once for each value of the first key that has several; None if no key has."""
    for key, value in test.items():
        is_group = key in _GROUPS and not (key == "precision" and _is_plain(value))
        if not (is_group or field_name(key)):
            continue
        rest = {name: other for name, other in test.items() if name != key}
        if isinstance(value, str) and value in _PRECISION_LISTS:
            value = _PRECISION_LISTS[value]
        if isinstance(value, list):
            return ({**rest, key: item} for item in value)
        if is_group:
            merged = _precision(value) if key == "precision" else _mapping(key, value)
            return iter([merged | rest if key == "<<" else rest | merged])
        if key == "function" and isinstance(value, dict):
            return ({**rest, key: name, "precision": precision} for name, precision in value.items())
        if isinstance(value, str) and (span := _RANGE.fullmatch(value)):
            return ({**rest, key: size} for size in range(int(span[1]), int(span[2]) + 1, int(span[3] or 1)))
        _refuse_alias(value)
    return None


def _is_plain(value: object) -> bool:
    return isinstance(value, str) and not value.startswith("*")


def _refuse_alias(value: object) -> None:
    if isinstance(value, str) and value.startswith("*") and value != "*":
        raise ValueError(f"{value[:60]!r} is defined in an included file; write its value in its place")


def _mapping(what: str, value: object) -> Test:
    _refuse_alias(value)
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a mapping")
    return value


def _precision(value: object) -> Test:
    match = _PRECISION.fullmatch(value) if isinstance(value, str) else None
    if not match:
        return _mapping("precision", value)

    def spelled(word: str) -> str:
        name = _NAMED_TYPES.get(word) or word.replace("fp", "f") + "_r"
        return name.replace("f8_r", f"f8{match['encoding'] or ''}_r")

    a, b, d = (spelled(match[operand] or match["a"]) for operand in "abd")
    compute = "xf32_r" if match["a"] == "xf32" else None
    return {"a_type": a, "b_type": b, "c_type": d, "d_type": d, "compute_type": compute}


def _read_case(case: Test, reading: Reading) -> ParsedGemm:
    fields = collect_fields(case.items())
    if isinstance(pattern := case.get("gpu_arch"), str) and _ONLY_GFX94X.fullmatch(pattern):
        fields["arch"] = "gfx942"
    with counted_if_unsupported(fields):
        if "function" not in fields:
            return ParsedGemm("YAML list", build_problem(fields, reading), calls_in(fields))
        library = library_of(fields)
        return ParsedGemm(f"{library} suite", bench_problem(fields, library, reading), calls_in(fields))
