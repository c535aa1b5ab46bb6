"""Our own format, for backups: every result with its evidence and standing, then the imported guesses."""

from collections.abc import Iterable, Iterator
from itertools import islice

from pydantic_core import from_json

from gemmtune.formats.readers import Unreadable
from gemmtune.model import Guess, StoredResult, explain

_JUDGED_LINES = 5


def format_records(records: Iterable[StoredResult | Guess]) -> Iterator[str]:
    for record in records:
        # Which result is current follows from the history, wherever that is restored.
        yield record.model_dump_json(exclude={"id", "current"}) + "\n"


def holds_records(lines: Iterable[str]) -> bool:
    """Judged by the first few lines, so that a damaged backup is still reported as one."""
    return any(map(_resembles_record, islice(filter(str.strip, lines), _JUDGED_LINES)))


def parse_records(lines: Iterable[str], name: str) -> Iterator[StoredResult | Guess]:
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                yield _parse_record(line)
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


def _parse_record(line: str) -> StoredResult | Guess:
    fields = from_json(line)
    if isinstance(fields, dict) and "backend" in fields:
        return Guess.model_validate(fields)
    result = StoredResult.model_validate(fields)
    if result.borrowed_from_n is not None:
        raise ValueError("it was borrowed from a neighbour, not measured")
    return result
