"""The order in which a problem's solutions are tried."""

from collections import deque
from collections.abc import Sequence

from gemmtune.model import Solution
from gemmtune.tuner.backends.hipblaslt.names import Tiling, tiling

# Follow the library's ranking for this many solutions. After that, the measured times are a better guide.
_TRUSTED_RANKS = 32
# A hint from another build may not exist in this one. This many with the same tiling are tried instead.
_MOST_SIMILAR = 4


class TilingSpace:
    """Proposes every solution once: the library's pick, the hints, the library's ranking, then the rest.

    The rest are grouped by tiling, which decides most of a kernel's speed. Proposals alternate between the
    next untried tiling and the fastest one so far, so that a budget cuts the least promising.
    """

    def __init__(self, ranked: Sequence[Solution], unranked: Sequence[Solution], hints: Sequence[Solution]):
        hinted = [_closest(hint, [*ranked, *unranked]) for hint in hints]
        first = [*ranked[:1], *(solution for matches in hinted for solution in matches)]
        self._first = deque(dict.fromkeys([*first, *ranked[:_TRUSTED_RANKS]]))

        anchors = {anchor for solution in (*hints, *self._first) if (anchor := tiling(solution.name))}
        distances = {
            group: min((group.distance(anchor) for anchor in anchors), default=0) if group else 0
            for group in {tiling(solution.name) for solution in unranked}
        }
        by_promise = [*ranked, *sorted(unranked, key=lambda solution: distances[tiling(solution.name)])]
        taken = {solution.index for solution in self._first}
        self._waiting: dict[Tiling | None, deque[Solution]] = {}
        for solution in by_promise:
            if solution.index not in taken:
                self._waiting.setdefault(tiling(solution.name), deque()).append(solution)
        self._best_us: dict[Tiling | None, float] = {}
        self._exploring = False

    def propose(self) -> Solution | None:
        if self._first:
            return self._first.popleft()
        if not self._waiting:
            return None
        self._exploring = not self._exploring
        untried = [group for group in self._waiting if group not in self._best_us]
        tried = [group for group in self._best_us if group in self._waiting]
        explore = untried and (self._exploring or not tried)
        group = untried[0] if explore else min(tried, key=self._best_us.__getitem__)
        solution = self._waiting[group].popleft()
        if not self._waiting[group]:
            del self._waiting[group]
        return solution

    def learn(self, proposal: Solution, time_us: float | None) -> None:
        if time_us is not None:
            group = tiling(proposal.name)
            self._best_us[group] = min(time_us, self._best_us.get(group, time_us))


def _closest(hint: Solution, solutions: Sequence[Solution]) -> list[Solution]:
    """The hinted solution if it is here, else those with its tiling that share most of its parameters."""
    if not hint.name:
        return [solution for solution in solutions if solution.index == hint.index]
    if same_name := [solution for solution in solutions if solution.name == hint.name]:
        return sorted(same_name, key=lambda solution: solution.index != hint.index)[:_MOST_SIMILAR]
    wanted, parameters = tiling(hint.name), set(hint.name.split("_"))
    alike = [solution for solution in solutions if wanted and tiling(solution.name) == wanted]
    return sorted(alike, key=lambda solution: len(parameters ^ set(solution.name.split("_"))))[:_MOST_SIMILAR]
