"""What an application asks of the library, and how calls are added up and weighed."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from gemmtune.model.problem import Problem
from gemmtune.model.value import INT64_MAX, BigCount, Value


class Demand(Value):
    """A problem and how often it was called."""

    problem: Problem
    calls: BigCount = 1


class DemandCounter:
    """Adds up the calls of problems that share a key. The first spelling of each is kept.

    A grouped key holds a range of rows. Its problem gets the calls' mean, so that their FLOPs still add up.
    """

    def __init__(self) -> None:
        self._problems: dict[str, Problem] = {}
        self._calls: Counter[str] = Counter()
        self._calls_by_rows: defaultdict[str, Counter[int]] = defaultdict(Counter)  # only grouped keys

    def __len__(self) -> int:
        return len(self._problems)

    def add(self, problem: Problem, calls: int = 1) -> None:
        key = problem.key
        self._problems.setdefault(key, problem)
        self._calls[key] += calls
        if problem.groups:
            self._calls_by_rows[key][problem.n] += weight(calls)

    def by_key(self) -> dict[str, Demand]:
        """In the order in which they first came."""
        return {
            key: Demand(problem=self._at_mean_rows(key), calls=min(self._calls[key], INT64_MAX))
            for key in self._problems
        }

    def _at_mean_rows(self, key: str) -> Problem:
        problem, by_rows = self._problems[key], self._calls_by_rows.get(key, Counter())
        if len(by_rows) < 2:
            return problem
        return problem.with_n(round(sum(rows * calls for rows, calls in by_rows.items()) / by_rows.total()))


def merge_demands(demands: Iterable[Demand]) -> dict[str, Demand]:
    """One demand for each key, in the order given."""
    counter = DemandCounter()
    for demand in demands:
        counter.add(demand.problem, demand.calls)
    return counter.by_key()


def tuned_n(problem: Problem) -> int:
    """The n at which its key is tuned: its own, or with groups the most rows of its range."""
    return problem.as_tuned().n


def weight(calls: int) -> int:
    """A problem whose calls nobody has counted weighs as one call."""
    return max(calls, 1)


def weighted_speedup(timings: Iterable[tuple[int, float, float]]) -> float:
    """A workload's time before over its time after, from each problem's (calls, before_us, after_us)."""
    weighted = [
        (weight(calls) * before_us, weight(calls) * after_us) for calls, before_us, after_us in timings
    ]
    return sum(before_us for before_us, _ in weighted) / sum(after_us for _, after_us in weighted)
