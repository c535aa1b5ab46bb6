"""The parent's side of the child process: calls with a deadline, and a Runner that survives a crash."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, cast

from gemmtune.errors import DeviceUnavailable, LibraryError, OutOfMemory, Untunable
from gemmtune.model import Problem, Solution, Target
from gemmtune.model.providers import DeviceProviders
from gemmtune.tuner.child_memory import Growth, resident_bytes
from gemmtune.tuner.child_process import start_child
from gemmtune.tuner.deadlines import Deadlines
from gemmtune.tuner.devices import Device
from gemmtune.tuner.runner import Checked, Offer, Rejected, Screened
from gemmtune.tuner.space import Space

# Loading a library or its kernel index from a cold network disk can take minutes.
_SETUP_TIMEOUT_S = 300.0
_COMPILING_TIMEOUT_S = 1800.0  # an exhaustive search has hundreds of kernels, and may have one core
# The child does not inherit these. With an override file, its picks would be timed as the library's default.
# With logging, launches would be slower and the user's log would fill up with the tuner's calls.
# Under TunableOp or `gemmtune run`, PyTorch's call in the race would not be its own.
_WITHHELD_VARIABLES = re.compile(
    r"(HIPBLASLT_TUNING|HIPBLASLT_LOG|CUBLASLT_LOG|ROCBLAS_LOG|PYTORCH_TUNABLEOP)_.*|TENSILE_DB|GEMMTUNE_RUN"
    r"|ROCBLAS_(LAYER|CHECK_NUMERICS|TENSILE_GEMM_OVERRIDE_PATH)"
)


class ChildLost(Exception):
    def __init__(self, reason: Literal["crashed", "hung"], detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Child:
    """One process on one device, ready for calls once constructed."""

    def __init__(self, device: Device) -> None:
        began_s = time.monotonic()
        environment = {
            name: value for name, value in os.environ.items() if not _WITHHELD_VARIABLES.fullmatch(name)
        }
        self._process, self._connection = start_child(["-m", "gemmtune.tuner.child"], environment)
        self._killed = False
        try:
            self.target: Target = self.call("start", device.kind, device.index)
            self.availability: DeviceProviders = self.call("availability")
        except BaseException as error:
            self.close()
            if isinstance(error, ChildLost):
                raise DeviceUnavailable(f"{device} could not be opened: {error}") from error
            raise
        self.growth = Growth(preparing_s=time.monotonic() - began_s)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return not self._killed and self._process.poll() is None

    def call(self, method: str, *arguments: object, timeout_s: float = _SETUP_TIMEOUT_S) -> Any:
        try:
            self._connection.send((method, arguments))
            if not self._connection.poll(timeout_s):
                raise ChildLost("hung", f"there was no answer within {timeout_s:.0f} s")
            answer = self._connection.recv()
        except (EOFError, OSError) as error:
            raise ChildLost("crashed", self._cause_of_death()) from error
        except BaseException:
            self.close()  # an answer may still come, and would be taken for the next call's
            raise
        if isinstance(answer, LibraryError):
            self.close()  # the device's context may be beyond use
            if isinstance(answer, OutOfMemory):
                raise Untunable(
                    "out_of_memory", f"the device ran out of memory ({answer}); stop what else uses it"
                )
            raise ChildLost("crashed", str(answer))
        if isinstance(answer, Exception):
            raise answer
        return answer

    def kill(self) -> None:
        """Safe from any thread."""
        self._killed = True
        self._process.kill()

    def close(self) -> None:
        self.kill()
        # A process stuck in the driver can outlast its signal; it is then left for the system to reap.
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=30)
        self._connection.close()

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        self.close()
        status = self._process.returncode or 0
        return f"the process ended ({signal.strsignal(-status) if status < 0 else f'status {status}'})"


class Supervisor:
    """Keeps one child running on a device, and replaces it when it is lost or has grown large."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._child = Child(device)
        self.target, self.availability = self._child.target, self._child.availability
        self.aborted = False

    def child(self) -> Child:
        if not self.aborted and not self._child.alive:
            self._child.close()
            try:
                self._child = Child(self._device)
            except DeviceUnavailable as error:
                raise Untunable("device_lost", str(error)) from error
        if self.aborted:
            raise Untunable("device_lost", "tuning was stopped")
        if changes := self.target.differences(self._child.target):
            raise Untunable(
                "device_lost", f"{self._device} changed while running ({changes[0]}); start again"
            )
        return self._child

    def abort(self) -> None:
        self.aborted = True
        self._child.kill()

    @contextmanager
    def for_one_problem(self) -> Iterator[None]:
        """Has a child running at the start, and frees its memory at the end."""
        self.aborted = False
        self.child()
        began_s = time.monotonic()
        try:
            yield
        finally:
            if (child := self._child).alive:
                with suppress(ChildLost, Untunable):
                    child.call("close")
                if child.growth.calls_for_new_child(resident_bytes(child.pid), time.monotonic() - began_s):
                    child.close()

    def close(self) -> None:
        self._child.close()


