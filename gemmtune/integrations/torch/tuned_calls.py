"""Running one call of a PyTorch operator with its tuned kernel, if it has one and may use it."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._guards import CompileContext

from gemmtune.integrations.signal_handlers import reraise_from_handler
from gemmtune.integrations.torch import clients
from gemmtune.integrations.torch.calls import (
    ADDEND,
    OFFSETS,
    OUT,
    SCALE_A,
    SCALE_B,
    A,
    Arithmetic,
    B,
    Call,
    Layout,
    NoProblem,
)
from gemmtune.integrations.torch.gate import Gate
from gemmtune.integrations.torch.products import Product, describe
from gemmtune.integrations.torch.routes import ABSENT, LAUNCHING, Addresses, Route, route_of, untunable_route
from gemmtune.integrations.torch.signatures import Reader

_C: Any = torch._C
_HAS_NAMED_TENSORS = hasattr(Tensor, "has_names")  # until 2.12
_UNCOUNTED = (None, None, "")
_log = logging.getLogger("gemmtune.client")

# Each is told every call's route and outcome.
observers: list[Callable[[Route, str], None]] = []
_failures: set[type] = set()


def try_tuned(
    read: Reader,
    overrides: dict[str, str],
    gate: Gate,
    backend: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    began_s: float,
) -> tuple[Tensor | None, Route | None, str]:
    """The output if a tuned kernel ran, and what the call counts as. No route if it is not to be counted."""
    gpu = args[0].get_device() if backend == "CUDA" else -1
    if gpu >= 0 and gpu != _C._cuda_getDevice():
        with torch.cuda.device(gpu):
            return try_tuned(read, overrides, gate, backend, args, kwargs, began_s)
    try:
        if gpu < 0 and backend != "CPU":
            raise NoProblem(f"products of {backend} tensors")
        call = read(*args, **kwargs)
        route, addresses = route_of(call, gpu, _describe)
    except NoProblem as error:
        route = untunable_route(error, args[0].device, gpu)
    if not route.capturing and CompileContext.try_get() is not None:
        return _UNCOUNTED  # the compiler is timing its own choices
    outcome = route.decide()
    if (wanted := outcome in LAUNCHING) and overrides.get(backend) in torch.library._impls:
        wanted, outcome = False, "overridden"
    if not route.capturing and not gate.admit(route, wanted, began_s) and wanted:
        return None, route, "eager"
    while outcome in LAUNCHING and (product := route.product):
        if 0 in addresses:
            return _UNCOUNTED  # PyTorch raises its error
        if product.spans_bytes and _output_overlaps_an_input(addresses, product):
            return None, route, "overlap"
        if _HAS_NAMED_TENSORS and (call[A].has_names() or call[B].has_names()):
            return None, route, "named_tensor"
        if (out := _launch(route, product, call, addresses, outcome)) is not None:
            return out, route, outcome
        outcome = route.decide()  # the launch failed, so there is a next choice
    return None, route, outcome


def note_failure(error: Exception) -> None:
    """For what `try_tuned` raises. PyTorch is to run the call then."""
    reraise_from_handler(error)
    # After running out of memory, PyTorch will do so too, and raise its own error.
    if type(error) not in _failures and not isinstance(error, torch.OutOfMemoryError):
        _failures.add(type(error))
        _log.warning("gemmtune: PyTorch runs the products on which gemmtune fails", exc_info=error)


def _describe(arithmetic: Arithmetic, a: Layout, *others: Any) -> Product:
    if not clients.serves(a.device):
        raise NoProblem("products on the CPU, beside a GPU")
    return describe(arithmetic, a, *others)


def _launch(route: Route, product: Product, call: Call, addresses: Addresses, outcome: str) -> Tensor | None:
    """None if the library refused. Read column-major, a and b trade places, and so do their scales."""
    a, b, length = addresses[A], addresses[B], len(addresses)
    if length > OUT and addresses[OUT] != ABSENT:
        out, d = call[OUT], addresses[OUT]
    else:
        d = (out := route.new_output()).data_ptr()
    # Keep each copy in a variable, or it would be freed before the launch.
    if product.packs[0]:
        a = (_kept_a := call[A].contiguous()).data_ptr()
    if product.packs[1]:
        b = (_kept_b := call[B].contiguous()).data_ptr()
    vectors = None
    if length > ADDEND and addresses[ADDEND] != ABSENT:
        vectors = {"bias": addresses[ADDEND]}
        if product.copies_addend:
            out.copy_(call[ADDEND])
    if length > SCALE_B and addresses[SCALE_B] != ABSENT:
        vectors = {**(vectors or {}), "scale_a": addresses[SCALE_B], "scale_b": addresses[SCALE_A]}
    if length > OFFSETS:
        vectors = {**(vectors or {}), "offsets": addresses[OFFSETS]}
    prepared = route.prepared
    return out if prepared and prepared.launch(b, a, d, d, vectors, product.scalars, outcome) else None


def _output_overlaps_an_input(addresses: Addresses, product: Product) -> bool:
    a, b, addend, start = addresses[A], addresses[B], addresses[ADDEND], addresses[OUT]
    a_bytes, b_bytes, addend_bytes, out_bytes = product.spans_bytes
    end = start + out_bytes
    return (
        start - a_bytes < a < end
        or start - b_bytes < b < end
        or (addend_bytes > 0 and start - addend_bytes < addend < end)
    )
