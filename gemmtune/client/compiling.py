"""Having a client's generated kernels compiled, or read from the disk, before its GEMMs need them."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait

from gemmtune.model import Result, Solution
from gemmtune.model.snapshot import Snapshot
from gemmtune.model.solution import TRITON
from gemmtune.tuner.providers import Providers


class Compiling:
    """All the work is done on the providers' own threads."""

    def __init__(self, providers: Providers, wait_s: float) -> None:
        self._providers, self._wait_s = providers, wait_s
        self._requests: list[Future[None]] = []

    def start_for(self, snapshot: Snapshot, earlier: Snapshot, solved: Sequence[Result]) -> None:
        """For the results that `earlier` did not have."""
        if not self._providers.compiles(TRITON):
            return
        changed = (part for number, part in snapshot.parts.items() if earlier.parts.get(number) is not part)
        names = {name for part in changed for name in part.heading.generated}
        solutions = [Solution.model_construct(provider=TRITON, name=name) for name in sorted(names)]
        solutions += (result.best.solution for result in solved if result.best)
        unfinished = [request for request in self._requests if not request.done()]
        self._requests = unfinished + self._providers.compile(solutions)

    def wait(self) -> None:
        """For a limited time. What is ready later is used from then on."""
        wait(self._requests, self._wait_s)

    def hurry(self, solution: Solution, when_done: Callable[[], None]) -> None:
        """For one that a GEMM has had to do without."""
        for request in self._providers.compile([solution], urgent=True):
            request.add_done_callback(lambda _: when_done())

    def after_fork(self) -> None:
        self._requests = []
