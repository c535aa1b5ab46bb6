"""Waiting a limited time for a call that may block, whatever it blocks on."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from gemmtune.errors import DatabaseUnavailable

Answer = TypeVar("Answer")


def in_background(call: Callable[[], Answer]) -> Future[Answer]:
    """On a thread that does not hold up the program's exit, as an executor's would."""
    future: Future[Answer] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="gemmtune-client-call", daemon=True).start()
    return future


def within(timeout_s: float, call: Callable[[], Answer], source: str) -> Answer:
    """Raises DatabaseUnavailable when the time is up. The call then goes on by itself."""
    try:
        return in_background(call).result(min(timeout_s, threading.TIMEOUT_MAX))
    except TimeoutError:
        raise DatabaseUnavailable(silence(source, timeout_s)) from None


def silence(source: str, timeout_s: float) -> str:
    return f"{source} did not answer within {timeout_s:g} s"
