"""Times picks with PyTorch's graphs and events. It shares no code with the tuner's timing.

Graph replays in shuffled rounds, on random data: the weight rotated over 1 GiB, the activation warm.
Launches are spaced. Before each, a small kernel writes the activation, as a norm does in a model, and its own
time is taken off. Back to back, a kernel that overlaps its neighbour's launch shows a gain that models lack.
"""

import math
import random
from collections.abc import Callable, Mapping
from functools import cache
from statistics import median
from typing import TypeVar

import torch

from gemmtune.model import Problem, Solution
from gemmtune.tuner.backends.protocols import Library

Name = TypeVar("Name")
# Takes a weight. It returns its output, unless it has written that to `Retimer.out`.
Call = Callable[[torch.Tensor], torch.Tensor | None]

TORCH_TYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e4m3fnuz": torch.float8_e4m3fnuz,
}
_ROTATION_BYTES, _MOST_COPIES, _WORKSPACE_BYTES = 1 << 30, 256, 76 << 20
_CAPTURES = 3  # two graphs of the same launches can differ by a microsecond a launch


class Operands:
    """Of a packed, unbatched problem with no epilogue. Tensors are row-major, so D' = op(B)' op(A)'."""

    def __init__(self, problem: Problem, copies: int) -> None:
        self.problem, a, b = problem, problem.a, problem.b
        self.weights = [_random(a.cols, a.rows, a.dtype) for _ in range(copies)]
        self.activation = _random(b.cols, b.rows, b.dtype)
        self.out = torch.empty(problem.n, problem.m, dtype=TORCH_TYPES[problem.d_type], device="cuda")
        names = () if problem.scale_a == "none" else ("scale_a", "scale_b")
        self.scales = {name: torch.ones((), device="cuda") for name in names}

    def factors(self, weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """op(B)' and op(A)'."""
        left = self.activation if self.problem.trans_b == "N" else self.activation.T
        return left, weight if self.problem.trans_a == "N" else weight.T


class Retimer(Operands):
    def __init__(self, library: Library, problem: Problem) -> None:
        super().__init__(problem, min(_MOST_COPIES, math.ceil(_ROTATION_BYTES / problem.a.data_bytes)))
        self._plan = library.plan(problem)
        self._plan.set_vectors({name: scale.data_ptr() for name, scale in self.scales.items()})
        self._workspace = torch.empty(_WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
        octets = self.activation.view(-1).view(torch.uint8)
        self._activation_words = octets[: len(octets) // 4 * 4].view(torch.int32)

    def pytorch(self, weight: torch.Tensor) -> None:
        if self.scales:
            scales = self.scales.values()
            torch._scaled_mm(*self.factors(weight), *scales, out_dtype=self.out.dtype, out=self.out)
        else:
            torch.mm(*self.factors(weight), out=self.out)

    def call(self, solution: Solution | None, workspace_bytes: int = 32 << 20) -> Call:
        """A stored solution of the Lt library, or its default under a workspace limit."""
        plan = self._plan
        kernel = plan.rebuild(solution, _WORKSPACE_BYTES) if solution else plan.default(workspace_bytes)
        b, d, workspace = self.activation.data_ptr(), self.out.data_ptr(), self._workspace.data_ptr()

        def launch(weight: torch.Tensor) -> None:
            stream = torch.cuda.current_stream().cuda_stream
            kernel.launch(weight.data_ptr(), b, d, d, workspace, _WORKSPACE_BYTES, stream)

        return launch

    def distance_from_pytorch(self, call: Call) -> float:
        """Of what a graph's replay writes, so it also shows whether the call can be captured."""
        weight, outputs = self.weights[0], []
        self.pytorch(weight)
        expected = self.out.to(torch.float32, copy=True)
        graph = _graph(lambda each: outputs.append(call(each)), [weight])
        out = self.out if outputs[-1] is None else outputs[-1]
        out.fill_(math.nan)
        graph.replay()
        return float((out.float() - expected).norm() / expected.norm())

    def times_us(self, calls: Mapping[Name, Call], rounds: int, *, spaced: bool = True) -> dict[Name, float]:
        """The median time of one call."""
        rough_us = max(3.0, self.problem.flops / 6e8, self.problem.traffic_bytes / 2.5e6)
        turns = math.ceil(1500 / (rough_us * len(self.weights)))
        weights = (self.weights * turns)[: max(2, int(5000 / rough_us))]
        works = [*map(self._after_spacer, [*calls.values(), lambda _: None])] if spaced else calls.values()
        graphs = [[_graph(work, weights) for work in works] for _ in range(_CAPTURES)]
        captures_us = [_replay_times_us(each, math.ceil(rounds / _CAPTURES)) for each in graphs]
        times_us = list(map(median, zip(*captures_us, strict=True)))
        spacers_us = times_us.pop() if spaced else 0.0
        return {name: (each - spacers_us) / len(weights) for name, each in zip(calls, times_us, strict=True)}

    def close(self) -> None:
        self._plan.close()

    def _after_spacer(self, call: Call) -> Call:
        def spaced(weight: torch.Tensor) -> None:
            self._activation_words.bitwise_or_(0)
            call(weight)

        return spaced


@cache
def capture_stream() -> torch.cuda.Stream:
    """One for all graphs, since a client keeps a workspace for each stream that it meets."""
    return torch.cuda.Stream()


def _random(rows: int, columns: int, dtype: str) -> torch.Tensor:
    return torch.randn(rows, columns, device="cuda").to(TORCH_TYPES[dtype])


def _graph(call: Call, weights: list[torch.Tensor]) -> torch.cuda.CUDAGraph:
    graph, stream = torch.cuda.CUDAGraph(), capture_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call(weights[0])
        stream.synchronize()
        # Otherwise an allocation on another thread, such as a client's, would break the capture.
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            for weight in weights:
                call(weight)
        finally:
            graph.capture_end()
    return graph


def _replay_times_us(graphs: list[torch.cuda.CUDAGraph], rounds: int) -> list[float]:
    events: list[list[tuple[torch.cuda.Event, torch.cuda.Event]]] = [[] for _ in graphs]
    for _ in range(rounds + 1):
        for index in random.sample(range(len(graphs)), len(graphs)):
            start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            graphs[index].replay()
            stop.record()
            events[index].append((start, stop))
    torch.cuda.synchronize()
    # The first round uploads the graphs.
    return [median(start.elapsed_time(stop) * 1000 for start, stop in each[1:]) for each in events]
