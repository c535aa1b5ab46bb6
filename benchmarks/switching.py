"""Timing a step with and without gemmtune within one process, since processes differ by several percent.

Like the program, it does not import gemmtune. It finds what `gemmtune run` or `enable` has put in place.
"""

import gc
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypedDict

import torch

# "control" is a second untuned sample, and so shows the noise.
WAYS = ("plain", "control", "tuned")
# By then the gates have spent their free calls, which a long program pays for only once.
_WARM_UP_S = 2.0
_PACKAGE = "gemmtune.integrations.torch"


class Race(TypedDict):
    times_s: dict[str, list[float]]  # by way, one for each round
    calls_seen: list[int]  # by gemmtune in each round. During a pause it sees none.
    background_share: float  # the CPU time of gemmtune's threads, over the length of the race
    stats: dict[str, Any]


def race(time_step_s: Callable[[], float], length_s: float) -> Race:
    """Rounds of one step each way, in shuffled order."""
    switch, stats = _Switch(), sys.modules[_PACKAGE].stats
    gc.collect()
    gc.freeze()  # a full collection takes as long as several steps, and would fall to one way by chance
    warm_s = time.perf_counter() + _WARM_UP_S
    while time.perf_counter() < warm_s:
        time_step_s()
    times_s: dict[str, list[float]] = {way: [] for way in WAYS}
    calls_seen = []
    began_s, background_s, calls = time.perf_counter(), _background_cpu_s(), stats().calls
    while time.perf_counter() < began_s + length_s:
        for way in random.sample(WAYS, len(WAYS)):
            # Switching leaves the processor's caches cold, so the tuned step follows a switch too.
            with switch.off():
                if way != "tuned":
                    times_s[way].append(time_step_s())
            if way == "tuned":
                times_s[way].append(time_step_s())
        calls_before, calls = calls, stats().calls
        calls_seen.append(calls - calls_before)
    share = (_background_cpu_s() - background_s) / (time.perf_counter() - began_s)
    counts = stats().model_dump(include={"tuned", "kept_default", "misses", "rejections", "pauses"})
    return Race(times_s=times_s, calls_seen=calls_seen, background_share=max(0.0, share), stats=counts)


class _Switch:
    """While it is off, the gates keep their state and their clocks stop, so no trial is lost or added."""

    def __init__(self) -> None:
        self._gates = sys.modules[f"{_PACKAGE}.gate"].gates
        tuned_class = getattr(sys.modules.get(f"{_PACKAGE}.layers"), "TunedLinear", None)
        self._layers = [each for each in gc.get_objects() if type(each) is tuned_class]
        self._kernels = getattr(sys.modules.get("torch._inductor.select_algorithm"), "extern_kernels", None)

    @contextmanager
    def off(self) -> Iterator[None]:
        """Closed gates are not enough: the layers and wrappers that ask them take time too."""
        with self._gates.suspended(), ExitStack() as undo:

            def replace(owner: object, name: str, original: object) -> None:
                undo.callback(object.__setattr__, owner, name, getattr(owner, name))
                object.__setattr__(owner, name, original)

            for layer in self._layers:
                replace(layer, "__class__", torch.nn.Linear)
            for name, function in vars(self._kernels).items() if self._kernels else ():
                if getattr(function, "__wrapped__", function) is getattr(torch, name, None):
                    replace(self._kernels, name, getattr(torch, name))
            yield


def _background_cpu_s() -> float:
    """All that no living thread of the program has used. That includes gemmtune's threads that have ended."""
    ours = {thread.native_id for thread in threading.enumerate() if thread.name.startswith("gemmtune")}
    theirs_s = 0.0
    for thread in set(map(int, os.listdir("/proc/self/task"))) - ours:
        with suppress(OSError):  # it has just ended
            theirs_s += time.clock_gettime(~thread << 3 | 6)  # so Linux numbers a thread's CPU clock
    return time.process_time() - theirs_s
