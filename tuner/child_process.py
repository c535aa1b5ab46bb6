"""Starting a Python child process that talks to its parent over a socket, and never outlives it."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any


def start_child(
    arguments: list[str], environment: Mapping[str, str] = os.environ
) -> tuple[subprocess.Popen[bytes], Connection]:
    """Run Python with `arguments`, such as `-m` and a module. That must call `connect_to_parent`."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", *arguments, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.PIPE,
            stdout=2,  # what a library prints must not mix with our JSON
            env={**environment, "PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path)))},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
    return process, Connection(ours.detach())


def connect_to_parent() -> Connection:
    # Standard input is a pipe from the parent. Its closing raises SIGIO, which ends even a hung process.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)
    return Connection(int(sys.argv[1]))


def requests_from(parent: Connection) -> Iterator[Any]:
    """Until the parent closes the connection."""
    while True:
        try:
            yield parent.recv()
        except (EOFError, OSError):
            return
