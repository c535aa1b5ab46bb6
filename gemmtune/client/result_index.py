"""A snapshot arranged for answering from memory."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from gemmtune.model import Problem, Result, Target
from gemmtune.model.neighbours import borrow
from gemmtune.model.snapshot import Snapshot


class ResultIndex:
    """Never changed once built, so any thread may read it without a lock."""

    def __init__(self, snapshot: Snapshot, target: Target) -> None:
        self.snapshot = snapshot
        self._target = target
        # A file may hold several targets. Another target's result is kept only to call it stale.
        own_last = sorted(snapshot.results, key=lambda result: result.target == target)
        self._by_key = {result.problem.key: result for result in own_last}
        self._by_family: dict[str, list[Result]] = defaultdict(list)
        for result in self._by_key.values():
            if result.target == target:
                self._by_family[result.problem.family].append(result)

    def find(self, problem: Problem) -> Result | None:
        return self._by_key.get(problem.key)

    def borrow(self, problem: Problem, workspace_bytes: int) -> Result | None:
        if problem.key in self.snapshot.withdrawn:  # a neighbour's winner may be the withdrawn kernel
            return None
        return borrow(problem, self._by_family.get(problem.family, ()), workspace_bytes)

    def with_missing(self, results: Iterable[Result]) -> "ResultIndex":
        """With those of the results whose problems have none yet."""
        missing = [result for result in results if self.find(result.problem) is None]
        if not missing:
            return self
        # The ETag goes. If the new results are withdrawn, the source's content is again what it stood for,
        # and the source would answer that nothing has changed.
        extended = replace(self.snapshot, results=(*self.snapshot.results, *missing), etag=None)
        return ResultIndex(extended, self._target)
