"""The hot path: one dictionary lookup, one allocation and one launch. It knows nothing of autograd."""

from dataclasses import dataclass
from pathlib import Path
from threading import get_ident
from typing import Any

import torch
from torch import Tensor

from gemmtune.client import Client
from gemmtune.client.refresher import Refresher
from gemmtune.client.shapes import Shape
from gemmtune.client.stream_contexts import Binding
from gemmtune.errors import GemmtuneError, LibraryError
from gemmtune.integrations.torch import clients
from gemmtune.integrations.torch.products import (
    Layout,
    allows_lossy_sums,
    allows_tf32,
    describe,
    output_shape,
)
from gemmtune.model.problem import KERNEL_ALIGNMENT_BYTES

MAX_ROUTES = 1 << 15

_C: Any = torch._C  # the public stream functions take longer than the launch itself
_CPU_CONTEXT = (0, False, False)


@dataclass(frozen=True, slots=True)
class _Route:
    client: Client  # kept open by this reference
    feed: Refresher
    binding: Binding
    shape: Shape
    is_tuned: bool
    is_lossy: bool


# By everything that decides what runs; None where that is always PyTorch.
_routes: dict[tuple[Any, ...], _Route | None] = {}


def use(source: Client | str | Path | None = None, **options: Any) -> None:
    """Take solutions from a Client, or from `Client(source, **options)` on each device that is met."""
    clients.choose(source, options)
    _routes.clear()


def multiply(kind: str, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor | None:
    """The product by a tuned kernel, or None if it is PyTorch's to compute."""
    if a.is_cuda:
        index = a.get_device()
        if index != _C._cuda_getDevice():
            with torch.cuda.device(index):
                return multiply(kind, a, b, bias)
        tf32 = a.dtype is torch.float32 and allows_tf32()
        context = (_C._cuda_getCurrentRawStream(index), _C._cuda_isCurrentStreamCapturing(), tf32)
    else:
        context = _CPU_CONTEXT
    try:
        a_pointer, b_pointer = a.data_ptr(), b.data_ptr()
        bias_pointer = 0 if bias is None else bias.data_ptr()
        pointer_bits = (a_pointer | b_pointer | bias_pointer) % KERNEL_ALIGNMENT_BYTES
        key = (
            (kind, get_ident(), context, pointer_bits),
            (a.shape, a.stride(), a.dtype, a.device),
            (b.shape, b.stride(), b.dtype, b.device),
            None if bias is None else (bias.shape, bias.stride(), bias.dtype, bias.device),
        )
    except RuntimeError:  # sparse and nested tensors have no address or no strides
        return None
    try:
        route = _routes[key]
    except KeyError:
        route = _find_route(key)
    if route is not None and route.binding.version is not route.feed.version:
        route = _find_route(key)
    if route is None or a.is_neg() or b.is_neg():
        return None

    binding = route.binding
    lane = binding.lane
    if route.is_lossy and not allows_lossy_sums(a.dtype):
        lane.counts["lossy_reduction"] += 1
        return None
    out = None
    if route.is_tuned and binding.plan and binding.kernel:
        out = a.new_empty(*route.shape)  # twice as fast as with a tuple
        d = out.data_ptr()
        try:
            if bias_pointer:
                binding.plan.set_vectors(bias_pointer, 0, 0)
            binding.kernel.launch(
                b_pointer, a_pointer, d, d, lane.workspace, lane.workspace_bytes, context[0]
            )
        except LibraryError as error:
            route.client.dispatcher.reject(binding, "launch_failed", error)
            _routes.pop(key, None)
            out = None
    lane.counts[binding.outcome] += 1
    return out


def _find_route(key: tuple[Any, ...]) -> _Route | None:
    (kind, _, (stream, capturing, _), pointer_bits), *tensors = key
    a, b, bias = (x and Layout(tuple(x[0]), *x[1:]) for x in tensors)
    problem = describe(kind, a, b, bias, pointer_bits)
    client = problem and clients.client_for(a.device)
    route = None
    if problem and client:
        dispatcher = client.dispatcher
        try:
            with dispatcher.lanes.on_device():
                binding = dispatcher.bind(problem, stream)
        except GemmtuneError as error:  # no memory for a workspace, or none ready for this capture
            dispatcher.notices.warn_once("lane", f"PyTorch runs the GEMMs of a stream, because {error}")
            if capturing:
                return None
        else:
            # Where the default won, PyTorch's own choice is at least as good: it also has cuBLAS and rocBLAS.
            tuned = binding.result if binding.result and not binding.result.is_default else None
            is_lossy = tuned is not None and tuned.solution.lossy_reduction
            shape = output_shape(kind, a.shape, b.shape)
            route = _Route(client, dispatcher.feed, binding, shape, tuned is not None, is_lossy)
    elif capturing:
        return None  # the client may open later
    if len(_routes) >= MAX_ROUTES:
        _routes.clear()
    _routes[key] = route
    return route
