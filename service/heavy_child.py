"""The child processes that do heavy work. Unlike a thread, one can be measured and stopped at any point."""

import atexit
import os
import pickle
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from gemmtune.cache import Database
from gemmtune.errors import GemmtuneError
from gemmtune.tuner.child_memory import resident_bytes
from gemmtune.tuner.child_process import connect_to_parent, start_child

# A child takes a second to start, so it is kept for the next call, unless it has grown past this.
_MAX_KEPT_BYTES = 160 << 20
# Not `-m`, under which this module's error class would be pickled as one of `__main__`.
_PROGRAM = f"from {__name__} import main; main()"

_idle: list["Child"] = []
_busy: set["Child"] = set()


class ChildFailed(Exception):
    """The child died, or its function raised something unexpected."""


class Child:
    """Runs one call at a time. Get it with `take`, and end with `give_back`."""

    def __init__(self) -> None:
        self._process, self._connection = start_child(["-c", _PROGRAM])
        self._in_call = threading.Lock()

    @classmethod
    def take(cls) -> "Child":
        while _idle and _idle[-1]._process.poll() is not None:
            _idle.pop().close()
        child = _idle.pop() if _idle else cls()
        _busy.add(child)
        return child

    @property
    def resident_bytes(self) -> int:
        """With what the child's own children take, such as the one that builds a model."""
        return resident_bytes(self._process.pid) + sum(map(_private_bytes, _children_of(self._process.pid)))

    @property
    def others_bytes(self) -> list[int]:
        """The sizes of the other children that are at work."""
        return [other.resident_bytes for other in _busy - {self}]

    def call(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
        with self._in_call:
            try:
                self._connection.send((function, arguments))
                answer = self._connection.recv()
            except (EOFError, OSError) as error:
                raise ChildFailed(f"the child process ended with status {self._process.wait()}") from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def give_back(self, *, answered: bool) -> None:
        _busy.discard(self)
        if answered and self.resident_bytes <= _MAX_KEPT_BYTES:
            _idle.append(self)
        else:
            self._process.kill()
            # Freeing a large process takes a while, and the event loop must not wait for it.
            threading.Thread(target=self.close, name="heavy-child-end").start()

    def close(self) -> None:
        # Leaving the block closes the pipe and waits for the process.
        with self._process:
            self._process.kill()
        with self._in_call:
            self._connection.close()


def _children_of(pid: int) -> list[str]:
    with suppress(OSError):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return []


def _private_bytes(pid: str) -> int:
    """Without mapped files: those of a PyTorch for GPUs alone could pass the limit, and are shared."""
    with suppress(OSError):
        _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
        return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return 0


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.pop().close()


def _answer(call: bytes) -> object:
    try:
        function, arguments = pickle.loads(call)
        with ExitStack() as stack:
            for database in (each for each in arguments if isinstance(each, Database)):
                stack.enter_context(database)
            return function(*arguments)
    except GemmtuneError as error:
        return error
    except Exception:
        return ChildFailed(traceback.format_exc())


def main() -> None:
    parent = connect_to_parent()
    while True:
        try:
            parent.send(_answer(parent.recv_bytes()))
        except (EOFError, OSError):
            return
