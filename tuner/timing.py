"""Timing on the device, with the host's launch cost kept out of the reading."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import count, cycle, islice, pairwise
from statistics import median

from gemmtune.model import Solution
from gemmtune.tuner.backends.protocols import Block, Kernel, KernelThatMayWait, Runtime
from gemmtune.tuner.buffers import SPARE, Buffers

# A lead-in is a graph of untimed launches, replayed just before a reading. It keeps the device busy while the
# host queues the timed graph, and brings B into the cache.
_LEAD_IN_US = 50
# How long a reading should take. A short kernel is launched several times to fill it.
_SCREEN_US, _MOST_SCREEN_CALLS = 200, 16
_SAMPLE_US, _LONGEST_SAMPLE_US, _MOST_SAMPLE_CALLS = 800, 2500, 256
_REPLAY_COST_US = 20  # the most that starting a graph on an idle device adds to a reading
_LONG_LAUNCH_US = 1000  # from this length on, that cost does not matter, so there is no lead-in
_LEAST_LOADING_US = 1000  # a first launch that kept the host this long has loaded code, and is repeated
_HOPELESS_RATIO = 1.3  # of the best time; screening stops at once for a slower kernel
_MOST_SPACER_BYTES, _SPACER_READINGS = 1 << 20, 5
_MOST_UNCAPTURED_CALLS = 4
_TICK_US = 0.001


class Stopwatch:
    """A stream and two events, which serve one problem after another."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.stream = runtime.create_stream()
        self._start, self._stop = runtime.create_event(), runtime.create_event()

    def bounds_us(self, work: Callable[[], None]) -> tuple[float, float]:
        """A lower and an upper bound on the device's time. They differ by the host's time to queue it."""
        began_s = time.perf_counter()
        self.runtime.record(self._start, self.stream)
        work()
        self.runtime.record(self._stop, self.stream)
        host_us = (time.perf_counter() - began_s) * 1e6
        elapsed_us = max(_TICK_US, self.runtime.elapsed_us(self._start, self._stop))
        return elapsed_us - host_us, elapsed_us

    def replays_us(self, graphs: Sequence[int]) -> list[float]:
        """The time of each, when they run one straight after another."""
        runtime = self.runtime
        events = [runtime.create_event() for _ in range(len(graphs) + 1)]
        try:
            runtime.record(events[0], self.stream)
            for graph, event in zip(graphs, events[1:], strict=True):
                runtime.replay(graph, self.stream)
                runtime.record(event, self.stream)
            return [max(_TICK_US, runtime.elapsed_us(start, stop)) for start, stop in pairwise(events)]
        finally:
            for event in events:
                runtime.destroy_event(event)


