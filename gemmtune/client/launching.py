"""Running one checked GEMM, including the rare ones that need temporary device memory."""

import ctypes
from collections.abc import Mapping
from contextlib import ExitStack

from gemmtune.client.arguments import Gemm, needs
from gemmtune.client.dispatch import Dispatcher
from gemmtune.client.operands import BadOperand
from gemmtune.client.stream_contexts import Binding, NotPrepared
from gemmtune.errors import LibraryError
from gemmtune.model import Problem
from gemmtune.tuner.backends.protocols import Runtime
from gemmtune.tuner.devices import Device

# An inner size that every type has kernels for.
_STAND_IN_K = 16
_ALLOCATION_ALIGNMENT_BYTES = 256


def launch(dispatcher: Dispatcher, device: Device, gemm: Gemm, stream: int) -> None:
    problem, operands = gemm
    dispatcher.check_open()
    if not problem.d.span:
        return
    for operand in operands.values():
        here = device.kind != "cpu" and operand.device_index in (None, device.index)
        if not (operand.on_host or here or operand.owner is None):
            raise BadOperand(f"an operand is on another device than this client's, {device}")
    pointers = {name: operand.pointer for name, operand in operands.items()}
    visiting = [name for name, x in operands.items() if x.on_host and x.size and device.kind != "cpu"]
    with dispatcher.lanes.on_device():
        if visiting or not problem.k:
            _launch_with_temporaries(dispatcher, gemm, pointers, visiting, stream)
        else:
            _launch(dispatcher, problem, pointers, stream)


def _launch(dispatcher: Dispatcher, problem: Problem, pointers: Mapping[str, int], stream: int) -> None:
    binding = dispatcher.bind(problem, stream)
    try:
        _queue(dispatcher, binding, problem, pointers, stream)
    except LibraryError as error:
        if binding.result is None:
            raise
        dispatcher.reject(binding, "launch_failed", error)
        _queue(dispatcher, binding, problem, pointers, stream)
    binding.lane.counts[binding.outcome] += 1


def _queue(
    dispatcher: Dispatcher, binding: Binding, problem: Problem, pointers: Mapping[str, int], stream: int
) -> None:
    plan, kernel = dispatcher.prepared(binding)
    plan.set_scalars(problem.alpha, problem.beta)
    plan.set_vectors(pointers.get("bias", 0), pointers.get("scale_a", 0), pointers.get("scale_b", 0))
    d, lane = pointers["d"], binding.lane
    kernel.launch(
        pointers["a"], pointers["b"], pointers.get("c", d), d, lane.workspace, lane.workspace_bytes, stream
    )


def _launch_with_temporaries(
    dispatcher: Dispatcher, gemm: Gemm, pointers: dict[str, int], visiting: list[str], stream: int
) -> None:
    """Host arrays are copied to the GPU and back, and with k = 0 zeros stand in for A and B."""
    problem, runtime = gemm.problem, dispatcher.lanes.runtime
    if runtime.is_capturing(stream):
        raise NotPrepared("a GEMM on host arrays, or with k = 0, cannot be captured in a graph")
    sizes_bytes = {name: size_bytes for name, (_, size_bytes) in needs(problem).items()}
    with ExitStack() as cleanup:
        temporaries = _Temporaries(runtime, stream, cleanup)
        for name in visiting:
            if not (name == "c" and problem.in_place):
                pointers[name] = temporaries.copy_of(pointers[name], sizes_bytes[name])
        if problem.in_place:
            pointers["c"] = pointers["d"]
        if problem.k:
            _launch(dispatcher, problem, pointers, stream)
        else:
            _launch_on_zeros(dispatcher, problem, pointers, temporaries, stream)
        if "d" in visiting:
            runtime.copy(gemm.operands["d"].pointer, pointers["d"], sizes_bytes["d"], stream)
        runtime.synchronize(stream)


class _Temporaries:
    def __init__(self, runtime: Runtime, stream: int, cleanup: ExitStack) -> None:
        self._runtime = runtime
        self._stream = stream
        self._cleanup = cleanup

    def zeros(self, size_bytes: int) -> int:
        pointer = self._allocate(size_bytes)
        self._runtime.fill(pointer, 0, size_bytes, self._stream)
        return pointer

    def copy_of(self, host_pointer: int, size_bytes: int) -> int:
        """Aligned like the original, which the problem describes."""
        offset = host_pointer % _ALLOCATION_ALIGNMENT_BYTES
        pointer = self._allocate(offset + size_bytes) + offset
        self._runtime.copy(pointer, host_pointer, size_bytes, self._stream)
        self._runtime.synchronize(self._stream)
        return pointer

    def _allocate(self, size_bytes: int) -> int:
        pointer = self._runtime.allocate(max(size_bytes, 1))
        self._cleanup.callback(self._runtime.free, pointer)
        return pointer


def _launch_on_zeros(
    dispatcher: Dispatcher, problem: Problem, pointers: dict[str, int], temporaries: _Temporaries, stream: int
) -> None:
    """The libraries disagree on k = 0, but beta, the bias and the activation still apply."""
    layout = {"trans_a": "T", "trans_b": "N", "lda": None, "ldb": None, "stride_a": 0, "stride_b": 0}
    stand_in = problem.replace(k=_STAND_IN_K, **layout)
    one = stand_in.replace(batch=1)
    zeros = temporaries.zeros(max(one.a.span_bytes, one.b.span_bytes))
    if problem.uses_pointer_arrays:
        array = (ctypes.c_void_p * problem.batch)(*[zeros] * problem.batch)
        zeros = temporaries.copy_of(ctypes.addressof(array), ctypes.sizeof(array))
    binding = Binding(dispatcher.lane(stream), stand_in, version=None, stored=None)
    try:
        _queue(dispatcher, binding, stand_in, {**pointers, "a": zeros, "b": zeros}, stream)
    finally:
        binding.close()
