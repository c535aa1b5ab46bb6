"""Drop-ins for `F.linear`, `torch.mm` and `torch.bmm`, under autograd, autocast and `torch.compile`."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.utils._device import DeviceContext

from gemmtune.integrations.torch.calls import Layout, NoProblem
from gemmtune.integrations.torch.clients import client_for
from gemmtune.integrations.torch.eager import PYTORCH, describe_direct, multiply, output_shape
from gemmtune.integrations.torch.gate import gates
from gemmtune.integrations.torch.versions import has_static_value, is_exporting, seeing_static_sizes

_C: Any = torch._C
# Any other subclass may override the product, so it goes to PyTorch.
_PLAIN = (Tensor, torch.nn.Parameter)

Gradients = tuple[None, Tensor | None, Tensor | None, Tensor | None]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _product("linear", input, weight, bias)


def gated_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """For `enable`: in eager mode, tuned only while that pays."""
    return _product("linear", input, weight, bias, gated=True)


def mm(input: Tensor, mat2: Tensor, *more: Any, **options: Any) -> Tensor:
    return torch.mm(input, mat2, *more, **options) if more or options else _product("mm", input, mat2, None)


def bmm(input: Tensor, mat2: Tensor, *more: Any, **options: Any) -> Tensor:
    return torch.bmm(input, mat2, *more, **options) if more or options else _product("bmm", input, mat2, None)


def _product(kind: str, a: Tensor, b: Tensor, bias: Tensor | None, gated: bool = False) -> Tensor:
    if type(a) not in _PLAIN or type(b) not in _PLAIN or not (bias is None or type(bias) in _PLAIN):
        return PYTORCH[kind](a, b, bias)
    compiling = is_compiling()
    if not compiling and _is_intercepted():
        return PYTORCH[kind](a, b, bias)
    if _C._is_any_autocast_enabled() and a.device.type in ("cpu", "cuda"):
        cast = _autocast(a, b, bias)
        if cast is None:
            return PYTORCH[kind](a, b, bias)
        a, b, bias = cast
    if compiling:
        return _traced(kind, a, b, bias)
    out = multiply(kind, a, b, bias, gated)
    if out is None:
        return PYTORCH[kind](a, b, bias)
    if _C.is_grad_enabled() and (
        a.requires_grad or b.requires_grad or (bias is not None and bias.requires_grad)
    ):
        out = _attach_to_graph(kind, a, b, bias, (out,))
    return out


def _is_intercepted() -> bool:
    """Whether a tracer, transform or mode expects to see PyTorch's own operators."""
    if _C._is_torch_function_mode_enabled():
        modes = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
        if not all(isinstance(mode, DeviceContext) for mode in modes):  # that is `set_default_device`
            return True
    return bool(
        _C._len_torch_dispatch_stack()
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
        or forward_ad._current_level >= 0
    )


def _autocast(a: Tensor, b: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None] | None:
    """The operands as autocast would cast them; None where PyTorch can reuse a weight that it has cast."""
    if not torch.is_autocast_enabled(a.device.type):
        return a, b, bias
    dtype = torch.get_autocast_dtype(a.device.type)
    if b.dtype != dtype and b.requires_grad and not torch.is_grad_enabled():
        return None
    return _cast(a, dtype), _cast(b, dtype), None if bias is None else _cast(bias, dtype)


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype) if x.is_floating_point() and x.dtype not in (dtype, torch.float64) else x


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None = None) -> None:
    kind, a, b = inputs[:3]
    _, needs_a, needs_b = ctx.needs_input_grad[:3]
    ctx.call = (kind, a.stride(), b.stride())
    ctx.save_for_backward(a if needs_b else None, b if needs_a else None)


