"""Timing on the device, with the host's launch cost kept out of the reading."""

import math
import time
from collections.abc import Callable
from itertools import count

from gemmtune.model import Solution
from gemmtune.tuner.backends.protocols import Kernel, Runtime
from gemmtune.tuner.buffers import Buffers

_SPACER_FILLS = 24
_SCREEN_US, _MOST_SCREEN_CALLS = 120, 8
_SAMPLE_US, _LONGEST_SAMPLE_US, _MOST_SAMPLE_CALLS = 600, 2000, 256
_LONG_LAUNCH_US = 1000
_TICK_US = 0.001


class Stopwatch:
    """A stream and two events. It outlives problems."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.stream = runtime.create_stream()
        self._start, self._stop = runtime.create_event(), runtime.create_event()
        scratch = runtime.allocate(256)

        def idle() -> None:
            for _ in range(_SPACER_FILLS):
                runtime.fill(scratch, 0, 4, self.stream)

        # It keeps the device busy while the host queues what is to be timed, and leaves the cache alone.
        self._spacer = runtime.capture(self.stream, idle)

    def time_us(self, work: Callable[[], None]) -> float:
        self.runtime.replay(self._spacer, self.stream)
        return self.bounds_us(work)[1]

    def bounds_us(self, work: Callable[[], None]) -> tuple[float, float]:
        """The least and the most that work can have taken, if the host's time to queue it was not hidden."""
        began_s = time.perf_counter()
        self.runtime.record(self._start, self.stream)
        work()
        self.runtime.record(self._stop, self.stream)
        host_us = (time.perf_counter() - began_s) * 1e6
        elapsed_us = max(_TICK_US, self.runtime.elapsed_us(self._start, self._stop))
        return elapsed_us - host_us, elapsed_us


class Timer:
    """Times kernels on one problem. The first one screened sets how many launches make a reading."""

    def __init__(self, stopwatch: Stopwatch, buffers: Buffers) -> None:
        self._stopwatch, self._buffers = stopwatch, buffers
        self._runtime, self._stream = stopwatch.runtime, stopwatch.stream
        # A reported need of 0 has been wrong, so every launch gets all that is allowed.
        self._workspace_bytes = buffers.regions["workspace"].size_bytes
        self._next_copy = count()
        self._pace_us = 0.0
        self._graphs: dict[Solution, int] = {}

    def screen_us(self, kernel: Kernel, best_us: float | None) -> float:
        def launch() -> None:
            self._buffers.launch(kernel, next(self._next_copy), self._workspace_bytes)

        # The first launch loads the kernel, so it gives only bounds; they are enough for the hopeless.
        least_us, most_us = self._stopwatch.bounds_us(launch)
        hopeless_us = math.inf if best_us is None else 1.3 * best_us + 8
        if least_us > hopeless_us or (best_us and least_us > max(_LONG_LAUNCH_US, best_us / 2)):
            return least_us
        if not self._pace_us or most_us > hopeless_us or self._screen_calls() == 1:
            single_us = self._stopwatch.time_us(launch)
            self._pace_us = self._pace_us or single_us
            if single_us > hopeless_us or self._screen_calls() == 1:
                return single_us
        calls = self._screen_calls()
        graph = self._capture(kernel, [next(self._next_copy) for _ in range(calls)])
        try:
            return self._replay_us(graph) / calls
        finally:
            self._runtime.destroy_graph(graph)

    def sample_us(self, kernel: Kernel) -> float:
        if not self._pace_us:
            self.screen_us(kernel, None)
        calls = self._sample_calls()
        if kernel.solution not in self._graphs:
            if (
                self._pace_us < _LONG_LAUNCH_US
            ):  # after a restart it may not be loaded, which a capture may forbid
                self._buffers.launch(kernel, -1, self._workspace_bytes)
            self._graphs[kernel.solution] = self._capture(kernel, list(range(calls)))
        return self._replay_us(self._graphs[kernel.solution]) / calls

    def close(self) -> None:
        while self._graphs:
            self._runtime.destroy_graph(self._graphs.popitem()[1])

    def _screen_calls(self) -> int:
        return min(_MOST_SCREEN_CALLS, max(1, round(_SCREEN_US / self._pace_us)))

    def _sample_calls(self) -> int:
        """Whole turns of the rotation, so that each replay finds A cold. A long one clears the cache itself."""
        copies = self._buffers.copies
        whole_turns = copies * math.ceil(_SAMPLE_US / (copies * self._pace_us))
        return max(1, min(whole_turns, int(_LONGEST_SAMPLE_US / self._pace_us), _MOST_SAMPLE_CALLS))

    def _capture(self, kernel: Kernel, copies: list[int]) -> int:
        def launch_all() -> None:
            for copy in copies:
                self._buffers.launch(kernel, copy, self._workspace_bytes)

        return self._runtime.capture(self._stream, launch_all)

    def _replay_us(self, graph: int) -> float:
        return self._stopwatch.time_us(lambda: self._runtime.replay(graph, self._stream))
