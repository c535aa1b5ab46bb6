"""Times picks with PyTorch's graphs and events. It shares no code with the tuner's timing.

Graph replays in shuffled rounds, on random data: the weight rotated over 256 MiB, the activation warm.
"""

import math
import random
from collections.abc import Callable, Mapping
from statistics import median
from typing import TypeVar

import torch

from gemmtune.model import Problem, Solution
from gemmtune.tuner.backends.protocols import Library

Name = TypeVar("Name")
Call = Callable[[torch.Tensor], object]

_TYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e4m3fnuz": torch.float8_e4m3fnuz,
}
_ROTATION_BYTES, _MOST_COPIES, _WORKSPACE_BYTES = 256 << 20, 256, 76 << 20


class Retimer:
    """One packed, unbatched problem with no epilogue. Tensors are row-major, so D' = op(B)' op(A)'."""

    def __init__(self, library: Library, problem: Problem) -> None:
        self._problem, self._plan = problem, library.plan(problem)
        a, b = problem.a, problem.b
        copies = min(_MOST_COPIES, math.ceil(_ROTATION_BYTES / a.data_bytes))
        self.weights = [_random(a.cols, a.rows, a.dtype) for _ in range(copies)]
        self.activation = _random(b.cols, b.rows, b.dtype)
        self.out = torch.empty(problem.n, problem.m, dtype=_TYPES[problem.d_type], device="cuda")
        self._one = torch.ones((), device="cuda")
        self._workspace = torch.empty(_WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
        self._plan.set_vectors({"scale_a": self._one.data_ptr(), "scale_b": self._one.data_ptr()})

    def operands(self, weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """op(B)' and op(A)'."""
        left = self.activation if self._problem.trans_b == "N" else self.activation.T
        return left, weight if self._problem.trans_a == "N" else weight.T

    def pytorch(self, weight: torch.Tensor) -> None:
        if self._problem.scale_a == "none":
            torch.mm(*self.operands(weight), out=self.out)
        else:
            torch._scaled_mm(
                *self.operands(weight), self._one, self._one, out_dtype=self.out.dtype, out=self.out
            )

    def call(self, solution: Solution | None, workspace_bytes: int = 32 << 20) -> Call:
        """A stored solution, or the library's default under a workspace limit."""
        plan = self._plan
        kernel = plan.rebuild(solution, _WORKSPACE_BYTES) if solution else plan.default(workspace_bytes)
        b, d, workspace = self.activation.data_ptr(), self.out.data_ptr(), self._workspace.data_ptr()

        def launch(weight: torch.Tensor) -> None:
            stream = torch.cuda.current_stream().cuda_stream
            kernel.launch(weight.data_ptr(), b, d, d, workspace, _WORKSPACE_BYTES, stream)

        return launch

    def distance_from_pytorch(self, call: Call) -> float:
        self.pytorch(self.weights[0])
        expected = self.out.to(torch.float32, copy=True)
        self.out.fill_(math.nan)
        call(self.weights[0])
        return float((self.out.float() - expected).norm() / expected.norm())

    def times_us(self, calls: Mapping[Name, Call], rounds: int = 15) -> dict[Name, float]:
        """The median time of one call."""
        rough_us = max(3.0, self._problem.flops / 6e8, self._problem.traffic_bytes / 2.5e6)
        turns = math.ceil(1500 / (rough_us * len(self.weights)))
        weights = (self.weights * turns)[: max(2, int(5000 / rough_us))]
        graphs = {name: _graph(call, weights) for name, call in calls.items()}
        events = []
        for _ in range(rounds + 1):
            for name in random.sample(list(graphs), len(graphs)):
                start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
                start.record()
                graphs[name].replay()
                stop.record()
                events.append((name, start, stop))
        torch.cuda.synchronize()
        samples: dict[Name, list[float]] = {name: [] for name in calls}
        for name, start, stop in events[len(graphs) :]:  # the first round uploads the graphs
            samples[name].append(start.elapsed_time(stop) * 1000 / len(weights))
        return {name: median(times) for name, times in samples.items()}

    def close(self) -> None:
        self._plan.close()


def _random(rows: int, columns: int, dtype: str) -> torch.Tensor:
    return torch.randn(rows, columns, device="cuda").to(_TYPES[dtype])


def _graph(call: Call, weights: list[torch.Tensor]) -> torch.cuda.CUDAGraph:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call(weights[0])
        stream.synchronize()
        graph.capture_begin()
        for weight in weights:
            call(weight)
        graph.capture_end()
    return graph
