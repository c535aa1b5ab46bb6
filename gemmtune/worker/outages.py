"""Repeating a call while the service or the database is down."""

import logging
from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

from gemmtune.errors import DatabaseUnavailable

# How long a command waits for its store to come back. A worker waits for ever.
OUTAGE_S = 120

Answer = TypeVar("Answer")

log = logging.getLogger(__name__)


def retry_during_outage(call: Callable[[], Answer], *, give_up: Callable[[float], bool]) -> Answer:
    """Repeat `call` while the store is unavailable. `give_up` is told how many seconds that has lasted."""
    retrying = Retrying(
        retry=retry_if_exception_type(DatabaseUnavailable),
        # Jitter keeps a fleet from returning to a restarted service all at once.
        wait=wait_random_exponential(multiplier=0.2, max=3),
        stop=lambda state: give_up(state.seconds_since_start or 0),
        before_sleep=_report,
        reraise=True,
    )
    return retrying(call)


def _report(state: RetryCallState) -> None:
    if state.outcome and state.attempt_number.bit_count() == 1:  # the 1st, 2nd, 4th, 8th... time
        log.warning("%s; trying again", state.outcome.exception(), extra={"tries": state.attempt_number})
