"""Seeing PyTorch's products at its ATen operators, and running the tuned ones.

Our kernels are registered for the dispatch key BackendSelect. Every call has that key, just above the
device's own kernel and below autograd, autocast and tensor subclasses. So we get plain tensors, as BLAS
would, and replace nothing that another library may want to replace.
"""

import logging
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from threading import get_ident
from time import monotonic
from typing import Any

import torch
from torch import Tensor
from torch._guards import CompileContext

from gemmtune.integrations.signal_handlers import reraise_from_handler
from gemmtune.integrations.torch import clients
from gemmtune.integrations.torch.frames import hidden_from_compiler
from gemmtune.integrations.torch.gate import Gate, gates
from gemmtune.integrations.torch.products import Arithmetic, Call, Layout, NoProblem, Product, describe
from gemmtune.integrations.torch.routes import LAUNCHING, Route, has_freed_operand, route_of, untunable_route
from gemmtune.integrations.torch.settings import override_keys
from gemmtune.integrations.torch.signatures import READERS, TUNABLE, Reader, overloads_of

_C: Any = torch._C
_KEY = "BackendSelect"
_HAS_NAMED_TENSORS = hasattr(Tensor, "has_names")  # until 2.12
_log = logging.getLogger("gemmtune.client")

# Each is told every call's route and outcome.
observers: list[Callable[[Route, str], None]] = []
_threads_in_product: set[int] = set()
_failures: set[type] = set()
_known_keys: dict[int, tuple[Any, str]] = {}


class _Operators:
    """The forms of one operator, or all that cannot be tuned, behind one gate.

    Our kernels stay registered for good, since freeing one that a thread is still in would crash. They are
    switched off by registering a fallthrough over them, which PyTorch skips at no cost.
    """

    def __init__(self, names: Iterable[str]) -> None:
        forms = [(form, name) for name in names for form in overloads_of(name)]
        self._names = [form.name().removeprefix("aten::") for form, _ in forms]
        self._fallthroughs: Any = None
        self._kernels = _C._dispatch_library("IMPL", "aten", _KEY)
        gate = gates.add(self._switch)
        for full_name, (form, name) in zip(self._names, forms, strict=True):
            self._kernels.impl(full_name, _KEY, _kernel(form, READERS[name], gate, name in TUNABLE), True)

    def _switch(self, on: bool) -> None:
        if on and self._fallthroughs is not None:
            self._fallthroughs.reset()
            self._fallthroughs = None
        elif not on and self._fallthroughs is None:
            self._fallthroughs = _C._dispatch_library("IMPL", "aten", _KEY)
            for name in self._names:
                self._fallthroughs.impl(name, _KEY, torch.library.fallthrough_kernel, False)


@cache
def register() -> list[_Operators]:
    """Call once `gates.is_installed` is set: they start switched on."""
    # A kernel has no way back to PyTorch without this, so if it fails, it must do so before there is one.
    _keys_below(_C.DispatchKeySet(_C.DispatchKey.CPU))
    # PyTorch warns of the first override in a process. Get that over with now, on an operator of our own.
    with warnings.catch_warnings(action="ignore"):
        unused = _C._dispatch_library("FRAGMENT", "gemmtune", "")
        unused.define("unused() -> ()")
        for _ in range(2):
            unused.impl("unused", _KEY, torch.library.fallthrough_kernel, False)
        unused.reset()
    return [*(_Operators([name]) for name in TUNABLE), _Operators(READERS.keys() - TUNABLE.keys())]


def _kernel(operator: Any, read: Reader, gate: Gate, is_tunable: bool) -> Callable[..., Any]:
    redispatch, overrides = operator.redispatch, override_keys(operator.name())

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        began_s, out, route = monotonic(), None, None
        below, backend = _known_keys.get(keys.raw_repr()) or _keys_below(keys)
        # PyTorch builds some products from others, and those are not the application's.
        if backend != "Meta" and not (_threads_in_product and get_ident() in _threads_in_product):
            try:
                out, route, outcome = _try_tuned(read, overrides, gate, backend, args, kwargs, began_s)
            except Exception as error:
                reraise_from_handler(error)
                _note_failure(error)
        if route is None:
            return redispatch(below, *args, **kwargs)
        if out is None:
            try:
                if is_tunable:
                    _threads_in_product.add(get_ident())
                out = redispatch(below, *args, **kwargs)
            finally:
                _threads_in_product.discard(get_ident())
            route.count(outcome)  # only now, so that a call that PyTorch refuses is not counted
        for observe in observers:
            observe(route, outcome)
        return out

    return hidden_from_compiler(kernel)


