"""Having a client's generated kernels compiled, or read from the disk, before its GEMMs need them."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait

from gemmtune.model import Result, Solution
from gemmtune.model.snapshot import Snapshot
from gemmtune.model.solution import TRITON
from gemmtune.tuner.providers import Providers


class Compiling:
    """All the work is done on the providers' own threads."""

    def __init__(self, providers: Providers, wait_s: float) -> None:
        self._providers, self.wait_s = providers, wait_s
        self._requests: list[Future[None]] = []
        self._asked_at = 0.0

    def start_for(self, snapshot: Snapshot, earlier: Snapshot, solved: Sequence[Result]) -> None:
        """For the results that `earlier` did not have."""
        if not self._providers.compiles(TRITON):  # a snapshot lists only this provider's kernels
            return
        changed = (part for number, part in snapshot.parts.items() if earlier.parts.get(number) is not part)
        names = {name for part in changed for name in part.heading.generated}
        solutions = [Solution.model_construct(provider=TRITON, name=name) for name in sorted(names)]
        solutions += (result.best.solution for result in solved if result.best)
        pending = [request for request in self._providers.compile(solutions) if not request.done()]
        if new := set(pending).difference(self._requests):
            self._requests = [*new, *(request for request in self._requests if not request.done())]
            self._asked_at = time.monotonic()

    def wait(self) -> None:
        """Until `wait_s` after the last request, so that a stuck compiler is waited for only once."""
        wait(self._requests, max(0.0, self._asked_at + self.wait_s - time.monotonic()))

    def hurry(self, solution: Solution, when_done: Callable[[], None]) -> None:
        """For one that a GEMM has had to do without."""
        for request in self._providers.compile([solution], urgent=True):
            request.add_done_callback(lambda _: when_done())

    def after_fork(self) -> None:
        self._requests = []
