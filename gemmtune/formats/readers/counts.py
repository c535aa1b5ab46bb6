"""Adding up calls: first within a file, which may show one call twice, then over all sources."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction

from gemmtune.formats.readers.errors import TooLarge
from gemmtune.formats.readers.parsed import Parsed, ParsedGemm, Reading, Skip, UntunableGemm, View, skip_for
from gemmtune.formats.readers.substitutes import has_other_inputs, note_other_scales, with_asked_scales
from gemmtune.formats.readers.untunable import UntunableCounter
from gemmtune.formats.readers.workload import NamedLayer, Skipped, Winner, Workload
from gemmtune.model import Demand, Problem
from gemmtune.model.coverage import UntunableCalls, merge_untunable
from gemmtune.model.workload import DemandCounter, weight

EXAMPLES_PER_REASON = 3
QUOTED_CHARS = 100
_MAX_SKIPPED = 200
_MAX_MESSAGE_CHARS = 400


@dataclass(slots=True)
class _ProblemCalls:
    problem: Problem
    rows_per_token: int | None
    is_substitute: bool
    by_view: dict[View, int] = field(default_factory=dict)


class WorkloadCounter:
    """The workload of all sources so far."""

    def __init__(self, max_problems: int) -> None:
        self._max_problems = max_problems
        self._demands = DemandCounter()
        self._skipped: defaultdict[Skip, list[Skipped]] = defaultdict(list)
        self._flops = self._substituted_flops = 0
        self.formats: dict[str, None] = {}
        self.winners: dict[Winner, None] = {}
        self.notes: dict[str, None] = {}
        self.untunable: list[UntunableCalls] = []
        self.layers: list[NamedLayer] = []

    def check_limit(self, problems: int) -> None:
        if problems > self._max_problems:
            raise TooLarge(f"there are more than {self._max_problems:,} different problems; split the input")

    def add(self, problem: Problem, calls: int, *, is_substitute: bool) -> None:
        self._demands.add(problem, calls)
        flops = weight(calls) * problem.flops
        self._flops += flops
        self._substituted_flops += flops if is_substitute else 0
        self.check_limit(len(self._demands))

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
        demands = tuple(self._demands.by_key().values())
        skipped = tuple(example for examples in self._skipped.values() for example in examples)
        all_flops = self._flops + sum(each.flops or 0 for each in self.untunable)
        return Workload(
            demands,
            tuple(self.formats),
            skipped,
            tuple(self.notes),
            tuple(self.winners),
            merge_untunable(self.untunable),
            Fraction(self._substituted_flops, all_flops or 1),
            tuple(self.layers),
        )


class FileCounter:
    """The calls in one source. `close` adds them to the total."""

    def __init__(self, total: WorkloadCounter, reading: Reading) -> None:
        self.reading = reading
        self._total = total
        self._name = _printable(reading.name, _MAX_MESSAGE_CHARS)
        self._calls: dict[tuple[str, int, int | None, bool], _ProblemCalls] = {}
        self._untunable = UntunableCounter(reading.options.tokens)

    def add(self, items: Iterable[Parsed], place: int | str, text: str, times: int = 1) -> None:
        for parsed in items:
            if not isinstance(parsed, Skip) and parsed.layer:
                self._total.layers.append(_named_layer(parsed, times))
            if isinstance(parsed, ParsedGemm):
                self._count(parsed, times)
            elif isinstance(parsed, UntunableGemm):
                self._untunable.add(parsed, times)
            else:
                if parsed.gemm:
                    self._untunable.add(parsed.gemm, times)
                where = f"{self._name}:{place}" if isinstance(place, int) else f"{self._name}, {place}"
                self._total.skip(parsed, where, text, times)

    def check_limit(self, problems: int) -> None:
        """For a reader that holds problems back before it adds them."""
        self._total.check_limit(problems)

    def close(self) -> None:
        if not self._calls:
            self.reading.note("it holds no GEMM that can be tuned")
        to_expand = sum("layers" not in calls.by_view for calls in self._calls.values())
        self._total.check_limit(to_expand * len(self.reading.options.tokens))
        for calls in map(self._with_asked_scales, self._distinct_calls()):
            # However many kernels the bench timed for a problem, they count as one call.
            count = max(min(n, 1) if view == "timings" else n for view, n in calls.by_view.items())
            for problem in self._at_each_token_count(calls):
                self._total.add(problem, count, is_substitute=calls.is_substitute)
        for each in self._untunable.close():
            self._total.untunable.append(replace(each, kind=_printable(each.kind, QUOTED_CHARS)))
        for note in self.reading.notes:
            self._total.notes[f"{self._name}: {_printable(note, _MAX_MESSAGE_CHARS)}"] = None

    def _count(self, gemm: ParsedGemm, times: int) -> None:
        # A grouped key covers several n.
        alike = (gemm.problem.key, gemm.problem.n, gemm.rows_per_token, gemm.is_substitute)
        first = _ProblemCalls(gemm.problem, gemm.rows_per_token, gemm.is_substitute)
        by_view = self._calls.setdefault(alike, first).by_view
        by_view[gemm.view] = by_view.get(gemm.view, 0) + gemm.calls * times
        self._total.formats[gemm.format] = None
        if gemm.winner:
            self._total.winners[gemm.winner] = None
        self._total.check_limit(max(len(self._calls), len(self._total.winners)))

    def _distinct_calls(self) -> Iterator[_ProblemCalls]:
        """The calls, without those traces that only repeat a bench or profile line."""
        traced_only = {key for key, calls in self._calls.items() if set(calls.by_view) == {"trace"}}
        others = (calls.problem for key, calls in self._calls.items() if key not in traced_only)
        logged = set(map(_coarse_key, others)) if traced_only else set()
        for key, calls in self._calls.items():
            repeated = key in traced_only and bool(logged) and _coarse_key(calls.problem) in logged
            # hipBLASLt's trace leaves out scales, so it can show untunable calls among the plain ones.
            if "trace" in calls.by_view and self._untunable.was_logged(calls.problem):
                del calls.by_view["trace"]
                repeated = key in traced_only
            if repeated or len(calls.by_view.keys() - {"timings"}) > 1:
                self.reading.note("calls that it shows in several forms are counted once")
            if not repeated:
                yield calls

    def _with_asked_scales(self, calls: _ProblemCalls) -> _ProblemCalls:
        own = calls.problem
        problem = with_asked_scales(own, self.reading.options)
        # An input that shows no scales is read with scalar ones, so replacing those only completes it.
        is_replaced = has_other_inputs(problem, own) and (own.scale_a, own.scale_b) != ("scalar", "scalar")
        if is_replaced:
            note_other_scales(self.reading)
        return replace(calls, problem=problem, is_substitute=calls.is_substitute or is_replaced)

    def _at_each_token_count(self, calls: _ProblemCalls) -> Iterator[Problem]:
        if not self.reading.options.tokens or "layers" in calls.by_view:
            yield calls.problem
            return
        if calls.problem.groups and not calls.rows_per_token:
            self.reading.note(
                "--tokens sets a grouped problem's rows, which in a model are tokens times top-k"
            )
        for tokens in self.reading.options.tokens:
            try:
                yield calls.problem.with_n(tokens * (calls.rows_per_token or 1))
            except ValueError as error:
                self.add([skip_for(error)], f"at {tokens} tokens", str(calls.problem))


def _named_layer(gemm: ParsedGemm | UntunableGemm, times: int) -> NamedLayer:
    name, calls = _printable(gemm.layer, QUOTED_CHARS), gemm.calls * times
    if isinstance(gemm, ParsedGemm):
        return NamedLayer(name, Demand(problem=gemm.problem, calls=calls))
    flops = gemm.sizes.flops if gemm.sizes else gemm.flops
    return NamedLayer(
        name, UntunableCalls(_printable(gemm.kind, QUOTED_CHARS), calls, flops and calls * flops)
    )


def _coarse_key(problem: Problem) -> str:
    """Traces and bench lines can disagree on these fields for one and the same call."""
    if problem.has_block_scales:  # only cuBLASLt has them, and its trace is exact
        return problem.key
    return problem.replace(in_place=False, scale_a=None, scale_b=None).key


def _printable(text: str, limit_chars: int) -> str:
    clipped = text if len(text) <= limit_chars else f"{text[:limit_chars]}..."
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in clipped)
