"""Starting this machine's tuners, and stopping a tuner's work."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any

from gemmtune.tuner.devices import Device
from gemmtune.tuner.tuner import Tuner
from gemmtune.worker.protocols import DeviceTuner

_ABORT_AGAIN_S = 0.05


@contextmanager
def local_tuners(devices: Sequence[Device]) -> Iterator[list[Tuner]]:
    """One for each device. They start side by side, as loading a GPU library takes seconds."""
    with ExitStack() as stack:
        with ThreadPoolExecutor(len(devices)) as pool:
            tuners = list(pool.map(lambda device: stack.enter_context(Tuner(device)), devices))
        yield tuners


def abort_and_wait(tuner: DeviceTuner, work: Future[Any]) -> None:
    """Abort until `work` has ended: an abort that comes just before its `tune` begins has no effect."""
    while not work.done():
        tuner.abort()
        wait([work], _ABORT_AGAIN_S)
