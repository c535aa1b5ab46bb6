"""A GPU on the CPU: launches read the launcher's own arguments, and run the template in Triton's interpreter.

Import it only in a process that has TRITON_INTERPRET=1. The interpreter has no bf16 and no tensor maps.
"""

import ctypes
from contextlib import closing, contextmanager

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle, _patch_lang_tensor

from gemmtune.model import Solution
from gemmtune.tuner.backends.cpu.runtime import HostRuntime
from gemmtune.tuner.buffers import Buffers
from gemmtune.tuner.check_inputs import scalars_for_checking
from gemmtune.tuner.generated import compiler, kernel, parameters, template
from gemmtune.tuner.generated.architectures import Architecture
from gemmtune.tuner.generated.binary import Binary
from gemmtune.tuner.generated.variant import Form, Variant

_NUMBERS = {"i32": np.int32, "i64": np.int64, "fp32": np.float32}
# The interpreter runs one block at a time, so there is nothing to wait for.
tl.inline_asm_elementwise = lambda *_, **__: None


def _with_indices_for_new_numpy(tensor, scope):
    """Triton 3.6 calls `int` on an array of one element, which NumPy 2.4 refuses."""
    _patch_lang_tensor(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())


interpreter._patch_lang_tensor = _with_indices_for_new_numpy
# At each call of a helper function it would adapt the whole language again, which takes most of its time.
_adapt, _adapted = interpreter.InterpretedFunction.__call__, set()


def _call_adapting_once(function, *arguments, **options):
    if function in _adapted:
        return function.rewrite()(*arguments, **options)
    _adapted.add(function)
    return _adapt(function, *arguments, **options)


interpreter.InterpretedFunction.__call__ = _call_adapting_once


class Interpreter(HostRuntime):
    cache_bytes = 1 << 10

    def __init__(self, variant, architecture):
        super().__init__()
        self._constants = compiler.constants(variant, architecture)
        self._types = compiler.parameter_types(variant)

    def load_function(self, image, entry, shared_bytes):
        return 0

    def launcher(self, function, shape, table):
        addresses = (ctypes.c_void_p * len(parameters.NAMES)).from_address(table)

        def launch(stream):
            _adapted.clear()
            values = map(self._value, parameters.NAMES, addresses)
            template.gemmtune_gemm[shape.blocks](*values, **self._constants)

        return launch

    def _value(self, name, address):
        number = np.frombuffer(ctypes.string_at(address, 8), _NUMBERS.get(self._types[name], np.uint64), 1)
        kind = tl.str_to_ty(self._types[name], None)
        return tl.tensor(TensorHandle(number.copy(), kind), kind)


class _Plan:
    def __init__(self, arguments):
        self.set_scalars, self.set_vectors = arguments.set_scalars, arguments.set_vectors


@contextmanager
def interpreted(problem, tiling, arch):
    """The problem as it is checked, a runtime, buffers, a plan and the kernel."""
    alpha, beta = scalars_for_checking(problem)
    problem = problem.replace(alpha=alpha, beta=beta)
    runtime = Interpreter(Variant(tiling, Form.of(problem), ""), Architecture.of(arch))
    solution = Solution(workspace_bytes=kernel.workspace_bytes(tiling, problem))
    with closing(Buffers(runtime, 0, problem, solution.workspace_bytes)) as buffers:
        buffers.randomize(all_copies=True)
        arguments = kernel.Arguments(problem)
        buffers.attach(plan := _Plan(arguments))
        binary = Binary("", 0, 0, (), b"")
        made = kernel.GeneratedKernel(
            runtime, problem, arguments, solution, tiling, binary, starts_early=False
        )
        yield problem, runtime, buffers, plan, made
