"""Keeping a fork apart from the use of an SQLite database.

A child inherits SQLite's mutexes and its record of file locks, but not the thread that would release them.
So a fork waits until no database is open, and none is opened during a fork.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gemmtune.errors import DatabaseUnusable

# Enough for the first reading of several hundred thousand results.
_MAX_WAIT_S = 30.0


class _Guard:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._open = 0
        self._forking = 0
        self._is_tainted = False

    @contextmanager
    def using_sqlite(self) -> Iterator[None]:
        if self._is_tainted:
            raise DatabaseUnusable(
                "this process was forked while its parent was using the SQLite database, so it cannot use it"
            )
        with self._changed:
            self._changed.wait_for(lambda: not self._forking)
            self._open += 1
        try:
            yield
        finally:
            with self._changed:
                self._open -= 1
                self._changed.notify_all()

    def before_fork(self) -> None:
        with self._changed:
            self._forking += 1
            self._changed.wait_for(lambda: not self._open, _MAX_WAIT_S)

    def in_parent(self) -> None:
        with self._changed:
            self._forking -= 1
            self._changed.notify_all()

    def in_child(self) -> None:
        self._is_tainted |= self._open > 0
        self._changed, self._open, self._forking = threading.Condition(), 0, 0


_guard = _Guard()
using_sqlite = _guard.using_sqlite
os.register_at_fork(
    before=_guard.before_fork, after_in_parent=_guard.in_parent, after_in_child=_guard.in_child
)
