"""Holding a kernel to the same bits at every launch. One right launch cannot show a race."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gemmtune.errors import OutOfMemory
from gemmtune.tuner.backends.protocols import Kernel, KernelWithState, Runtime
from gemmtune.tuner.buffers import POISON, Buffers
from gemmtune.tuner.rounding import round_up
from gemmtune.tuner.runner import Rejected

_ROUNDS, _MOST_OUTPUTS = 3, 32  # so each stream makes up to 96 launches
_READ_BYTES = 2 << 20  # from each stream in a round. Of a larger output, this much of its start is compared.
_ALIGNMENT_BYTES = 256


def require_same_bits(runtime: Runtime, buffers: Buffers, kernel: Kernel) -> None:
    """Raises Rejected. The buffers must hold random inputs."""
    with ExitStack() as stack:
        try:
            one, other = (_Launches(runtime, buffers, kernel, stack, first_copy) for first_copy in (0, 1))
        except OutOfMemory as error:
            raise Rejected("workspace", "there is no memory to check it on two streams") from error
        expected = [one.launch_alone(), other.launch_alone()]
        for _ in range(_ROUNDS):
            one.start_many()
            other.start_many()
            for launches in (one, other):
                if not all(np.array_equal(bits, expected[copy]) for copy, bits in launches.outputs()):
                    raise Rejected("wrong_result", "its bits vary over many launches on two streams")
        if isinstance(kernel, KernelWithState):
            one.abort(kernel)
            if not np.array_equal(one.launch_alone(), expected[0]):
                raise Rejected("wrong_result", "its bits change after an aborted launch")


class _Launches:
    """A stream with its own workspace and outputs.

    Launches take turns with two copies of A, or partial sums left by the last launch would pass for right.
    """

    def __init__(
        self, runtime: Runtime, buffers: Buffers, kernel: Kernel, stack: ExitStack, first_copy: int
    ) -> None:
        self._runtime, self._buffers, self._kernel, self._first_copy = runtime, buffers, kernel, first_copy
        self._output_bytes = round_up(buffers.regions["d"].size_bytes, _ALIGNMENT_BYTES)
        self._count = max(1, min(_MOST_OUTPUTS, _READ_BYTES // self._output_bytes))
        self._workspace_bytes = kernel.solution.workspace_bytes
        self._memory = runtime.allocate(self._count * self._output_bytes + self._workspace_bytes)
        stack.callback(runtime.free, self._memory)
        self._stream = runtime.create_stream()
        stack.callback(runtime.destroy_stream, self._stream)
        self._graph = runtime.capture(self._stream, partial(self._launch, self._count))
        stack.callback(runtime.destroy_graph, self._graph)

    def abort(self, kernel: KernelWithState) -> None:
        kernel.abort_launch(*self._arguments(0, 1 - self._first_copy))

    def launch_alone(self) -> NDArray[Any]:
        self._poison()
        self._launch(1)
        return self.outputs()[0][1]

    def start_many(self) -> None:
        self._poison()
        self._runtime.replay(self._graph, self._stream)

    def outputs(self) -> list[tuple[int, NDArray[Any]]]:
        """Each with the copy of A that it came from."""
        read = np.empty((self._count, min(self._output_bytes, _READ_BYTES)), np.uint8)
        self._runtime.copy(read.ctypes.data, self._memory, read.nbytes, self._stream)
        self._runtime.synchronize(self._stream)
        return [(self._copy(place), bits) for place, bits in enumerate(read)]

    def _poison(self) -> None:
        self._runtime.fill(self._memory, POISON, self._count * self._output_bytes, self._stream)

    def _launch(self, count: int) -> None:
        for place in range(count):
            self._kernel.launch(*self._arguments(place, self._copy(place)))

    def _copy(self, place: int) -> int:
        return (self._first_copy + place) % 2

    def _arguments(self, place: int, copy: int) -> tuple[int, int, int, int, int, int, int]:
        a, b, c, _ = self._buffers.matrices(copy)
        d, workspace = (self._memory + each * self._output_bytes for each in (place, self._count))
        return a, b, c, d, workspace, self._workspace_bytes, self._stream
