"""What follows a failed attempt to tune a problem, in a run and in the queue alike."""

from gemmtune.errors import Untunable

MAX_ATTEMPTS = 5
# How a worker's reason begins if it found no kernel and has no Triton. The queue then counts no attempt,
# and keeps the task for a worker that has Triton.
WAITS_FOR_TRITON = "it waits for a worker that has the provider triton"
_FIRST_REST_S = 1.0
_LONGEST_REST_S = 20.0


def is_permanent(error: BaseException) -> bool:
    """Whether another attempt on the same target would end the same way."""
    return isinstance(error, Untunable) and error.permanent


def is_worth_retrying(attempts: int, *, permanent: bool) -> bool:
    return not permanent and attempts < MAX_ATTEMPTS


def final_reason(reason: str, attempts: int, *, permanent: bool) -> str:
    return reason if permanent else f"{reason} (after {attempts} attempts)"


def next_rest_s(last_rest_s: float) -> float:
    """How long a device pauses after a failure that may be its own fault: 1 s, then 2, 4 and up to 20.

    A broken device fails at once. Without a pause it would use up every problem's attempts before a
    healthy device got to them.
    """
    return min(2 * last_rest_s or _FIRST_REST_S, _LONGEST_REST_S)
