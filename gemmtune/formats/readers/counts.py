"""Adding findings up: first within a file, which may show a call twice, then over all sources."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from gemmtune.formats.readers.errors import TooLarge
from gemmtune.formats.readers.parsed import Entry, Finding, Reading, Skip, View, skip_for
from gemmtune.formats.readers.workload import Skipped, Winner, Workload
from gemmtune.model import Demand, Problem
from gemmtune.model.value import INT64_MAX

EXAMPLES_PER_REASON = 3
QUOTED_CHARS = 100
_MAX_SKIPPED = 200
_MAX_MESSAGE_CHARS = 400


@dataclass(slots=True)
class _Calls:
    problem: Problem
    by_view: dict[View, int] = field(default_factory=dict)


class Tally:
    """The workload of all sources so far."""

    def __init__(self, max_problems: int) -> None:
        self._max_problems = max_problems
        self._problems: dict[str, Problem] = {}
        self._calls: Counter[str] = Counter()
        self._skipped: defaultdict[Skip, list[Skipped]] = defaultdict(list)
        self.formats: dict[str, None] = {}
        self.winners: dict[Winner, None] = {}
        self.notes: dict[str, None] = {}

    def check_room(self, problems: int) -> None:
        if problems > self._max_problems:
            raise TooLarge(f"there are more than {self._max_problems:,} different problems; split the input")

    def add(self, problem: Problem, calls: int) -> None:
        key = problem.key
        self._problems.setdefault(key, problem)
        self._calls[key] += calls
        self.check_room(len(self._problems))

    def skip(self, skip: Skip, where: str, text: str, count: int) -> None:
        if skip not in self._skipped and len(self._skipped) >= _MAX_SKIPPED:
            skip = Skip(skip.kind, "other reasons")
        examples = self._skipped[skip]
        place = next((i for i, example in enumerate(examples) if example.where == where), None)
        if place is None and len(examples) < EXAMPLES_PER_REASON:
            why, quoted = _printable(skip.why, _MAX_MESSAGE_CHARS), _printable(text.strip(), QUOTED_CHARS)
            examples.append(Skipped(skip.kind, why, count, where, quoted))
        else:
            place = -1 if place is None else place
            examples[place] = replace(examples[place], count=examples[place].count + count)

    def workload(self) -> Workload:
        demands = tuple(
            Demand(problem=problem, calls=min(self._calls[key], INT64_MAX))
            for key, problem in self._problems.items()
        )
        skipped = tuple(example for examples in self._skipped.values() for example in examples)
        return Workload(demands, tuple(self.formats), skipped, tuple(self.notes), tuple(self.winners))


class FileTally:
    """One source. Its problems join the whole at `close`."""

    def __init__(self, whole: Tally, reading: Reading) -> None:
        self.reading = reading
        self._whole = whole
        self._name = _printable(reading.name, _MAX_MESSAGE_CHARS)
        self._calls: dict[str, _Calls] = {}

    def add(self, findings: Iterable[Finding], place: int | str, text: str, times: int = 1) -> None:
        for finding in findings:
            if isinstance(finding, Entry):
                self._count(finding, times)
            else:
                where = f"{self._name}:{place}" if isinstance(place, int) else f"{self._name}, {place}"
                self._whole.skip(finding, where, text, times)

    def close(self) -> None:
        if not self._calls:
            self.reading.note("it holds no GEMM that can be tuned")
        to_expand = sum("layers" not in calls.by_view for calls in self._calls.values())
        self._whole.check_room(to_expand * len(self.reading.options.tokens))
        for calls in self._distinct_calls():
            # A rival kernel's row shows that its problem exists, but is no further call.
            count = max(min(n, 1) if view == "timings" else n for view, n in calls.by_view.items())
            for problem in self._at_each_token_count(calls):
                self._whole.add(problem, count)
        for note in self.reading.notes:
            self._whole.notes[f"{self._name}: {_printable(note, _MAX_MESSAGE_CHARS)}"] = None

    def _count(self, entry: Entry, times: int) -> None:
        by_view = self._calls.setdefault(entry.problem.key, _Calls(entry.problem)).by_view
        by_view[entry.view] = by_view.get(entry.view, 0) + entry.calls * times
        self._whole.formats[entry.format] = None
        if entry.winner:
            self._whole.winners[entry.winner] = None
        self._whole.check_room(max(len(self._calls), len(self._whole.winners)))

    def _distinct_calls(self) -> Iterator[_Calls]:
        """All, but for traced calls that a bench or profile line also gives in other detail."""
        traced_only = {key for key, calls in self._calls.items() if set(calls.by_view) == {"trace"}}
        others = (calls.problem for key, calls in self._calls.items() if key not in traced_only)
        logged = set(map(_as_any_log_shows, others)) if traced_only else set()
        for key, calls in self._calls.items():
            repeated = key in traced_only and bool(logged) and _as_any_log_shows(calls.problem) in logged
            if repeated or len(calls.by_view.keys() - {"timings"}) > 1:
                self.reading.note("calls that it shows in several forms are counted once")
            if not repeated:
                yield calls

    def _at_each_token_count(self, calls: _Calls) -> Iterator[Problem]:
        if not self.reading.options.tokens or "layers" in calls.by_view:
            yield calls.problem
            return
        for tokens in self.reading.options.tokens:
            try:
                yield calls.problem.with_n(tokens)
            except ValueError as error:
                self.add([skip_for(error)], f"at {tokens} tokens", str(calls.problem))


def _as_any_log_shows(problem: Problem) -> str:
    return problem.replace(in_place=False, scale_a=None, scale_b=None).key


def _printable(text: str, limit_chars: int) -> str:
    clipped = text if len(text) <= limit_chars else f"{text[:limit_chars]}..."
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in clipped)
