"""A snapshot arranged for answering from memory. A result is parsed when it is first asked for."""

from collections.abc import Callable, Iterable
from heapq import nsmallest

from gemmtune.errors import NotUnderstood
from gemmtune.model import Problem, Result, Target
from gemmtune.model.neighbours import MAX_SPAN, NEAREST_EACH_SIDE, borrow
from gemmtune.model.result_lines import parse_result_line
from gemmtune.model.snapshot import Snapshot
from gemmtune.model.snapshot_part import Part, part_number, short_hash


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
        # By a part's digest and a line's position in it. None stands for a line that cannot be parsed.
        self._parsed: dict[bytes, dict[int, Result | None]] = {}
        if earlier and earlier._parsed:
            digests = {part.digest for part in snapshot.parts.values()}
            self._parsed = {
                digest: lines for digest, lines in earlier._parsed.copy().items() if digest in digests
            }
        self.solved: dict[str, Result] = {}
        self.solved.update((each.problem.key, each) for each in solved if self.find(each.problem) is None)

    @property
    def size(self) -> int:
        return self.snapshot.size + len(self.solved) - self._unreadable()

    @property
    def skipped(self) -> int:
        return self.snapshot.skipped + self._unreadable()

    def find(self, problem: Problem) -> Result | None:
        key, found = problem.key, None
        if part := self.snapshot.parts.get(part_number(key)):
            wanted = short_hash(key)
            for position, (key_hash, _, _) in enumerate(part.rows(holding=wanted)):
                result = self._result(part, position) if key_hash == wanted else None
                # A file may hold several targets. Another target's result is kept only to call it stale.
                if result and result.problem.key == key and (found is None or result.target == self._target):
                    found = result
        return found or self.solved.get(key)

    def borrow(self, problem: Problem, workspace_bytes: int) -> Result | None:
        own = self.snapshot.parts.get(part_number(problem.key))
        if own and problem.key in own.heading.withdrawn:  # a neighbour's winner may be the withdrawn kernel
            return None
        wanted = short_hash(problem.family)
        below: list[tuple[int, int, int]] = []
        above: list[tuple[int, int, int]] = []
        for number, part in self.snapshot.parts.items():
            for position, (_, family, n) in enumerate(part.rows(holding=wanted)):
                if family == wanted and problem.n / MAX_SPAN <= n <= problem.n * MAX_SPAN:
                    (below if n < problem.n else above).append((abs(n - problem.n), number, position))
        nearest = (
            self._result(self.snapshot.parts[number], position)
            for side in (below, above)
            for _, number, position in nsmallest(NEAREST_EACH_SIDE, side)
        )
        peers = [each for each in (*nearest, *self.solved.values()) if each and each.target == self._target]
        return borrow(problem, peers, workspace_bytes)

    def state_of(self, problem: Problem) -> bytes | None:
        """Changes whenever a result for the problem comes or is withdrawn, and for some other problems."""
        part = self.snapshot.parts.get(part_number(problem.key))
        return part.digest if part else None

    def with_solved(self) -> Snapshot:
        """One snapshot with all that `find` answers."""
        parts = dict(self.snapshot.parts)
        for number, more in Snapshot.of(self.solved.values()).parts.items():
            held = parts.get(number) or Part.pack(number, ())
            entries = held.entries() + more.entries()
            parts[number] = Part.pack(number, entries, held.heading.withdrawn, held.heading.skipped)
        return Snapshot.of_parts(parts.values(), None if self.solved else self.snapshot.etag)

    def _result(self, part: Part, position: int) -> Result | None:
        parsed = self._parsed.setdefault(part.digest, {})
        if position not in parsed:
            try:
                parsed[position] = parse_result_line(part.entries()[position].line)
            except (NotUnderstood, ValueError):
                parsed[position] = None
                self._on_skip()
        return parsed[position]

    def _unreadable(self) -> int:
        # Copies, since another thread may be adding to them.
        return sum(each is None for lines in self._parsed.copy().values() for each in lines.copy().values())
