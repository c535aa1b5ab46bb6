"""Taking gemmtune out of the path of eager calls and putting it back, as `Payoff` decides."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import torch

from gemmtune.integrations.payoff import CALLS_PER_PROBE, Mode, Payoff, Period
from gemmtune.integrations.torch.captures import graphs_in_capture
from gemmtune.integrations.torch.meeting import WATCH_S, Bystanders, Meeting
from gemmtune.integrations.torch.routes import Caller, Route
from gemmtune.integrations.torch.same_bits import has_saved_tensor_hooks, same_bits

# So many of a process's first calls run their tuned kernels and are counted, whatever that costs.
FREE_CALLS = 1024
_PROBE_LAG_CALLS = CALLS_PER_PROBE // 2
_RETRY_MEETING_S = 20.0
_SHORTEST_SLEEP_S, _LONGEST_IDLE_S = 0.25, 60.0


class FreeCalls:
    def __init__(self) -> None:
        self._left = FREE_CALLS

    def spend(self, calls: int) -> bool:
        """Whether any were left before these."""
        were_left, self._left = self._left > 0, self._left - calls
        return were_left


class Gates:
    """What all gates of the process share."""

    def __init__(self) -> None:
        self.is_installed = False  # at the operators, whose gates stay closed otherwise
        self.is_recording = False  # then none pauses
        self.on_pause: Callable[[], None] = lambda: None
        self.lock = threading.RLock()
        self.is_suspended = False
        # The CPU seconds spent in suspension, and when the present one began. One value, for other threads.
        self._suspended_cpu_s: tuple[float, float] = (0.0, math.inf)
        self._gates: list[Gate] = []
        self.reset("auto")

    def add(self, switch: Callable[[bool], None] | None = None, *, next_gate: "Gate | None" = None) -> "Gate":
        """With `switch`, for operators that it turns on and off. Calls that it leaves go to `next_gate`."""
        self._gates.append(gate := Gate(self, switch, next_gate))
        return gate

    def reset(self, mode: Mode, *, is_pinned: bool = False) -> None:
        with self.lock:
            self._chosen = mode, is_pinned
            self.mode: Mode = "always" if self.is_recording and mode == "auto" else mode
            same_bits.are_needed = is_pinned or self.mode != "auto"
            # A compiled call can pass its own gate and then the operator's. It must not use up two.
            self.free_calls, self.free_compiled_calls = FreeCalls(), FreeCalls()
            for gate in self._gates:
                gate.reset()

    def begin_capture(self, graph: object) -> None:
        """Host time costs nothing in a graph's replays, so a capture is always seen."""
        with self.lock:
            graphs_in_capture.append(id(graph))
            for gate in self._gates:
                gate.end_pause()

    def end_capture(self, graph: object) -> None:
        with self.lock:
            if id(graph) in graphs_in_capture:
                graphs_in_capture.remove(id(graph))

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Within the block all goes to PyTorch, captures too. No other thread may be multiplying.

        The gates do not count its time, or a comparison would see more trials than the program will.
        """
        began_s, began_cpu_s = time.monotonic(), time.process_time()
        earlier_cpu_s, _ = self._suspended_cpu_s
        self._suspended_cpu_s = earlier_cpu_s, began_cpu_s
        self._suspend(True)
        try:
            yield
        finally:
            self._suspend(False)
            self._suspended_cpu_s = earlier_cpu_s + time.process_time() - began_cpu_s, math.inf
            for gate in self._gates:
                gate.leave_out(time.monotonic() - began_s)

    def worked_s(self) -> float:
        """The process's CPU time, outside suspensions."""
        earlier_cpu_s, began_cpu_s = self._suspended_cpu_s
        return min(time.process_time(), began_cpu_s) - earlier_cpu_s

    @contextmanager
    def always_applying(self) -> Iterator[None]:
        mode, is_pinned = self._chosen
        self.reset("always")
        try:
            yield
        finally:
            self.reset(mode, is_pinned=is_pinned)

    def after_fork(self) -> None:
        """The threads that would end the pauses are gone."""
        self.lock = threading.RLock()
        for gate in self._gates:
            gate.after_fork()

    def _suspend(self, is_suspended: bool) -> None:
        with self.lock:
            self.is_suspended = is_suspended
            for gate in self._gates:
                gate.switch()


