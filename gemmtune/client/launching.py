"""Running one checked GEMM, including the rare ones that need temporary device memory."""

import ctypes
from collections.abc import Mapping
from contextlib import ExitStack, closing

from gemmtune.client.arguments import Gemm
from gemmtune.client.dispatch import Dispatcher
from gemmtune.client.operands import BadOperand
from gemmtune.client.prepared import PreparedGemm
from gemmtune.client.stream_contexts import NotPrepared
from gemmtune.model import Problem
from gemmtune.model.operands import operands_of
from gemmtune.tuner.backends.protocols import Runtime, beside_captures
from gemmtune.tuner.devices import Device

# A GEMM with k = 0 runs as one on zeros with this k, for which every type has kernels.
_STAND_IN_K = 16
_ALLOCATION_ALIGNMENT_BYTES = 256


def launch(dispatcher: Dispatcher, device: Device, gemm: Gemm, stream: int) -> None:
    problem, operands = gemm
    dispatcher.check_open()
    if not problem.d.span:
        return
    for operand in operands.values():
        on_this_device = device.kind != "cpu" and operand.device_index in (None, device.index)
        if not (operand.on_host or on_this_device or operand.owner is None):
            raise BadOperand(f"an operand is on another device than this client's, {device}")
    pointers = {name: operand.pointer for name, operand in operands.items()}
    to_copy = [name for name, x in operands.items() if x.on_host and x.size and device.kind != "cpu"]
    with dispatcher.on_device():
        if to_copy or not problem.k:
            _launch_with_temporaries(dispatcher, gemm, pointers, to_copy, stream)
        else:
            _launch(dispatcher.bind(problem, stream), problem, pointers)


def _launch(prepared: PreparedGemm, problem: Problem, pointers: Mapping[str, int]) -> None:
    matrices = (pointers["a"], pointers["b"], pointers.get("c", pointers["d"]), pointers["d"])
    while not prepared.launch(*matrices, pointers, (problem.alpha, problem.beta)):
        continue  # with the next choice; the last is the default, which raises if it fails


def _launch_with_temporaries(
    dispatcher: Dispatcher, gemm: Gemm, pointers: dict[str, int], to_copy: list[str], stream: int
) -> None:
    """Host arrays are copied to the GPU and back, and with k = 0 zeros stand in for A and B."""
    problem, runtime = gemm.problem, dispatcher.contexts.runtime
    if runtime.is_capturing(stream):
        raise NotPrepared("a GEMM on host arrays, or with k = 0, cannot be captured in a graph")
    specs = operands_of(problem)
    with beside_captures(runtime), ExitStack() as cleanup:
        temporaries = _Temporaries(runtime, stream, cleanup)
        for name in to_copy:
            if not (name == "c" and problem.in_place):
                # A table of scales may end before its last padding.
                size_bytes = min(specs[name].size_bytes, gemm.operands[name].span_bytes)
                pointers[name] = temporaries.copy_of(pointers[name], size_bytes)
        if problem.in_place:
            pointers["c"] = pointers["d"]
        if problem.k:
            _launch(dispatcher.bind(problem, stream), problem, pointers)
        else:
            _launch_on_zeros(dispatcher, problem, pointers, temporaries, stream)
        for name in to_copy:
            if specs[name].is_written:
                runtime.copy(gemm.operands[name].pointer, pointers[name], specs[name].size_bytes, stream)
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
        """The copy is aligned like the original, since the problem's `alignment` came from that."""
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
    """With k = 0, beta, the bias and the activation still apply. The libraries do not agree on that."""
    layout = {"trans_a": "T", "trans_b": "N", "lda": None, "ldb": None, "stride_a": 0, "stride_b": 0}
    if problem.has_block_scales:  # their tables are empty too
        problem = problem.replace(scale_a="none", scale_b="none")
        pointers = {name: at for name, at in pointers.items() if name not in ("scale_a", "scale_b")}
    stand_in = problem.replace(k=_STAND_IN_K, **layout)
    one = stand_in.replace(batch=1)
    zeros = temporaries.zeros(max(one.a.span_bytes, one.b.span_bytes))
    if problem.uses_pointer_arrays:
        array = (ctypes.c_void_p * problem.batch)(*[zeros] * problem.batch)
        zeros = temporaries.copy_of(ctypes.addressof(array), ctypes.sizeof(array))
    with closing(dispatcher.bind_default(stand_in, stream)) as prepared:
        _launch(prepared, stand_in, {**pointers, "a": zeros, "b": zeros})
