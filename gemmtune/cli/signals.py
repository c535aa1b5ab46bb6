"""Stopping a long-running command cleanly."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(SystemExit):
    """A signal asked the command to stop. Left uncaught, it exits with 128 plus the signal's number."""


@contextmanager
def stoppable() -> Iterator[None]:
    """Raise Stopped at the first signal. Later ones are ignored, so that the clean-up can finish."""

    def stop(number: int, frame: object) -> None:
        for other in handled:
            signal.signal(other, lambda *_: None)
        raise Stopped(128 + number)

    # A signal that is already ignored, as under `nohup`, stays ignored.
    handled = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, stop) for number in handled}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
