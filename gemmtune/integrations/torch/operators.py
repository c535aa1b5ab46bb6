"""Seeing PyTorch's products at its ATen operators, and running the tuned ones.

Our kernels are registered for the dispatch key BackendSelect. Every call has that key, just above the
device's own kernel and below autograd, autocast and tensor subclasses. So we get plain tensors, as BLAS
would, and replace nothing that another library may want to replace.
"""

import logging
import time
import warnings
from collections.abc import Callable
from functools import lru_cache
from threading import get_ident
from typing import Any

import torch
from torch import Tensor
from torch._guards import CompileContext

from gemmtune.integrations.torch import clients
from gemmtune.integrations.torch.frames import hidden_from_compiler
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
from gemmtune.integrations.torch.signatures import READERS, TUNABLE, Call, Reader, overloads_of

# Takes each call's route and outcome, and whether it was captured in a graph.
Observer = Callable[[Route, str, bool], None]

_C: Any = torch._C
_KEY = "BackendSelect"
_CPU = torch.device("cpu")
_log = logging.getLogger("gemmtune.client")


class Operators:
    """Our kernels stay registered for good, since freeing one that a thread is still in would crash.

    They are switched off by registering a fallthrough over them, which PyTorch skips at no cost.
    """

    def __init__(self) -> None:
        self.observe: Observer | None = None
        self._names: list[str] = []
        self._kernels = _C._dispatch_library("IMPL", "aten", _KEY)
        self._fallthroughs: Any = None
        self._threads_in_product: set[int] = set()
        self._has_failed = False
        for name, read in READERS.items():
            for operator in overloads_of(name):
                self._names.append(operator.name().removeprefix("aten::"))
                self._kernels.impl(self._names[-1], _KEY, self._kernel(operator, read, name in TUNABLE), True)
        with warnings.catch_warnings():  # PyTorch warns of the first override in a process
            warnings.simplefilter("ignore")
            self.switch(False)

    def switch(self, on: bool) -> None:
        if on and self._fallthroughs is not None:
            self._fallthroughs.reset()
            self._fallthroughs = None
        elif not on and self._fallthroughs is None:
            self._fallthroughs = _C._dispatch_library("IMPL", "aten", _KEY)
            for name in self._names:
                self._fallthroughs.impl(name, _KEY, torch.library.fallthrough_kernel, False)

    def _kernel(self, operator: Any, read: Reader, is_tunable: bool) -> Callable[..., Any]:
        redispatch, in_product = operator.redispatch, self._threads_in_product

        def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
            below, backend = _keys_below(keys.raw_repr())
            thread, done = get_ident(), None
            # PyTorch builds some products from others, and those are not the application's.
            if backend != "Meta" and thread not in in_product:
                try:
                    with _C.DisableTorchFunction():
                        done = self._try_tuned(read, backend, args, kwargs)
                except Exception as error:
                    self._note_failure(error)
            if done is None:
                return redispatch(below, *args, **kwargs)
            out, route, outcome, capturing = done
            if out is None:
                if is_tunable:
                    in_product.add(thread)
                try:
                    out = redispatch(below, *args, **kwargs)
                finally:
                    in_product.discard(thread)
                route.count(outcome)  # only now, so that a call that PyTorch refuses is not counted
            if self.observe:
                self.observe(route, outcome, capturing)
            return out

        return hidden_from_compiler(kernel)

    def _try_tuned(
        self, read: Reader, backend: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Tensor | None, Route, str, bool] | None:
        """The output if a tuned kernel ran, and what the call counts as. None if it is not to be counted."""
        device = args[0].device
        stream, capturing = 0, False
        if device.type == "cuda":
            if device.index != _C._cuda_getDevice():
                with torch.cuda.device(device):
                    return self._try_tuned(read, backend, args, kwargs)
            stream, capturing = (
                _C._cuda_getCurrentRawStream(device.index),
                _C._cuda_isCurrentStreamCapturing(),
            )
        if not capturing and CompileContext.try_get() is not None:
            return None  # the compiler is timing its own choices
        try:
            if backend not in ("CPU", "CUDA"):
                raise NoProblem(f"products of {backend} tensors")
            call = read(*args, **kwargs)
            layouts = map(layout_fields, call[1:])
            route = route_of(get_ident(), stream, capturing, compute_type(call.a.dtype), call[0], *layouts)
        except NoProblem as error:
            call, route = None, _untunable_route(str(error), device)
        outcome = route.decide(stream, capturing)
        if not capturing and not gate.admit(route, outcome in LAUNCHING) and outcome in LAUNCHING:
            outcome = "eager"
        while outcome in LAUNCHING and call and route.product:
            if call.out is not None and _overlaps_an_input(call, call.out):
                return None, route, "overlap", capturing
            if (out := _launch(route, route.product, call, outcome)) is not None:
                return out, route, outcome, capturing
            outcome = route.decide(stream, capturing)  # the launch failed, so there is a next choice
        return None, route, outcome, capturing

    def _note_failure(self, error: Exception) -> None:
        # PyTorch will now run out of memory too, and raise its own error.
        if not self._has_failed and not isinstance(error, torch.OutOfMemoryError):
            self._has_failed = True
            _log.warning("gemmtune: PyTorch runs the products on which gemmtune fails", exc_info=error)