def _gradients(ctx: Any, grad: Tensor) -> Gradients:
    """Uses exactly the layouts of PyTorch's own backward pass, so that the recorded problems match."""
    a, b = ctx.saved_tensors
    kind, *strides = ctx.call
    if kind == "bmm":
        return None, None if b is None else bmm(grad, b.mT), None if a is None else bmm(a.mT, grad), None
    rows = grad.reshape(-1, grad.shape[-1])
    a_transposed, b_transposed = (len(each) == 2 and each[0] == 1 and each[1] != 1 for each in strides)
    is_linear = kind == "linear"
    grad_a = grad_b = None
    if b is not None:
        right = b.t() if is_linear else b
        grad_a = mm(right, rows.t()).t() if a_transposed else mm(rows, right.t())
        grad_a = grad_a.reshape(*grad.shape[:-1], -1)
    if a is not None:
        left = a.reshape(-1, a.shape[-1])
        grad_b = mm(rows.t(), left).t() if b_transposed != is_linear else mm(left.t(), rows)
        grad_b = grad_b.t() if is_linear else grad_b
    needs_bias = any(ctx.needs_input_grad[3:4])  # an absent bias may have no entry
    return None, grad_a, grad_b, rows.sum(0) if needs_bias else None


class _Differentiable(torch.autograd.Function):
    """Attaches a finished product to the autograd graph. It comes in a tuple, so as not to be an input."""

    @staticmethod
    def forward(ctx: Any, kind: str, a: Tensor, b: Tensor, bias: Tensor | None, out: tuple[Tensor]) -> Tensor:
        _save_operands(ctx, (kind, a, b))
        return out[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return (*_gradients(ctx, *grads), None)


# Skip `Function.apply`, which costs as much as the launch. It only adds support for functorch transforms,
# and calls under those have already gone to PyTorch.
_attach_to_graph: Callable[..., Tensor] = super(torch.autograd.Function, _Differentiable).apply


@torch.library.custom_op("gemmtune::product", mutates_args=())
def _opaque_product(kind: str, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    out = multiply(kind, a, b, bias)
    return PYTORCH[kind](a, b, bias).contiguous() if out is None else out


@_opaque_product.register_fake
def _(kind: str, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    return a.new_empty(output_shape(kind, a.shape, b.shape))


_opaque_product.register_autograd(_gradients, setup_context=_save_operands)


@seeing_static_sizes
def _traced(kind: str, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    """The compiler cannot fuse or optimise our operator, so use it only where a tuned kernel may run."""
    tensors = [x for x in (a, b, bias) if x is not None]
    plain = all(x.layout is torch.strided and not x.is_nested for x in tensors)
    if plain and _may_be_tuned(kind, *map(_static_layout, tensors)):
        return _opaque_product(kind, a, b, bias)  # type: ignore[no-any-return]
    return PYTORCH[kind](a, b, bias)


def _static_layout(x: Tensor) -> tuple[Any, ...]:
    """With None for each size that is only known at run time."""
    shape, strides = (
        tuple(operator.index(size) if has_static_value(size) else None for size in sizes)
        for sizes in (x.shape, x.stride())
    )
    return shape, strides, x.dtype, x.device


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _may_be_tuned(kind: str, *tensors: tuple[Any, ...]) -> bool:
    a, b, *bias = layouts = [Layout(*x) for x in tensors]
    # An exported graph must run without gemmtune. Ask here: in traced code, PyTorch 2.11's `is_exporting`
    # is always true. After `install`, PyTorch's own operator is tuned.
    client = None if is_exporting() or gates.is_installed else client_for(a.device)
    if client is None:
        return False
    if any(None in (*x.shape, *x.strides) for x in layouts):
        ranks = (3, 3) if kind == "bmm" else (max(len(a.shape), 1) if kind == "linear" else 2, 2)
        return (len(a.shape), len(b.shape)) == ranks and all(x.dtype == a.dtype for x in layouts)
    try:
        result = client.solve(describe_direct(kind, a, b, *bias).problem)
    except NoProblem:
        return False
    return result is not None and result.gain_over_pytorch_us() is not None
