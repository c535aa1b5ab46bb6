"""Finding a moment at which an operator can be switched off.

PyTorch's dispatcher has no lock for its readers. A call that has started before the switch and reaches our
kernel after it would fail. So the threads that have lately called the operator first meet inside it.
"""

import threading
from collections.abc import Callable, Iterable

from gemmtune.integrations.torch.routes import Caller

_WAIT_S = 0.02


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