def _launch(route: Route, product: Product, call: Call, outcome: str) -> Tensor | None:
    """None if the library refused. Read column-major, a and b trade places, and so do their scales."""
    arithmetic, a, b, addend, out, scale_a, scale_b = call
    if out is None:
        out = a.new_empty(product.shape, dtype=product.dtype)
    packs_a, packs_b = product.packs
    a, b = a.contiguous() if packs_a else a, b.contiguous() if packs_b else b
    vectors, scalars = {}, None
    if addend is not None:
        if product.copies_addend:
            out.copy_(addend)
        vectors["bias"] = addend.data_ptr()
        scalars = (
            (arithmetic.alpha, product.problem.beta)
            if arithmetic.alpha != 1 or product.problem.beta
            else None
        )
    if scale_a is not None and scale_b is not None:
        vectors["scale_a"], vectors["scale_b"] = scale_b.data_ptr(), scale_a.data_ptr()
    d, prepared = out.data_ptr(), route.prepared
    launched = prepared and prepared.launch(b.data_ptr(), a.data_ptr(), d, d, vectors, scalars, outcome)
    return out if launched else None


def _overlaps_an_input(call: Call, out: Tensor) -> bool:
    def addresses(x: Tensor) -> tuple[int, int]:
        start = x.data_ptr()
        return start, start + _span_bytes(x.shape, x.stride(), x.dtype)

    start, end = addresses(out)
    inputs = (call.a, call.b) if call.addend is None or call.addend is out else (call.a, call.b, call.addend)
    return any(low < end and start < high for low, high in map(addresses, inputs))


@lru_cache(maxsize=4096)
def _span_bytes(shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype) -> int:
    return (1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))) * dtype.itemsize


@lru_cache(maxsize=MAX_ROUTES)
def route_of(
    thread: int, stream: int, capturing: bool, compute: str | None, arithmetic: Arithmetic, *layouts: Any
) -> Route:
    """The arguments are everything that decides what runs, though the first four are only part of the key."""
    began_s = time.monotonic()
    a, b, *others = (fields and Layout(*fields) for fields in layouts)
    if not clients.serves(a.device):
        return _untunable_route("products on the CPU, beside a GPU", _CPU)
    try:
        return Route(describe(arithmetic, a, b, *others), a.device, fast_accum=arithmetic.fast_accum)
    except NoProblem as error:
        return _untunable_route(str(error), a.device)
    finally:
        gate.charge(2 * (time.monotonic() - began_s))  # looking it up will take about as long again


@lru_cache(maxsize=256)
def _untunable_route(kind: str, device: torch.device) -> Route:
    return Route(kind, device)


@lru_cache(maxsize=256)
def _keys_below(raw_keys: int) -> tuple[Any, str]:
    """The dispatch keys for PyTorch's own kernel, and the name of the one that chooses it."""
    below = _C.DispatchKeySet.from_raw_repr(raw_keys).remove(_C.DispatchKey.BackendSelect)
    return below, below.highestPriorityTypeId().name
