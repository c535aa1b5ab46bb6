"""Running a call on PyTorch's tensors without checking it again, as the checks take longer than the launch.

What they found depends only on the call's options and on its tensors' layouts, which make up the key here.
The one exception is whether the output overlaps an input, so that is looked at in every call.
"""

import sys
from collections.abc import Callable, Hashable
from threading import get_ident
from typing import Any, NamedTuple

from gemmtune.client.arguments import NAMES_IN_PROBLEM, Gemm
from gemmtune.client.dispatch import Dispatcher
from gemmtune.client.operands import is_plain_torch, quick_allocator
from gemmtune.client.prepared import PreparedGemm
from gemmtune.client.stream_contexts import MAX_PREPARED
from gemmtune.model.problem import KERNEL_ALIGNMENT_BYTES
from gemmtune.tuner.devices import Device


class _Checked(NamedTuple):
    prepared: PreparedGemm
    scalars: tuple[float, float]
    has_vectors: bool
    new_output: Callable[[], Any]
    output_bytes: int
    input_bytes: dict[str, int]


class RepeatedCalls:
    """A call is its arrays by their arguments' names, its options, and its stream if it names one."""

    def __init__(self, dispatcher: Dispatcher, device: Device) -> None:
        self._dispatcher = dispatcher
        self._gpu = None if device.kind == "cpu" else device.index
        self._checked: dict[Hashable, _Checked] = {}

    def launch(self, arrays: dict[str, Any], options: Hashable, stream: int | None) -> Any:
        """The output, or None if the call has to be checked."""
        if not self._checked:
            return None
        try:
            key, addresses, _ = self._identify(arrays, options, stream)
            prepared, scalars, has_vectors, new_output, _, _ = checked = self._checked[key]
        except (KeyError, AttributeError, RuntimeError, TypeError):  # it is new, or not on plain tensors
            return None
        if not prepared.is_current or self._dispatcher.contexts.need_upkeep:
            return None
        if (out := arrays["out"]) is None:
            out = new_output()
        elif _may_overlap(checked, addresses):
            return None
        d, vectors = out.data_ptr(), addresses if has_vectors else None
        return out if prepared.launch(addresses["a"], addresses["b"], d, d, vectors, scalars) else None

    def remember(
        self, arrays: dict[str, Any], options: Hashable, stream: int | None, gemm: Gemm, out: Any
    ) -> None:
        """After a call has passed the checks and was launched."""
        problem, operands = gemm
        if problem.beta or problem.is_empty:
            return
        are_on_device = all(each.on_host == (self._gpu is None) for each in operands.values())
        if not (are_on_device and all(each is None or is_plain_torch(each) for each in arrays.values())):
            return
        key, _, queue = self._identify(arrays, options, stream)
        if queue is None:
            return
        input_bytes = {name: each.span_bytes for name, each in operands.items() if name != "d"}
        if len(self._checked) >= MAX_PREPARED:
            self._checked.clear()
        self._checked[key] = _Checked(
            prepared=self._dispatcher.bind(problem, queue),
            scalars=(problem.alpha, problem.beta),
            has_vectors=bool(input_bytes.keys() - {"a", "b"}),
            new_output=quick_allocator(out.shape, out.dtype, on_gpu=out.is_cuda),
            output_bytes=operands["d"].span_bytes,
            input_bytes=input_bytes,
        )

    def _identify(
        self, arrays: dict[str, Any], options: Hashable, stream: int | None
    ) -> tuple[Hashable, dict[str, int], int | None]:
        """The call's key, its arrays' addresses by the problem's names for them, and its stream.

        That is None while another device is current. The checks then switch to ours for the launch.
        """
        # PyTorch's public functions for this would take as long as the launch.
        torch, is_capturing = sys.modules["torch"]._C, False
        if self._gpu is None:
            stream = stream or 0
        elif torch._cuda_getDevice() != self._gpu:
            stream = None
        elif stream is None:
            stream = torch._cuda_getCurrentRawStream(self._gpu)
            is_capturing = torch._cuda_isCurrentStreamCapturing()
        else:
            is_capturing = self._dispatcher.contexts.runtime.is_capturing(stream)
        # A capture is checked once more, since only binding tells the workspace that a graph points to it.
        key: tuple[Any, ...] = (options, get_ident(), stream, is_capturing)
        addresses = {}
        for name, x in arrays.items():
            if x is not None:
                address = addresses[NAMES_IN_PROBLEM[name]] = x.data_ptr()
                alignment = address % KERNEL_ALIGNMENT_BYTES
                key += (name, type(x), x.shape, x.stride(), x.dtype, x.device, x.is_neg(), alignment)
        return key, addresses, stream


def _may_overlap(checked: _Checked, addresses: dict[str, int]) -> bool:
    start = addresses["d"]
    end = start + checked.output_bytes
    return any(start - size_bytes < addresses[name] < end for name, size_bytes in checked.input_bytes.items())
