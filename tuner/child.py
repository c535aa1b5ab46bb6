"""The process that owns a device and runs candidates, so that a crash or hang costs only itself."""

import fcntl
import os
import signal
import sys
from multiprocessing.connection import Connection
from typing import Any, cast

from gemmtune.errors import GemmtuneError
from gemmtune.model import Problem, Target
from gemmtune.tuner.device_runner import DeviceRunner
from gemmtune.tuner.devices import Device, Kind, open_library
from gemmtune.tuner.runner import Rejected
from gemmtune.tuner.timing import Stopwatch


class _Host:
    """Answers the parent's calls; those that it does not have itself go to the open bench."""

    def __init__(self) -> None:
        self._bench: DeviceRunner | None = None

    def start(self, kind: str, index: int) -> Target:
        self._library = open_library(Device(cast(Kind, kind), index))
        self._library.runtime.make_current()
        self._stopwatch = Stopwatch(self._library.runtime)
        return self._library.target

    def open(self, problem: Problem, workspace_bytes: int) -> None:
        self.close()
        self._bench = DeviceRunner(self._library, self._stopwatch, problem, workspace_bytes)

    def close(self) -> None:
        bench, self._bench = self._bench, None
        if bench:
            bench.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._bench, name)


def _die_with_parent() -> None:
    """Standard input is a pipe from the parent. Its closing raises SIGIO, which ends even a hung process."""
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)


def main() -> None:
    _die_with_parent()
    parent, host = Connection(int(sys.argv[1])), _Host()
    while True:
        try:
            method, arguments = parent.recv()
        except (EOFError, OSError):
            return
        try:
            answer = getattr(host, method)(*arguments)
        except (GemmtuneError, Rejected) as error:
            answer = error
        parent.send(answer)


if __name__ == "__main__":
    main()
