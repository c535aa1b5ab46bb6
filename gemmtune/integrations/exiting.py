"""Running something when a process ends, also in the forked workers of `multiprocessing`."""

import os
from collections.abc import Callable
from multiprocessing import util


def at_exit(function: Callable[[], None]) -> None:
    """In this process and in all that are forked from it. Those workers would skip `atexit`."""

    def register(_: object = None) -> None:
        util.Finalize(None, function, exitpriority=0)

    # A finalizer holds for one process only, and `multiprocessing` drops them all when it starts a worker.
    register()
    os.register_at_fork(after_in_child=register)
    util.register_after_fork(register, register)
