"""Bringing a file into a store: our own backup as it was, and another tool's winners as guesses."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import BinaryIO

from pydantic import Field

from gemmtune.formats.exports.jsonl import Loss, holds_records, parse_records
from gemmtune.formats.readers import OWN_FILES, Limits, ReadOptions, Unreadable, read_within
from gemmtune.formats.readers.text import read_lines
from gemmtune.model import Guess, StoredResult, Value
from gemmtune.model.compatibility import is_understood
from gemmtune.model.store import Store
from gemmtune.units import counted


class Imported(Value):
    """How many were new, and how many the file held."""

    results: int = 0
    results_in_file: int = 0
    guesses: int = 0
    guesses_in_file: int = 0
    notes: tuple[str, ...] = Field(default=(), description="What was assumed or skipped while reading.")

    def summary(self) -> str:
        parts = [
            f"{counted(new, noun)}" + (f" ({held - new:,} already there)" if held > new else "")
            for noun, new, held in (
                ("result", self.results, self.results_in_file),
                ("first-guess winner", self.guesses, self.guesses_in_file),
            )
            if held
        ]
        return f"Imported {' and '.join(parts) or 'nothing'}"


def import_file(
    store: Store,
    file: BinaryIO,
    name: str,
    options: ReadOptions,
    *,
    limits: Limits = OWN_FILES,
    before_restoring: Callable[[], None] = lambda: None,
) -> Imported:
    """`file` must be seekable. `before_restoring` may refuse a backup, whose results will be served."""

    def lines() -> Iterator[str]:
        file.seek(0)
        return read_lines(file, limits)

    if not any(map(str.strip, lines())):
        return Imported(notes=(f"{name} is empty",))
    if holds_records(lines()):
        before_restoring()
        return _restore(store, lambda: parse_records(lines(), name))
    file.seek(0)
    workload = read_within(
        limits, [file], options.model_copy(update={"file_name": options.file_name or name})
    )
    if not workload.winners:
        raise Unreadable(
            f"{name} holds {counted(len(workload.demands), 'problem')} but no hipBLASLt, rocBLAS or cuBLASLt "
            "winner to import; give it to `gemmtune tune` instead"
        )
    # A service of release 0.1 would refuse the whole file over a guess for rocBLAS.
    guesses = [guess for guess in workload.guesses if is_understood(guess, store.features)]
    notes = workload.report()
    if without := len(workload.demands) - len({guess.problem.key for guess in guesses}):
        notes.append(f"{counted(without, 'problem')} had no hipBLASLt, rocBLAS or cuBLASLt winner")
    return Imported(guesses=store.guesses.add(guesses), guesses_in_file=len(guesses), notes=tuple(notes))


def _restore(store: Store, records: Callable[[], Iterator[StoredResult | Guess | Loss]]) -> Imported:
    # A first pass finds a damaged line before anything is stored, without holding the results in memory.
    guesses = []
    held: Counter[tuple[str, str]] = Counter()
    losses: Counter[str] = Counter()
    barred: set[tuple[str, str]] = set()
    for record in records():
        if isinstance(record, Guess):
            guesses.append(record)
        elif isinstance(record, StoredResult):
            held[record.target.id, record.problem.key] += 1
        else:
            losses[record.outcome] += 1
            barred |= record.barred
    if left_out := sum(held.pop(place, 0) for place in barred):
        losses["skipped, since the problem has a quarantine that needs a newer gemmtune"] = left_out
    results = (record for record in records() if isinstance(record, StoredResult))
    return Imported(
        results=store.backup.restore(each for each in results if (each.target.id, each.problem.key) in held),
        results_in_file=held.total(),
        guesses=store.guesses.add(guesses),
        guesses_in_file=len(guesses),
        notes=tuple(f"{counted(count, 'line')}: {outcome}" for outcome, count in losses.most_common(10)),
    )
