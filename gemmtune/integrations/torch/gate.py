"""Taking gemmtune out of the path of eager calls and putting it back, as `payoff.py` decides."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch

from gemmtune.integrations.torch.payoff import (
    CALLS_PER_PERIOD,
    CALLS_PER_PROBE,
    LONGEST_GAP_S,
    Mode,
    Payoff,
    Period,
)
from gemmtune.integrations.torch.routes import Route

_C: Any = torch._C
_MEETING_S = 0.02  # how long a thread waits for the others, so that the operators can be switched off
_RETRY_MEETING_S = 20.0
_SHORTEST_SLEEP_S, _LONGEST_IDLE_S = 0.25, 60.0


class Operators(Protocol):
    def switch(self, on: bool) -> None:
        """Switching off is safe only while no other thread is on its way into one of them."""


class Gate:
    """One for the process. While it is closed, neither `enable` nor the operators see a call."""

    def __init__(self) -> None:
        self.operators: Operators | None = None
        self.on_pause: Callable[[], None] = lambda: None
        self.is_open = True
        self.is_recording = False  # then it never pauses
        self._lock = threading.RLock()
        self._pause_ended: threading.Event | None = None  # only during a pause
        self._last_call_s = 0.0
        self._event: Any = None  # recorded at the last probe
        self._captures = 0
        self._suspended = False
        self.reset("auto")

    def reset(self, mode: Mode, *, needs_same_bits: bool = False) -> None:
        with self._lock:
            self._mode, self._pinned = mode, needs_same_bits
            self._payoff = Payoff("always" if self.is_recording and mode == "auto" else mode)
            self._payoff.needs_same_bits |= needs_same_bits
            self._next_meeting_s = 0.0
            self._end_pause()

    def admit(self, route: Route, wanted: bool) -> bool:
        """Note a call outside a capture. True if it may run its tuned kernel, which it has if `wanted`."""
        period, payoff = self._period, self._payoff
        is_applying = payoff.is_applying
        if wanted:
            period.gain_us += route.gain_us
            payoff.has_applied |= is_applying
        period.kernels_us += route.time_us
        before_s, self._last_call_s = self._last_call_s, time.monotonic()
        period.elapsed_s += min(self._last_call_s - before_s, LONGEST_GAP_S)
        period.calls += 1
        # A backward pass has threads of its own, but the thread that started it waits meanwhile.
        if _C._current_graph_task_id() < 0:
            if (thread := threading.get_ident()) not in self._threads:
                self._threads[thread] = threading.current_thread()
            if self._due_pause_s:
                self._try_to_pause()
        if period.calls % CALLS_PER_PROBE == 0 and not (self._captures or self._due_pause_s):
            self._probe(period, route.device)
        return is_applying

    def charge(self, setup_s: float) -> None:
        self._period.setup_us += setup_s * 1e6

    def begin_capture(self) -> None:
        """Host time costs nothing in a graph's replays, so a capture is always seen."""
        with self._lock:
            self._captures += 1
            if not self.is_open:
                self._end_pause()

    def end_capture(self) -> None:
        with self._lock:
            self._captures = max(0, self._captures - 1)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Within the block all goes to PyTorch, captures too. No other thread may be multiplying."""
        self._suspend(True)
        try:
            yield
        finally:
            self._suspend(False)

    @contextmanager
    def always_applying(self) -> Iterator[None]:
        mode, pinned = self._mode, self._pinned
        self.reset("always")
        try:
            yield
        finally:
            self.reset(mode, needs_same_bits=pinned)

    def after_fork(self) -> None:
        """The thread that would end a pause is gone."""
        self._lock, self._pause_ended, self._captures = threading.RLock(), None, 0
        self._end_pause()

    def _probe(self, period: Period, device: torch.device) -> None:
        if not self._payoff.needs_same_bits:
            # A checkpointed layer must get the same bits twice, or an MoE's routing changes between the two.
            self._payoff.needs_same_bits = (
                torch.are_deterministic_algorithms_enabled() or _has_saved_tensor_hooks()
            )
        if device.type == "cuda":
            period.probes_behind += self._event is not None and not self._event.query()
            event: Any = torch.cuda.Event()  # type: ignore[no-untyped-call]
            event.record()
            self._event = event
        if period.calls >= CALLS_PER_PERIOD:
            with self._lock:
                if period is self._period:
                    self._judge(period)

    def _judge(self, period: Period) -> None:
        if self._payoff.judge(period) or self.is_recording or time.monotonic() < self._next_meeting_s:
            self._start_period()
        else:
            self._due_pause_s = period.pause_s

    def _start_period(self) -> None:
        self._period, self._due_pause_s = Period(), 0.0
        self._threads: dict[int, threading.Thread] = {}
        self._meeting: threading.Barrier | None = None

    def _try_to_pause(self) -> None:
        """PyTorch's dispatcher has no lock for its readers. A call that has started before the switch and
        reaches our operator after it would fail, so all threads that multiply first meet here."""
        # Within a hook that packs a saved tensor, an outer product of this very thread is in that state.
        if self._captures or (_has_saved_tensor_hooks() and not torch.is_grad_enabled()):
            return
        with self._lock:
            if not self._due_pause_s:
                return
            threads = (
                sum(thread.is_alive() for thread in list(self._threads.values())) if self.operators else 1
            )
            meeting = self._meeting = self._meeting or threading.Barrier(threads or 1, action=self._pause)
            if threads > meeting.parties:
                meeting.abort()
        try:
            meeting.wait(_MEETING_S)
        except threading.BrokenBarrierError:
            with self._lock:
                if meeting is self._meeting:
                    self._next_meeting_s = time.monotonic() + _RETRY_MEETING_S
                    self._start_period()

    def _pause(self) -> None:
        pause_s = self._due_pause_s
        if not pause_s or self._captures:
            return
        self._due_pause_s, self._pause_ended = 0.0, threading.Event()
        self._switch()
        arguments = (pause_s, self._pause_ended)
        threading.Thread(target=self._wait_out, args=arguments, name="gemmtune-pause", daemon=True).start()
        self.on_pause()

    def _wait_out(self, pause_s: float, ended: threading.Event) -> None:
        """Idle time hardly counts, or each request to a quiet server would begin with a trial."""
        began_s, latest_s, left_s = time.process_time(), time.monotonic() + _LONGEST_IDLE_S, pause_s
        while left_s > 0 and time.monotonic() < latest_s:
            if ended.wait(max(left_s, _SHORTEST_SLEEP_S)):
                return
            left_s = pause_s - (time.process_time() - began_s)
        self._end_pause()

    def _end_pause(self) -> None:
        with self._lock:
            if self._pause_ended is not None:
                self._pause_ended.set()
            self._pause_ended = self._event = None
            self._start_period()
            began_s = time.monotonic()
            self._switch()
            self.charge(2 * (time.monotonic() - began_s))  # switching off again takes about as long

    def _suspend(self, suspended: bool) -> None:
        with self._lock:
            self._suspended = suspended
            self._switch()

    def _switch(self) -> None:
        self.is_open = self._pause_ended is None and not self._suspended
        if self.operators is not None:
            self.operators.switch(self.is_open)


def _has_saved_tensor_hooks() -> bool:
    top_hooks = getattr(_C._autograd, "_top_saved_tensors_default_hooks", None)  # since 2.8
    return top_hooks is not None and top_hooks(True) is not None


gate = Gate()
os.register_at_fork(after_in_child=gate.after_fork)
