"""Seeing PyTorch's products at its ATen operators, and running the tuned ones.

Our kernels are registered for the dispatch key BackendSelect. Every call has that key, just above the
device's own kernel and below autograd, autocast and tensor subclasses. So we get plain tensors, as BLAS
would, and replace nothing that another library may want to replace.
"""

import warnings
from collections.abc import Callable, Iterable
from functools import cache
from threading import get_ident
from time import monotonic
from typing import Any

import torch

from gemmtune.integrations.torch import inductor
from gemmtune.integrations.torch.frames import hidden_from_compiler
from gemmtune.integrations.torch.gate import Gate, gates
from gemmtune.integrations.torch.settings import override_keys
from gemmtune.integrations.torch.signatures import GROUPED_READERS, READERS, TUNABLE, overloads_of
from gemmtune.integrations.torch.tuned_calls import note_failure, observers, try_tuned

_C: Any = torch._C
_KEY = "BackendSelect"

_gates: dict[str, Gate] = {}  # by operator
_threads_in_product: set[int] = set()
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
            _gates[name] = gate
            self._kernels.impl(full_name, _KEY, _kernel(form, name, gate), True)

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


def _kernel(operator: Any, name: str, gate: Gate) -> Callable[..., Any]:
    redispatch, overrides = operator.redispatch, override_keys(operator.name())
    read, is_tunable, is_grouped = READERS[name], name in TUNABLE, name in GROUPED_READERS

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        began_s, out, route = monotonic(), None, None
        below, backend = _known_keys.get(keys.raw_repr()) or _keys_below(keys)
        # PyTorch builds some products from others, and those are not the application's.
        if backend != "Meta" and not (_threads_in_product and get_ident() in _threads_in_product):
            try:
                out, route, outcome = try_tuned(read, overrides, gate, backend, args, kwargs, began_s)
                # Compiled code passes `out` to every operator that takes it.
                if (kwargs or is_grouped) and not inductor.is_wrapped:
                    inductor.wrap_if_loaded(_gates)
            except Exception as error:
                note_failure(error)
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


def _keys_below(keys: Any) -> tuple[Any, str]:
    """The dispatch keys for PyTorch's own kernel, and the name of the first. In a trace that is Meta."""
    below = keys.remove(_C.DispatchKey.BackendSelect)
    is_traced = below.has(_C.DispatchKey.Meta) or below.has(_C.DispatchKey.PythonDispatcher)
    backend = "Meta" if is_traced else below.highestPriorityTypeId().name.replace("???", "unusual")
    return _known_keys.setdefault(keys.raw_repr(), (below, backend))
