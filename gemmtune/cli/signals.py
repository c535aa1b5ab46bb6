"""Stopping a long-running command cleanly."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(SystemExit):
    """A signal asked the command to stop. Left uncaught, it exits with 128 plus the signal's number."""


@contextmanager
def stoppable() -> Iterator[None]:
    """Raise Stopped at the first signal. Later ones are dropped, lest they cut the clean-up short."""

    def stop(number: int, frame: object) -> None:
        for other in heeded:
            signal.signal(other, lambda *_: None)
        raise Stopped(128 + number)

    # What `nohup` or a shell's background job ignores stays ignored.
    heeded = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
