"""Compiler processes, each driven by a thread. They start when there is work, and end when there is none."""

import os
import re
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection
from queue import Empty, PriorityQueue

from gemmtune.errors import GemmtuneError
from gemmtune.tuner.child_process import start_child
from gemmtune.tuner.generated.architectures import Architecture
from gemmtune.tuner.generated.binary import Binary
from gemmtune.tuner.generated.variant import Variant

_MOST_COMPILERS = 16
_IDLE_S = 15.0  # starting one takes about 2 s, so it is kept from one problem to the next
_LONGEST_COMPILE_S = 120.0
# Triton's settings would change the binary, though not its name. Those that locate a tool are left.
_WITHHELD_VARIABLES = re.compile(
    r"TRITON_.*(?<!_PATH)|(DISABLE|MLIR|LLVM|NVPTX|AMDGCN|PTXAS|USE_IR)_.*|GEMMTUNE_RUN"
)


class CompileFailed(GemmtuneError):
    """Triton refused a variant, or its process was lost."""


class Compiler:
    """One process, which starts at the first `compile`."""

    def __init__(self) -> None:
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def compile(self, variant: Variant, architecture: Architecture) -> Binary:
        try:
            _, connection = self._child = self._child or _start()
            connection.send((variant, architecture))
            if not connection.poll(_LONGEST_COMPILE_S):
                raise TimeoutError(f"there was no answer within {_LONGEST_COMPILE_S:.0f} s")
            answer = connection.recv()
        except (EOFError, OSError) as error:
            self.close()
            raise CompileFailed(f"Triton's process failed ({str(error) or 'it ended'})") from error
        if not isinstance(answer, Binary):
            raise CompileFailed(f"Triton refused it: {answer}")
        return answer

    def close(self) -> None:
        if self._child:
            (process, connection), self._child = self._child, None
            process.kill()
            process.communicate()
            connection.close()


Job = Callable[[Compiler], None]


class CompilerPool:
    """Its threads are daemons, so that a program's end never waits for a compiler."""

    def __init__(self) -> None:
        self._jobs: PriorityQueue[tuple[bool, int, Job]] = PriorityQueue()
        self._order = count()
        self._threads = 0
        self._counting = threading.Lock()

    def submit(self, job: Job, *, urgent: bool) -> bool:
        """The job must not raise. False if there is no thread to run it, and none can be started."""
        with self._counting:
            if self._threads < min(_MOST_COMPILERS, len(os.sched_getaffinity(0))):
                with suppress(RuntimeError):
                    threading.Thread(target=self._work, name="gemmtune-compiler", daemon=True).start()
                    self._threads += 1
            if self._threads:
                self._jobs.put((not urgent, next(self._order), job))
            return bool(self._threads)

    def _work(self) -> None:
        compiler = Compiler()
        while job := self._next_job():
            job(compiler)
        compiler.close()

    def _next_job(self) -> Job | None:
        while True:
            try:
                return self._jobs.get(timeout=_IDLE_S)[-1]
            except Empty:
                with self._counting:
                    if self._jobs.empty():
                        self._threads -= 1
                        return None


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    kept = {name: value for name, value in os.environ.items() if not _WITHHELD_VARIABLES.fullmatch(name)}
    settings = {"TRITON_DISABLE_LINE_INFO": "1", "OPENBLAS_NUM_THREADS": "1"}
    return start_child(["-m", "gemmtune.tuner.generated.compiler"], kept | settings)
