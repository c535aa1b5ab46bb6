"""The hot path: one dictionary lookup, one allocation and one launch. It knows nothing of autograd."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import get_ident
from typing import Any

import torch
from torch import Tensor

from gemmtune.client import Client
from gemmtune.client.prepared import PreparedGemm
from gemmtune.client.shapes import Shape
from gemmtune.errors import GemmtuneError
from gemmtune.integrations.torch import clients
from gemmtune.integrations.torch.products import (
    Layout,
    allows_lossy_sums,
    allows_tf32,
    describe,
    output_shape,
)
from gemmtune.model import Problem
from gemmtune.model.problem import KERNEL_ALIGNMENT_BYTES

MAX_ROUTES = 1 << 15

_C: Any = torch._C  # the public stream functions take longer than the launch itself


@dataclass(slots=True)
class _Route:
    """Where one thread's calls with the same arguments go."""

    problem: Problem | None  # None where they always go to PyTorch
    shape: Shape = ()  # of the output
    prepared: PreparedGemm | None = None
    client: Client | None = None  # kept open by this reference

    def bind(self, device: torch.device, stream: int, capturing: bool) -> PreparedGemm | None:
        self.prepared = None
        self.client = clients.client_for(device) if self.problem else None
        if self.problem and self.client:
            dispatcher = self.client.dispatcher
            try:
                with dispatcher.on_device():
                    self.prepared = dispatcher.bind(self.problem, stream)
            except GemmtuneError as error:  # no memory for a workspace, or none ready for this capture
                dispatcher.warnings.warn_once(
                    "stream", f"PyTorch runs the GEMMs of a stream, because {error}"
                )
        # Neither a client nor a workspace can be made during a capture, so the next capture tries again.
        if self.prepared is None and not capturing:
            self.problem = None
        return self.prepared


def use(source: Client | str | Path | None = None, **options: Any) -> None:
    """Take solutions from a Client, or from `Client(source, **options)` on each device that is met."""
    clients.choose(source, options)
    _route.cache_clear()


def multiply(kind: str, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor | None:
    """The product by a tuned kernel, or None if it is PyTorch's to compute."""
    if a.is_cuda:
        index = a.get_device()
        if index != _C._cuda_getDevice():
            with torch.cuda.device(index):
                return multiply(kind, a, b, bias)
        stream, capturing = _C._cuda_getCurrentRawStream(index), _C._cuda_isCurrentStreamCapturing()
        tf32 = a.dtype is torch.float32 and allows_tf32()
    else:
        stream, capturing, tf32 = 0, False, False
    try:
        a_pointer, b_pointer = a.data_ptr(), b.data_ptr()
        bias_pointer = 0 if bias is None else bias.data_ptr()
        route = _route(
            get_ident(), stream, capturing, tf32,
            kind, (a_pointer | b_pointer | bias_pointer) % KERNEL_ALIGNMENT_BYTES,
            None if bias is None else (bias.shape, bias.stride(), bias.dtype, bias.device),
            a.shape, a.stride(), a.dtype, a.device,
            b.shape, b.stride(), b.dtype, b.device,
        )  # fmt: skip
    except RuntimeError:  # sparse and nested tensors have no address or no strides
        return None
    prepared = route.prepared
    if prepared is None or not prepared.is_current:
        prepared = None if route.problem is None else route.bind(a.device, stream, capturing)
        if prepared is None:
            return None
    if not prepared.is_tuned:
        # PyTorch's own choice is at least as good as the default: it also has cuBLAS and rocBLAS.
        prepared.count()
        return None
    if a.is_neg() or b.is_neg():
        return None
    if prepared.is_lossy and not allows_lossy_sums(a.dtype):
        prepared.count("lossy_reduction")
        return None
    out = a.new_empty(*route.shape)  # twice as fast as with a tuple
    d = out.data_ptr()
    if prepared.launch(b_pointer, a_pointer, d, d, {"bias": bias_pointer} if bias_pointer else None):
        return out
    return multiply(kind, a, b, bias)  # the launch failed, so decide again for the next choice


# This cache is written in C and is safe between threads, so a hit runs no Python code and takes no lock.
@lru_cache(maxsize=MAX_ROUTES)
def _route(
    thread: int,
    stream: int,
    capturing: bool,
    tf32: bool,
    kind: str,
    pointer_bits: int,
    bias: Any,
    *a_and_b: Any,
) -> _Route:
    """The arguments are everything that decides what runs, though the first four are only part of the key."""
    a, b = _layout(*a_and_b[:4]), _layout(*a_and_b[4:])
    problem = describe(kind, a, b, bias and _layout(*bias), pointer_bits)
    return _Route(problem, output_shape(kind, a.shape, b.shape)) if problem else _Route(None)


def _layout(shape: torch.Size, *rest: Any) -> Layout:
    return Layout(tuple(shape), *rest)