class Timer:
    """Times kernels on one problem. The first one screened sets how many launches make a reading."""

    def __init__(self, stopwatch: Stopwatch, buffers: Buffers) -> None:
        self._stopwatch, self._buffers = stopwatch, buffers
        self._runtime, self._stream = stopwatch.runtime, stopwatch.stream
        # Some kernels use more workspace than they report, so every launch gets all that is allowed.
        self._workspace_bytes = buffers.regions["workspace"].size_bytes
        self._copies = count()
        self._launch_us = 0.0
        self._lead_in: int | None = None
        self._last_once: int | None = None
        self._prepared: set[tuple[Solution, int]] = set()
        self._graphs: dict[tuple[Solution | None, bool], int] = {}  # by whether they are spaced, too

    def screen(self, kernel: Kernel, best_us: float | None, *, spaced: bool = False) -> tuple[float, float]:
        """A rough time in microseconds, and the seconds that it took to load the kernel."""
        # The first launch loads the kernel, which inflates the upper bound. A capture may forbid loading.
        least_us, most_us = self._launch_bounds_us(kernel)
        if _waits(kernel):
            return self._uncaptured_us(kernel), 0.0
        time_us = self._screen_us(
            kernel, least_us, best_us, loaded=most_us - least_us > _LEAST_LOADING_US, spaced=spaced
        )
        return time_us, max(0.0, most_us - least_us - time_us) / 1e6

    def sample_us(self, kernel: Kernel) -> float:
        if _waits(kernel):
            return self._uncaptured_us(kernel)
        return self._replay_us(self._sample_graph(kernel), lead_in=True) / self._sample_calls()

    def spaced_sample_us(self, kernel: Kernel) -> float:
        if _waits(kernel):
            return self._uncaptured_us(kernel)
        graph = self._sample_graph(kernel, spaced=True)
        return max(_TICK_US, self._replay_us(graph, lead_in=True) / self._sample_calls() - self._spacer_us)

    def samples_under_load_us(self, kernels: Sequence[Kernel], warm_up_s: float) -> list[float]:
        """All replays are queued before any is waited for, so that the device never rests."""
        if any(map(_waits, kernels)):  # it rests anyway
            return [self.sample_us(kernel) for kernel in kernels]
        graphs, calls = [self._sample_graph(kernel) for kernel in kernels], self._sample_calls()
        warm_ups = math.ceil(warm_up_s * 1e6 / (calls * self._launch_us))
        for graph in islice(cycle(graphs), warm_ups):
            self._runtime.replay(graph, self._stream)
        return [time_us / calls for time_us in self._stopwatch.replays_us(graphs)]

    def close(self) -> None:
        for graph in (*self._graphs.values(), self._lead_in, self._last_once):
            if graph is not None:
                self._runtime.destroy_graph(graph)

    def _screen_us(
        self, kernel: Kernel, first_us: float, best_us: float | None, *, loaded: bool, spaced: bool
    ) -> float:
        """Up to two more readings while the kernel could win. Only the last pays for a graph."""
        hopeless_us = _HOPELESS_RATIO * (best_us or math.inf) + _REPLAY_COST_US
        if first_us > hopeless_us or (best_us and first_us > max(_LONG_LAUNCH_US, best_us / 2)):
            return first_us
        if not self._launch_us:
            self._calibrate(kernel)
            if self._lead_in is None:
                return self._launch_us
        elif loaded or self._lead_in is None:
            least_us, most_us = self._launch_bounds_us(kernel)
            if least_us > hopeless_us or self._lead_in is None:
                return most_us
        calls = min(_MOST_SCREEN_CALLS, math.ceil(_SCREEN_US / self._launch_us))
        spacer_us = self._spacer_us if spaced else 0.0
        return max(_TICK_US, self._once_us(kernel, calls, lead_in=True, spaced=spaced) - spacer_us)

    def _uncaptured_us(self, kernel: Kernel) -> float:
        """With the host's part in it, which an application cannot avoid either."""
        calls = min(self._sample_calls() if self._launch_us else 1, _MOST_UNCAPTURED_CALLS)

        def work() -> None:
            for place in range(calls):
                self._launch(kernel, place, place)

        if (key := (kernel.solution, calls)) not in self._prepared:
            self._prepared.add(key)
            work()  # a first launch on other addresses does more on the host
        return self._stopwatch.bounds_us(work)[1] / calls

    def _launch_bounds_us(self, kernel: Kernel) -> tuple[float, float]:
        return self._stopwatch.bounds_us(lambda: self._launch(kernel, next(self._copies)))

    def _calibrate(self, kernel: Kernel) -> None:
        self._launch_us = rough_us = self._once_us(kernel, 1, lead_in=False)
        if rough_us < _LONG_LAUNCH_US:
            calls = min(
                _MOST_SCREEN_CALLS, math.ceil(_LEAD_IN_US / max(rough_us / 4, rough_us - _REPLAY_COST_US))
            )
            self._lead_in = self._capture(kernel, [SPARE] * calls)
            self._launch_us = self._once_us(kernel, calls, lead_in=True)

    @cached_property
    def _spacer(self) -> Callable[[], None]:
        """It stands for the norm or activation that writes a layer's input, and copies B onto itself."""
        b = self._buffers.regions["b"]
        size_bytes = min(b.size_bytes, _MOST_SPACER_BYTES)
        block = Block(size_bytes, 1, size_bytes, size_bytes, size_bytes, 1)
        return partial(
            self._runtime.copier([block], starts_early=False), [(b.pointer, b.pointer)], self._stream
        )

    @cached_property
    def _spacer_us(self) -> float:
        calls = self._sample_calls()
        graph = self._graphs[None, True] = self._capture(None, range(calls), spaced=True)
        return median(self._replay_us(graph, lead_in=True) for _ in range(_SPACER_READINGS)) / calls

    def _sample_graph(self, kernel: Kernel, *, spaced: bool = False) -> int:
        if not self._launch_us:
            self.screen(kernel, None)
        if (key := (kernel.solution, spaced)) not in self._graphs:
            if self._launch_us < _LONG_LAUNCH_US:  # load it first: this may be a new child after a crash
                self._launch(kernel, SPARE)
            calls = range(self._sample_calls())
            self._graphs[key] = self._capture(kernel, calls, spaced=spaced)
        return self._graphs[key]

    def _sample_calls(self) -> int:
        """Go through whole sets of copies of A, so that each replay finds its first ones out of the cache."""
        copies = self._buffers.cold_copies
        whole_rotations = copies * math.ceil(_SAMPLE_US / (copies * self._launch_us))
        return max(1, min(whole_rotations, int(_LONGEST_SAMPLE_US / self._launch_us), _MOST_SAMPLE_CALLS))

    def _once_us(self, kernel: Kernel, calls: int, *, lead_in: bool, spaced: bool = False) -> float:
        # Each graph is destroyed one reading late. HIP holds it for a moment after its replay, and if HIP's
        # own thread is the last to let go, destroying it there can deadlock.
        graph = self._capture(kernel, islice(self._copies, calls), spaced=spaced)
        previous, self._last_once = self._last_once, graph
        try:
            return self._replay_us(graph, lead_in=lead_in) / calls
        finally:
            if previous is not None:
                self._runtime.destroy_graph(previous)

    def _launch(self, kernel: Kernel, copy: int, place: int = 0) -> None:
        """A launch's place in its reading picks the routing, so that all kernels get the same ones."""
        routing = -1 - place if copy == SPARE else place
        self._buffers.launch(kernel, copy, self._workspace_bytes, routing=routing)

    def _capture(self, kernel: Kernel | None, copies: Iterable[int], *, spaced: bool = False) -> int:
        chosen, spacer = list(copies), self._spacer if spaced else None

        def work() -> None:
            for place, copy in enumerate(chosen):
                if spacer:
                    spacer()
                if kernel:
                    self._launch(kernel, copy, place)

        return self._runtime.capture(self._stream, work)

    def _replay_us(self, graph: int, *, lead_in: bool) -> float:
        if lead_in and self._lead_in is not None:
            self._runtime.replay(self._lead_in, self._stream)
        return self._stopwatch.bounds_us(lambda: self._runtime.replay(graph, self._stream))[1]


def _waits(kernel: Kernel) -> bool:
    return isinstance(kernel, KernelThatMayWait) and kernel.waits_for_device