def _try_tuned(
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
            return _try_tuned(read, overrides, gate, backend, args, kwargs, began_s)
    try:
        if gpu < 0 and backend != "CPU":
            raise NoProblem(f"products of {backend} tensors")
        call = read(*args, **kwargs)
        route = route_of(call, gpu, _describe)
    except NoProblem as error:
        route = untunable_route(str(error), args[0].device, gpu)
    if not route.capturing and CompileContext.try_get() is not None:
        return None, None, ""  # the compiler is timing its own choices
    outcome = route.decide()
    if (wanted := outcome in LAUNCHING) and overrides.get(backend) in torch.library._impls:
        wanted, outcome = False, "overridden"
    if not route.capturing and not gate.admit(route, wanted, began_s) and wanted:
        return None, route, "eager"
    while outcome in LAUNCHING and route.product:
        if has_freed_operand(call):
            return None, None, ""  # PyTorch will say so
        if route.product.spans_bytes and _output_overlaps_an_input(call, route.product):
            return None, route, "overlap"
        if _HAS_NAMED_TENSORS and (call[1].has_names() or call[2].has_names()):
            return None, route, "named_tensor"
        if (out := _launch(route, route.product, call, outcome)) is not None:
            return out, route, outcome
        outcome = route.decide()  # the launch failed, so there is a next choice
    return None, route, outcome


def _describe(arithmetic: Arithmetic, a: Layout, *others: Any) -> Product:
    if not clients.serves(a.device):
        raise NoProblem("products on the CPU, beside a GPU")
    return describe(arithmetic, a, *others)


def _launch(route: Route, product: Product, call: Call, outcome: str) -> Tensor | None:
    """None if the library refused. Read column-major, a and b trade places, and so do their scales."""
    a, b, operands = call[1], call[2], len(call)
    out: Tensor = call[4] if operands > 4 and call[4] is not None else route.new_output()
    if product.packs[0]:
        a = a.contiguous()
    if product.packs[1]:
        b = b.contiguous()
    vectors = None
    if operands > 3 and (addend := call[3]) is not None:
        vectors = {"bias": addend.data_ptr()}
        if product.copies_addend:
            out.copy_(addend)
    if operands > 5:
        vectors = {**(vectors or {}), "scale_a": call[6].data_ptr(), "scale_b": call[5].data_ptr()}
    d, prepared = out.data_ptr(), route.prepared
    if prepared and prepared.launch(b.data_ptr(), a.data_ptr(), d, d, vectors, product.scalars, outcome):
        return out
    return None


def _output_overlaps_an_input(call: Call, product: Product) -> bool:
    start = call[4].data_ptr()
    end = start + product.spans_bytes[3]
    for operand, span_bytes in zip(call[1:4], product.spans_bytes, strict=False):
        if span_bytes and start - span_bytes < operand.data_ptr() < end:
            return True
    return False


def _note_failure(error: Exception) -> None:
    # After running out of memory, PyTorch will do so too, and raise its own error.
    if type(error) not in _failures and not isinstance(error, torch.OutOfMemoryError):
        _failures.add(type(error))
        _log.warning("gemmtune: PyTorch runs the products on which gemmtune fails", exc_info=error)


def _keys_below(keys: Any) -> tuple[Any, str]:
    """The dispatch keys for PyTorch's own kernel, and the name of the first. In a trace that is Meta."""
    below = keys.remove(_C.DispatchKey.BackendSelect)
    is_traced = below.has(_C.DispatchKey.Meta) or below.has(_C.DispatchKey.PythonDispatcher)
    backend = "Meta" if is_traced else below.highestPriorityTypeId().name.replace("???", "unusual")
    return _known_keys.setdefault(keys.raw_repr(), (below, backend))