class IsolatedRunner:
    """A Runner in the child. A candidate that crashes or hangs it is rejected, and a new child takes over."""

    def __init__(
        self, supervisor: Supervisor, problem: Problem, workspace_bytes: int, deadlines: Deadlines
    ) -> None:
        self._supervisor, self._problem, self._workspace_bytes = supervisor, problem, workspace_bytes
        self._deadlines = deadlines
        self._open()

    @property
    def is_open(self) -> bool:
        """False once it has given up."""
        return self._child.alive

    def default(self, workspace_bytes: int) -> Solution:
        return cast(Solution, self._call_or_give_up("default", workspace_bytes))

    def space(self, hints: Sequence[Solution], exhaustive: bool) -> Space:
        return cast(Space, self._call_or_give_up("space", hints, exhaustive))

    def offer_of(self, provider: str, hints: Sequence[Solution], most_compiled: int | None) -> Offer | None:
        arguments = (provider, hints, most_compiled)
        return cast(Offer | None, self._call_or_reject("offer_of", *arguments, timeout_s=_SETUP_TIMEOUT_S))

    def await_compilers(self, solutions: Sequence[Solution]) -> list[str]:
        return list(self._call_or_reject("await_compilers", solutions, timeout_s=_COMPILING_TIMEOUT_S))

    def screen(
        self, solution: Solution, best_us: float | None, allow_lossy: bool, limit_bytes: int | None
    ) -> Screened:
        return self._screened("screen", solution, best_us, allow_lossy, limit_bytes)

    def spaced_screen(
        self, solution: Solution, best_us: float | None, allow_lossy: bool, limit_bytes: int | None
    ) -> Screened:
        return self._screened("spaced_screen", solution, best_us, allow_lossy, limit_bytes)

    def _screened(self, method: str, *arguments: object) -> Screened:
        reading: Screened = self._call_or_reject(method, *arguments, timeout_s=self._deadlines.timing_s)
        self._deadlines.learn(reading.time_us)
        self._child.growth.preparing_s += reading.slow_loading_s
        return reading

    def time_us(self, solution: Solution) -> float:
        return cast(float, self._call_or_reject("time_us", solution, timeout_s=self._deadlines.timing_s))

    def spaced_time_us(self, solution: Solution) -> float:
        return float(self._call_or_reject("spaced_time_us", solution, timeout_s=self._deadlines.timing_s))

    def times_under_load_us(self, order: Sequence[Solution], warm_up_s: float) -> list[float]:
        timeout_s = self._deadlines.timing_s
        return list(self._call_or_reject("times_under_load_us", order, warm_up_s, timeout_s=timeout_s))

    def check(self, solution: Solution, other_scalars: bool) -> Checked:
        timeout_s = self._deadlines.check_s
        return cast(Checked, self._call_or_reject("check", solution, other_scalars, timeout_s=timeout_s))

    def _open(self) -> None:
        self._child = self._supervisor.child()
        self._call_or_give_up("open", self._problem, self._workspace_bytes)

    def _call_or_give_up(self, method: str, *arguments: object) -> Any:
        try:
            return self._child.call(method, *arguments)
        except ChildLost as lost:
            why = "tuning was stopped" if self._supervisor.aborted else f"the library failed: {lost}"
            raise Untunable("device_lost", f"{self._problem}: {why}") from lost

    def _call_or_reject(self, method: str, *arguments: object, timeout_s: float) -> Any:
        try:
            return self._child.call(method, *arguments, timeout_s=timeout_s)
        except ChildLost as lost:
            if lost.reason == "hung":
                self._deadlines.learn_of_hang(str(lost))
            self._open()
            raise Rejected(lost.reason, str(lost)) from lost
