"""Running the user's command as if nothing stood between it and the shell."""

import ctypes
import os
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from gemmtune.errors import GemmtuneError

_PR_SET_PDEATHSIG = 1
_SI_KERNEL = 0x80
# Job control is left out: the terminal stops and continues both processes by itself.
_FORWARDED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
}
# Another thread may take the SIGCHLD, so the command's end is also looked for this often.
_POLL_S = 0.2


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

    try:
        try:
            process = subprocess.Popen(
                command, env=variables, close_fds=False, preexec_fn=before_exec, **streams
            )
        except OSError as error:
            raise NotRunnable(command[0], error) from error
        last_signal = None
        # Until no signal is left, since one that came with the command's end would otherwise stop us.
        while (
            info := signal.sigtimedwait(awaited, _POLL_S * (process.poll() is None))
        ) or process.poll() is None:
            if info and info.si_signo != signal.SIGCHLD:
                last_signal = info.si_signo
                if not _went_to_whole_group(info):
                    process.send_signal(info.si_signo)
        return process.returncode, last_signal
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def exit_like(status: int) -> NoReturn:
    """With this status, or by this signal, so that whoever waits for us sees what the command did."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the command's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)


def _went_to_whole_group(info: signal.struct_siginfo) -> bool:
    """Ctrl-C has reached the command already, and a second one would cut its clean-up short."""
    return info.si_code == _SI_KERNEL and info.si_signo in (signal.SIGINT, signal.SIGQUIT)