class Gate:
    """For an operator, its compiled calls, or the layers of `enable`. While closed, it sees none of them.

    Each has its own, since a training step's forward pass can be host-bound while its backward pass is not.
    """

    def __init__(self, gates: Gates, switch: Callable[[bool], None] | None, next_gate: "Gate | None") -> None:
        self._gates, self._switch_operators, self._next_gate = gates, switch, next_gate
        self._pause_ended: threading.Event | None = None  # only during a pause
        self._bystanders = Bystanders()
        self._callers: dict[Caller, float] = {}  # when each last called
        self.reset()

    def reset(self) -> None:
        self._payoff = Payoff(self._gates.mode)
        self._next_meeting_s = 0.0
        self._events: dict[torch.device, Any] = {}
        self._open()

    def admit(self, route: Route, wanted: bool, began_s: float) -> bool:
        """Note a call outside a capture. True if it may run its tuned kernel, which it has if `wanted`."""
        period, payoff = self._period, self._payoff
        is_applying = payoff.is_applying
        if wanted:
            period.gain_us += route.gain_us
            if is_applying:
                payoff.has_applied = True
                if self._next_gate:  # it gets these calls under a profiler, and must give the same bits
                    self._next_gate._payoff.has_applied = True
        period.kernels_us += route.time_us
        period.calls += 1
        self._callers[route.caller] = began_s
        if self._meeting is not None:
            self._try_to_pause(self._meeting, route.caller)
        elif not period.calls % _PROBE_LAG_CALLS and not graphs_in_capture:
            self._probe(period, route, began_s)
        return is_applying

    def end_pause(self) -> None:
        with self._gates.lock:
            if self._pause_ended is not None:
                self._pause_ended.set()
                self._open()

    def after_fork(self) -> None:
        self._pause_ended = None
        self._open()

    def leave_out(self, length_s: float) -> None:
        """Of the gap between the last probe and the next."""
        if self._probed_s:
            self._probed_s += length_s

    def switch(self) -> None:
        self.is_open = self._pause_ended is None and not self._gates.is_suspended
        if self._switch_operators is not None:
            self._switch_operators(self.is_open and self._gates.is_installed)

    def _open(self) -> None:
        if self._pause_ended is not None:
            self._pause_ended.set()
        self._pause_ended, self._probed_s = None, 0.0
        self._start_period()
        self.switch()

    def _start_period(self) -> None:
        self._period, self._period_began_s = Period(), time.monotonic()
        self._meeting: Meeting | None = None

    def _probe(self, period: Period, route: Route, began_s: float) -> None:
        """In turn, queue an event and see whether the GPU has reached it yet."""
        now_s, event = time.monotonic(), self._events.get(route.device)
        if period.calls % CALLS_PER_PROBE:
            self._probed_s = self._probed_s or now_s
            if route.on_gpu:
                event = self._events[route.device] = event or torch.cuda.Event()  # type: ignore[no-untyped-call]
                event.record(route.torch_stream())
            return
        period.add_probe(
            gap_us=(now_s - (self._probed_s or now_s)) * 1e6,
            lookup_us=(now_s - began_s) * 1e6,
            is_behind=event is not None and not event.query(),
        )
        self._probed_s = now_s
        same_bits.check()
        if period.calls >= self._payoff.period_calls:
            self._judge(period)

    def _judge(self, period: Period) -> None:
        gates = self._gates
        with gates.lock:
            if period is not self._period or self._meeting is not None:
                return
            free_calls = gates.free_compiled_calls if self._next_gate else gates.free_calls
            is_free = free_calls.spend(period.calls)
            stays = self._payoff.judge(period, is_free=is_free, needs_same_bits=same_bits.are_needed)
            if stays or gates.is_recording or time.monotonic() < self._next_meeting_s:
                self._start_period()
            elif self._switch_operators is None:
                self._pause()
            else:
                callers = [
                    each for each, at_s in self._callers.copy().items() if at_s >= self._period_began_s
                ]
                self._meeting = Meeting(callers, self._pause_unless_watching)

    def _try_to_pause(self, meeting: Meeting, caller: Caller) -> None:
        # Within a hook that packs a saved tensor, an outer product of this very thread has already started.
        if graphs_in_capture or (has_saved_tensor_hooks() and not torch.is_grad_enabled()):
            return
        if not meeting.attend(caller):
            with self._gates.lock:
                if meeting is self._meeting:
                    self._next_meeting_s = time.monotonic() + _RETRY_MEETING_S
                    self._start_period()

    def _pause_unless_watching(self) -> None:
        with self._gates.lock:
            callers, self._callers, now_s = self._callers.copy(), {}, time.monotonic()
            last_calls_s = {each.thread: at_s for each, at_s in sorted(callers.items(), key=itemgetter(1))}
            if self._meeting and self._bystanders.are_harmless(self._meeting.threads, last_calls_s, now_s):
                self._pause()
            else:
                self._next_meeting_s = now_s + WATCH_S
                self._start_period()

    def _pause(self) -> None:
        with self._gates.lock:
            if graphs_in_capture or self._pause_ended is not None or not self._period.calls:
                return
            self._pause_ended = threading.Event()
            self.switch()
            arguments = (self._period.pause_s, self._pause_ended)
            self._start_period()
        threading.Thread(target=self._wait_out, args=arguments, name="gemmtune-pause", daemon=True).start()
        self._gates.on_pause()

    def _wait_out(self, pause_s: float, ended: threading.Event) -> None:
        """Idle time hardly counts, or each request to a quiet server would begin with a trial."""
        began_s, latest_s, left_s = self._gates.worked_s(), time.monotonic() + _LONGEST_IDLE_S, pause_s
        while left_s > 0 and time.monotonic() < latest_s:
            if ended.wait(max(left_s, _SHORTEST_SLEEP_S)):
                return
            left_s = pause_s - (self._gates.worked_s() - began_s)
        self.end_pause()


gates = Gates()
layers_gate = gates.add()
os.register_at_fork(after_in_child=gates.after_fork)
