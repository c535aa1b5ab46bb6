"""The hot path of `enable` and the drop-ins: a lookup, an allocation and a launch. It has no autograd."""

from collections.abc import Callable
from time import monotonic
from typing import Any

import torch
from torch import Tensor

from gemmtune.client.shapes import Shape, merge_rows
from gemmtune.integrations.torch.calls import ADDEND, A, Arithmetic, B, Layout, NoProblem
from gemmtune.integrations.torch.gate import gates, layers_gate
from gemmtune.integrations.torch.products import Product, describe
from gemmtune.integrations.torch.routes import LAUNCHING, route_of

PYTORCH: dict[str, Callable[[Tensor, Tensor, Tensor | None], Tensor]] = {
    "linear": torch.nn.functional.linear,
    "mm": lambda a, b, _: torch.mm(a, b),
    "bmm": lambda a, b, _: torch.bmm(a, b),
}

_C: Any = torch._C


def multiply(kind: str, a: Tensor, b: Tensor, bias: Tensor | None, gated: bool = False) -> Tensor | None:
    """The product by a tuned kernel, or None if it is PyTorch's to compute. If `gated`, only if it pays."""
    began_s, gpu = monotonic(), a.get_device()
    if gates.is_installed or not (a.is_cuda or a.is_cpu):
        return None  # once installed, we get the call back from PyTorch's operator
    if gpu >= 0 and gpu != _C._cuda_getDevice():
        with torch.cuda.device(gpu):
            return multiply(kind, a, b, bias, gated)
    call = (kind, a, b) if bias is None else (kind, a, b, bias)
    try:
        route, addresses = route_of(call, gpu, describe_direct)
    except RuntimeError:  # sparse and nested tensors have no address or no strides
        return None
    outcome = route.decide()
    wanted = outcome in LAUNCHING
    if (
        gated
        and gpu >= 0
        and not route.capturing
        and not layers_gate.admit(route, wanted, began_s)
        and wanted
    ):
        outcome, wanted = "eager", False
    if not wanted or route.prepared is None:
        route.count(outcome)
        return None
    if a.is_neg() or b.is_neg() or 0 in addresses:
        return None
    out = route.new_output()
    d, vectors = out.data_ptr(), None if bias is None else {"bias": addresses[ADDEND]}
    if route.prepared.launch(addresses[B], addresses[A], d, d, vectors, None, outcome):
        return out
    return multiply(kind, a, b, bias, gated)  # the launch failed, so decide again for the next choice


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
