"""Waiting for other threads and processes, however slow the machine is."""

import subprocess
import time
from contextlib import contextmanager

import psutil

from tests.support.cli import GEMMTUNE

PATIENCE_S = 180


def eventually(condition, poll_s=0.02):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(poll_s)
    return value


@contextmanager
def started(*args, **options):
    """A `gemmtune` command in the background, with text pipes. It is killed if it outlives the block."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen([*GEMMTUNE, *map(str, args)], **{**pipes, **options}) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.kill()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_tuner(process):
    try:
        return "gemmtune.tuner.child" in process.cmdline()
    except psutil.NoSuchProcess:
        return False
