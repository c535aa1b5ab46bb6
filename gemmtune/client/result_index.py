"""A snapshot arranged for answering from memory. A result is parsed when it is first asked for."""

from collections.abc import Callable, Iterable, Iterator
from heapq import nsmallest
from itertools import compress, count

from gemmtune.errors import NotUnderstood
from gemmtune.model import Problem, Result, Target
from gemmtune.model.neighbours import MAX_SPAN, NEAREST_EACH_SIDE, borrow
from gemmtune.model.result_lines import parse_result_line
from gemmtune.model.snapshot import Part, Snapshot, part_number, short_hash


class _OpenPart:
    """A part, and those of its results that have been parsed. None stands for one that cannot be."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.parsed: dict[int, Result | None] = {}

    def result(self, position: int, on_skip: Callable[[], None]) -> Result | None:
        if position not in self.parsed:
            try:
                self.parsed[position] = parse_result_line(self.part.entries()[position].line)
            except (NotUnderstood, ValueError):
                self.parsed[position] = None
                on_skip()
        return self.parsed[position]


class ResultIndex:
    """Its answers never change, and any thread may ask without a lock.

    It takes over what `earlier` has parsed of the same parts. `solved` has results that the snapshot lacks.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        target: Target,
        on_skip: Callable[[], None],
        earlier: "ResultIndex | None" = None,
        solved: Iterable[Result] = (),
    ) -> None:
        self.snapshot = snapshot
        self._target = target
        self._on_skip = on_skip
        opened = {each.part.digest: each for each in earlier._parts.values()} if earlier else {}
        self._parts: dict[int, _OpenPart] = {
            number: opened.get(part.digest) or _OpenPart(part) for number, part in snapshot.parts.items()
        }
        self.solved: dict[str, Result] = {}
        self.solved.update((each.problem.key, each) for each in solved if self.find(each.problem) is None)

    @property
    def unreadable(self) -> int:
        """How many of the results that were asked for could not be parsed."""
        return sum(result is None for each in self._parts.values() for result in list(each.parsed.values()))

    @property
    def size(self) -> int:
        return self.snapshot.size + len(self.solved) - self.unreadable

    @property
    def skipped(self) -> int:
        return self.snapshot.skipped + self.unreadable

    def find(self, problem: Problem) -> Result | None:
        key, found = problem.key, None
        if opened := self._parts.get(part_number(key)):
            for position in _positions(opened.part.keys, short_hash(key)):
                result = opened.result(position, self._on_skip)
                # A file may hold several targets. Another target's result is kept only to call it stale.
                if result and result.problem.key == key and (found is None or result.target == self._target):
                    found = result
        return found or self.solved.get(key)

    def with_solved(self) -> Snapshot:
        """One snapshot with all that `find` answers."""
        parts = dict(self.snapshot.parts)
        for number, more in Snapshot.of(self.solved.values()).parts.items():
            held = parts.get(number)
            parts[number] = (
                Part.pack(number, held.entries() + more.entries(), held.withdrawn, held.skipped)
                if held
                else more
            )
        return Snapshot.of_parts(parts.values(), None if self.solved else self.snapshot.etag)

    def state_of(self, problem: Problem) -> str | None:
        """Changes whenever a result for the problem comes or is withdrawn, and for some other problems."""
        part = self.snapshot.parts.get(part_number(problem.key))
        return part.digest if part else None

    def borrow(self, problem: Problem, workspace_bytes: int) -> Result | None:
        own = self.snapshot.parts.get(part_number(problem.key))
        if own and problem.key in own.withdrawn:  # a neighbour's winner may be the withdrawn kernel
            return None
        family, below, above = short_hash(problem.family), [], []
        for number, part in self.snapshot.parts.items():
            for position in _positions(part.families, family):
                n = part.token_counts[position]
                if problem.n / MAX_SPAN <= n <= problem.n * MAX_SPAN:
                    (below if n < problem.n else above).append((abs(n - problem.n), number, position))
        nearest = (
            self._parts[number].result(position, self._on_skip)
            for side in (below, above)
            for _, number, position in nsmallest(NEAREST_EACH_SIDE, side)
        )
        peers = [each for each in (*nearest, *self.solved.values()) if each and each.target == self._target]
        return borrow(problem, peers, workspace_bytes)


def _positions(hashes: tuple[int, ...], wanted: int) -> Iterator[int]:
    return compress(count(), map(wanted.__eq__, hashes) if wanted in hashes else ())
