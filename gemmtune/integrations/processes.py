"""Running the user's command as if nothing stood between it and the shell."""

import ctypes
import os
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from gemmtune.errors import GemmtuneError

_PR_SET_PDEATHSIG = 1
# Job control is left out: the terminal stops and continues both processes by itself.
_FORWARDED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGABRT, signal.SIGXCPU, signal.SIGPWR),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
# Another thread may take the SIGCHLD, so the command's end is also looked for this often.
_POLL_S = 0.2
_WITNESS = (sys.executable, "-ISc", "import signal; signal.pause()")
_GROUP_DELAY_S = 0.05  # systemd and Slurm signal a job's processes one after another


class NotRunnable(GemmtuneError):
    def __init__(self, program: str, error: OSError | None = None) -> None:
        missing = isinstance(error, FileNotFoundError) if error else not os.path.exists(program)
        why = error.strerror if error else "it is not an executable file"
        super().__init__(f"cannot run {program}: {'there is no such command' if missing else why}")
        self.exit_status = 127 if missing else 126  # as a shell's


def require_runnable(command: Sequence[str]) -> None:
    if not shutil.which(command[0]):
        raise NotRunnable(command[0])


def run_command(
    command: Sequence[str], variables: Mapping[str, str], **streams: Any
) -> tuple[int, int | None]:
    """Its status, negative after a signal, and the last signal that came for us meanwhile.

    It inherits our streams and other open files, and gets the signals that are sent to us.
    """
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()
    awaited = {each for each in _FORWARDED if signal.getsignal(each) != signal.SIG_IGN} | {signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

    def before_exec() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # the one signal that cannot be passed on
        if os.getppid() != parent:
            os._exit(1)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def start_witness() -> subprocess.Popen[bytes]:
        """An idle process in our group, which dies of a signal that is sent to the whole group."""

        def before_witness() -> None:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            before_exec()

        return subprocess.Popen(_WITNESS, stderr=subprocess.DEVNULL, preexec_fn=before_witness)

    with ExitStack() as cleanup:
        cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        witness, last_signal = start_witness(), None
        cleanup.callback(lambda: _stop(witness))
        try:
            process = subprocess.Popen(
                command, env=variables, close_fds=False, preexec_fn=before_exec, **streams
            )
        except OSError as error:
            raise NotRunnable(command[0], error) from error
        # After the command has ended, take the signals that are still pending, or they would stop us.
        while (
            info := signal.sigtimedwait(awaited, _POLL_S if process.poll() is None else 0)
        ) or process.poll() is None:
            if info and info.si_signo != signal.SIGCHLD:
                last_signal = info.si_signo
                if not _has_reached(process, witness, last_signal):
                    process.send_signal(last_signal)
                if witness.returncode is not None:
                    witness = start_witness()
        return process.returncode, last_signal


def exit_like(status: int) -> NoReturn:
    """With this status, or by this signal, so that whoever waits for us sees what the command did."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the command's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


def _has_reached(process: subprocess.Popen[Any], witness: subprocess.Popen[bytes], number: int) -> bool:
    """As Ctrl-C has. Many programs take a second signal as an order to cut their clean-up short."""
    with suppress(subprocess.TimeoutExpired, ProcessLookupError):
        return witness.wait(_GROUP_DELAY_S) == -number and os.getpgid(process.pid) == os.getpgrp()
    return False


def _stop(witness: subprocess.Popen[bytes]) -> None:
    witness.kill()
    witness.wait()
