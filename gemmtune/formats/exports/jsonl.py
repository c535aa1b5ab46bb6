"""Our own format, for backups: every result with its evidence and standing, then the imported guesses."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from itertools import islice

from pydantic_core import from_json

from gemmtune.errors import NotUnderstood
from gemmtune.formats.readers import Unreadable
from gemmtune.model import Guess, StoredResult, explain
from gemmtune.model.compatibility import parse, restrict
from gemmtune.model.features import FEATURES
from gemmtune.model.result_lines import barred_by_skipping, format_line, split_line

_JUDGED_LINES = 5


@dataclass(frozen=True, slots=True)
class Loss:
    """What became of a line that a newer release wrote. For `barred`, see `barred_by_skipping`."""

    outcome: str
    barred: Set[tuple[str, str]] = frozenset()


def format_records(records: Iterable[StoredResult | Guess]) -> Iterator[str]:
    for record in records:
        # Which result is current follows from the history, wherever that is restored.
        yield format_line(record, exclude={"id", "current"}) + "\n"


def holds_records(lines: Iterable[str]) -> bool:
    """Judged by the first few lines, so that a damaged backup is still reported as one."""
    return any(map(_resembles_record, islice(filter(str.strip, lines), _JUDGED_LINES)))


def parse_records(lines: Iterable[str], name: str) -> Iterator[StoredResult | Guess | Loss]:
    for number, line in enumerate(lines, start=1):
        try:
            yield from _parse_record(line) if line.strip() else ()
        except ValueError as error:
            raise Unreadable(
                f"{name}, line {number}: not a result ({explain(error)[:300]}); nothing was imported"
            ) from error


def _resembles_record(line: str) -> bool:
    try:
        fields = from_json(line, allow_partial=True)
    except ValueError:
        return False
    return isinstance(fields, dict) and "problem" in fields and bool(fields.keys() & {"target", "solution"})


def _parse_record(line: str) -> Iterator[StoredResult | Guess | Loss]:
    kind, fields = split_line(line)
    try:
        record = parse(kind, fields)
    except NotUnderstood as newer:
        yield Loss(f"skipped, since {newer}", barred_by_skipping(fields))
        return
    if isinstance(record, StoredResult) and record.borrowed_from_n is not None:
        raise ValueError("it was borrowed from a neighbour, not measured")
    assert isinstance(record, StoredResult | Guess)
    yield record
    if _has_unknown_parts(kind, fields):
        yield Loss("imported without the fields that only a newer release of gemmtune knows")


def _has_unknown_parts(kind: type[StoredResult | Guess], fields: dict[str, object]) -> bool:
    try:
        return restrict(kind, fields, FEATURES) is not fields
    except NotUnderstood:  # it has been parsed, so this is only another spelling, such as `bfloat16`
        return False
