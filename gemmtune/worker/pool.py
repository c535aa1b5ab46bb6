"""A worker process: one QueueWorker on each device. `gemmtune worker` and `gemmtune serve` both run one."""

import secrets
import socket
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Self

from gemmtune.model import Settings, Target, Worker
from gemmtune.model.store import QueueStore, WorkerStore
from gemmtune.tuner.devices import Device
from gemmtune.tuner.tuner import Tuner
from gemmtune.worker.local_tuners import local_tuners
from gemmtune.worker.queue_worker import QueueWorker


class WorkerPool:
    """Works in the background inside a `with` block. Leaving it hands back what is being tuned.

    It refuses to start unless every device has the providers that `usual` names.
    """

    def __init__(
        self,
        queue: QueueStore,
        workers: WorkerStore,
        devices: Sequence[Device],
        usual: Settings | None = None,
    ) -> None:
        self.targets: list[Target] = []
        self._queue = queue
        self._workers = workers
        self._devices = devices
        self._usual = usual or Settings()
        self._members: list[QueueWorker] = []
        self._running: list[Future[None]] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            tuners = stack.enter_context(local_tuners(self._devices))
            for tuner in tuners:
                tuner.availability.require(self._usual, tuner.device)
            self.targets = list(dict.fromkeys(tuner.target for tuner in tuners))
            pool = stack.enter_context(ThreadPoolExecutor(len(tuners)))
            for tuner in tuners:
                member = QueueWorker(self._queue, self._workers, tuner, _identify(tuner))
                stack.callback(member.stop)
                self._members.append(member)
                self._running.append(pool.submit(member.work))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wake(self) -> None:
        """Make idle devices look for work at once."""
        for member in self._members:
            member.wake()

    def wait(self) -> None:
        """Block until no device can go on, and raise the reason."""
        wait(self._running)
        for running in self._running:
            running.result()


def _identify(tuner: Tuner) -> Worker:
    host, device, providers = socket.gethostname(), tuner.device, tuner.availability
    # Containers share host names and process ids, so those alone would not be unique.
    return Worker(
        id=f"{host}-{device}-{secrets.token_hex(4)}",
        host=host,
        device=str(device),
        target=tuner.target,
        providers=providers if providers.builds or providers.refusals else None,
    )
