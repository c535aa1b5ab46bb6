"""The hot path of `enable` and the drop-ins: a lookup, an allocation and a launch. It has no autograd."""

from collections.abc import Callable
from functools import lru_cache
from threading import get_ident
from typing import Any

import torch
from torch import Tensor

from gemmtune.client.shapes import Shape, merge_rows
from gemmtune.integrations.torch.gate import gate
from gemmtune.integrations.torch.products import (
    Arithmetic,
    Layout,
    NoProblem,
    Product,
    describe,
    layout_fields,
)
from gemmtune.integrations.torch.routes import LAUNCHING, MAX_ROUTES, Route
from gemmtune.integrations.torch.settings import compute_type

PYTORCH: dict[str, Callable[[Tensor, Tensor, Tensor | None], Tensor]] = {
    "linear": torch.nn.functional.linear,
    "mm": lambda a, b, _: torch.mm(a, b),
    "bmm": lambda a, b, _: torch.bmm(a, b),
}

_C: Any = torch._C  # the public stream functions take longer than the launch itself


def multiply(kind: str, a: Tensor, b: Tensor, bias: Tensor | None, gated: bool = False) -> Tensor | None:
    """The product by a tuned kernel, or None if it is PyTorch's to compute. If `gated`, only if it pays."""
    if gate.operators is not None:
        return None  # PyTorch's operator will come back to us
    on_gpu = a.is_cuda
    if on_gpu:
        index = a.get_device()
        if index != _C._cuda_getDevice():
            with torch.cuda.device(index):
                return multiply(kind, a, b, bias, gated)
        stream, capturing = _C._cuda_getCurrentRawStream(index), _C._cuda_isCurrentStreamCapturing()
    else:
        stream, capturing = 0, False
    try:
        layouts = layout_fields(a), layout_fields(b), layout_fields(bias)
    except RuntimeError:  # sparse and nested tensors have no address or no strides
        return None
    route = route_of(get_ident(), stream, capturing, compute_type(a.dtype), kind, *layouts)
    outcome = route.decide(stream, capturing)
    wanted = outcome in LAUNCHING
    if gated and on_gpu and not capturing and not gate.admit(route, wanted) and wanted:
        outcome, wanted = "eager", False
    if not wanted or route.prepared is None or route.product is None:
        route.count(outcome)
        return None
    if a.is_neg() or b.is_neg():
        return None
    out = a.new_empty(*route.product.shape)  # twice as fast as with a tuple
    d, vectors = out.data_ptr(), None if bias is None else {"bias": bias.data_ptr()}
    if route.prepared.launch(b.data_ptr(), a.data_ptr(), d, d, vectors, None, outcome):
        return out
    return multiply(kind, a, b, bias, gated)  # the launch failed, so decide again for the next choice


# This cache is written in C and is safe between threads, so a hit runs no Python code and takes no lock.
@lru_cache(maxsize=MAX_ROUTES)
def route_of(
    thread: int, stream: int, capturing: bool, compute: str | None, kind: str, *layouts: Any
) -> Route:
    """The arguments are everything that decides what runs, though the first four are only part of the key."""
    a, b, bias = (fields and Layout(*fields) for fields in layouts)
    try:
        return Route(describe_direct(kind, a, b, bias), a.device)
    except NoProblem as error:
        return Route(str(error), a.device)


def describe_direct(kind: str, a: Layout, b: Layout, bias: Layout | None = None) -> Product:
    """For a call that needs nothing but a launch. Raises NoProblem."""
    shape = output_shape(kind, a.shape, b.shape) if a.shape and b.shape else ()
    if kind == "linear":
        rows = merge_rows(a.shape, a.strides) if a.shape else None
        if rows is None or (bias and len(bias.shape) != 1):
            raise NoProblem("linear layers with unusual strides")
        a = a._replace(shape=rows[0], strides=rows[1])
        b = b._replace(shape=b.shape[::-1], strides=b.strides[::-1])
    product = describe(Arithmetic("bmm" if kind == "bmm" else "mm"), a, b, bias)
    if any(product.packs) or product.copies_addend:
        raise NoProblem("operands that PyTorch copies first")
    return product._replace(shape=shape)


def output_shape(kind: str, a_shape: Shape, b_shape: Shape) -> Shape:
    return (*a_shape[:-1], b_shape[0] if kind == "linear" else b_shape[-1])
