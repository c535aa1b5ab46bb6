"""Finding a moment at which an operator can be switched off.

PyTorch's dispatcher has no lock for its readers. A call that has started before the switch and reaches our
kernel after it would fail. So the threads that have lately called the operator first meet inside it, and
all others must be known to be doing something else.
"""

import sys
import threading
from collections.abc import Callable, Container, Iterable, Mapping
from types import CodeType

from gemmtune.integrations.torch.routes import Caller

WATCH_S = 1.0
_WAIT_S = 0.02


class Bystanders:
    """The threads outside a meeting. One may be in the middle of a call, as in a hook that packs a tensor.

    A thread is harmless in the standard library, or in a function where it was met WATCH_S ago, if no call of
    its own has arrived since.
    """

    def __init__(self) -> None:
        self._met_s: dict[tuple[int, CodeType], float] = {}

    def are_harmless(
        self, attending: Container[int], last_calls_s: Mapping[int, float], now_s: float
    ) -> bool:
        frames = sys._current_frames()
        self._met_s = {
            (thread, code): met_s
            for (thread, code), met_s in self._met_s.items()
            if thread in frames and last_calls_s.get(thread, 0) < met_s
        }
        watched_s = [
            now_s - self._met_s.setdefault((thread, frame.f_code), now_s)
            for thread, frame in frames.items()
            if thread not in attending
            and str(frame.f_globals.get("__name__")).partition(".")[0] not in sys.stdlib_module_names
        ]
        return all(each >= WATCH_S for each in watched_s)


class Meeting:
    """`action` runs once all have arrived, while they wait."""

    def __init__(self, callers: Iterable[Caller], action: Callable[[], None]) -> None:
        running = {thread.ident for thread in threading.enumerate()}
        alive = [caller for caller in callers if caller.thread in running]
        # A backward pass has threads of its own. They rest while the thread that starts it is here.
        self._known = {caller.thread for caller in alive}
        self.threads = {caller.thread for caller in alive if not caller.in_backward} or self._known
        self._barrier = threading.Barrier(max(1, len(self.threads)), action)

    def attend(self, caller: Caller) -> bool:
        """False if the meeting has failed: a thread did not come in time, or a new one has turned up."""
        if caller.thread not in self._known and not caller.in_backward:
            self._barrier.abort()
        elif caller.thread not in self.threads:
            return True
        try:
            self._barrier.wait(_WAIT_S)
        except threading.BrokenBarrierError:
            return False
        return True
