"""A shorter way to the tuned kernels for compiled code, which skips PyTorch's dispatcher.

Inductor's code calls the functions in its `extern_kernels` with plain tensors and no autograd. Launching from
there saves host time. A call that runs no tuned kernel goes on to the operator, which counts it.
"""

import sys
from collections.abc import Callable, Mapping
from functools import wraps
from time import monotonic
from typing import Any

import torch

from gemmtune.integrations.torch.frames import hidden_from_compiler
from gemmtune.integrations.torch.gate import Gate, gates
from gemmtune.integrations.torch.settings import override_keys
from gemmtune.integrations.torch.signatures import GROUPED_READERS, TUNABLE
from gemmtune.integrations.torch.tuned_calls import note_failure, observers, try_tuned

_C: Any = torch._C

# By function: the position of the first factor among its arguments.
_FIRST_FACTORS = {
    **dict.fromkeys(("mm", "bmm", "_int_mm", "_scaled_mm", "_grouped_mm", "_scaled_grouped_mm"), 0),
    **dict.fromkeys(("addmm", "baddbmm"), 1),
}
# About twice what a call costs the host. Products that gain this much have a gate of their own, so that a
# model's few large ones stay tuned when its many small ones do not pay.
_LARGE_GAIN_US = 50

is_wrapped = False


def wrap_if_loaded(operator_gates: Mapping[str, Gate]) -> None:
    """Importing Inductor ourselves would add seconds to a program that never compiles."""
    global is_wrapped
    kernels = getattr(sys.modules.get("torch._inductor.select_algorithm"), "extern_kernels", None)
    if hasattr(kernels, "mm"):
        is_wrapped = True
        for name in _FIRST_FACTORS:
            # An older PyTorch lacks some, and another library may have replaced one.
            if hasattr(kernels, name) and getattr(kernels, name) is getattr(torch, name):
                setattr(kernels, name, _wrapped(name, operator_gates[name]))


def _wrapped(name: str, operator_gate: Gate) -> Callable[..., Any]:
    operator, read = getattr(torch, name), TUNABLE[name]
    overrides = override_keys(name if name in GROUPED_READERS else f"{name}.out")
    modes, is_profiling = _C._len_torch_dispatch_stack, _C._autograd._profiler_enabled
    usual_gate, large_gain_gate = (gates.add(next_gate=operator_gate) for _ in range(2))
    first, sizes_with_large_gain = _FIRST_FACTORS[name], set[int]()

    @wraps(operator)  # Inductor's cache keys hold the function's name
    def call(*args: Any, **kwargs: Any) -> Any:
        began_s, a = monotonic(), args[first]
        size = a.numel() * args[first + 1].shape[-1]  # far cheaper than finding the route
        gate = large_gain_gate if size in sizes_with_large_gain else usual_gate
        # A profiler or a dispatch mode must still see the operator.
        if gate.is_open and gates.is_installed and not modes() and not is_profiling():
            try:
                backend = "CUDA" if a.is_cuda else "CPU" if a.is_cpu else "other"
                out, route, outcome = try_tuned(read, overrides, gate, backend, args, kwargs, began_s)
            except Exception as error:
                note_failure(error)
            else:
                if route and route.gain_us >= _LARGE_GAIN_US:
                    sizes_with_large_gain.add(size)
                if route and out is not None:
                    for observe in observers:
                        observe(route, outcome)
                    return out
        return operator(*args, **kwargs)

    return hidden_from_compiler(call)
