"""Recording the GEMMs that PyTorch really runs, forward and backward, as a workload for `gemmtune tune`."""

import json
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from gemmtune.atomic import write_atomically
from gemmtune.client.operands import packed_strides
from gemmtune.integrations.torch.products import Layout, problem_of
from gemmtune.model import Demand, Problem, explain
from gemmtune.model.problem import epilogue_of
from gemmtune.model.workload import DemandCounter

_aten = torch.ops.aten
_PLAIN_PRODUCTS = (_aten.mm, _aten.bmm, _aten._int_mm)
_ADDING_PRODUCTS = (_aten.addmm, _aten.addmm_, _aten.baddbmm, _aten.baddbmm_, _aten._addmm_activation)
_PRODUCTS = (*_PLAIN_PRODUCTS, *_ADDING_PRODUCTS, _aten._scaled_mm)
# Autograd normally breaks these up into the above. Under `inference_mode` it does not, so the recorder does.
_COMPOSITES = (_aten.linear, _aten.matmul, _aten.linalg_matmul, _aten.einsum, _aten.tensordot, _aten.inner)


class Recording:
    """`skipped` counts the products that no Lt library takes, by reason."""

    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()
        self._calls = DemandCounter()
        self._lock = threading.Lock()  # each device's backward pass has its own thread

    @property
    def demands(self) -> list[Demand]:
        """Most called first."""
        with self._lock:
            return sorted(self._calls.by_key().values(), key=lambda demand: -demand.calls)

    def add(self, problem: Problem) -> None:
        with self._lock:
            self._calls.add(problem)

    def save(self, path: str | Path) -> None:
        rows = ({**demand.problem.model_dump(), "calls": demand.calls} for demand in self.demands)
        write_atomically(Path(path), (f"{json.dumps(row)}\n" for row in rows))


@contextmanager
def record(path: str | Path | None = None) -> Iterator[Recording]:
    """Count this thread's GEMMs within the block, and save them to `path` when it ends."""
    recording = Recording()
    try:
        with _Recorder(recording):
            yield recording
    finally:
        if path is not None:
            recording.save(path)


class _Recorder(TorchDispatchMode):
    def __init__(self, recording: Recording) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recording = recording

    def __torch_dispatch__(
        self,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if any(kind is not Tensor for kind in types):
            return NotImplemented  # the subclass goes first, and its plain operations come back here
        operation = getattr(func, "overloadpacket", None)
        if operation in _COMPOSITES:
            with self:
                if (out := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return out
        out = func(*args, **kwargs)
        if operation in _PRODUCTS and out.numel():
            names = (argument.name for argument in func._schema.arguments)
            self._note(operation, args, {**dict(zip(names, args, strict=False)), **kwargs}, out)
        return out

    def _note(self, operation: Any, args: Sequence[Any], named: Mapping[str, Any], out: Tensor) -> None:
        try:
            problem = _problem(operation, args, named, out)
        except ValueError as error:
            self._recording.skipped[explain(error)] += 1
        else:
            if not problem.is_empty:
                self._recording.add(problem)


def _problem(operation: Any, args: Sequence[Any], named: Mapping[str, Any], out: Tensor) -> Problem:
    a, b = args[1:3] if operation in _ADDING_PRODUCTS else args[:2]
    if any(x.layout is not torch.strided or x.is_nested for x in (a, b)):
        raise ValueError("sparse and nested tensors do not go to the Lt libraries")
    fields: dict[str, Any] = {"d_type": out.dtype, "alpha": named.get("alpha", 1)}
    bias = named.get("bias")
    if operation in _ADDING_PRODUCTS:
        addend, beta = args[0], named.get("beta", 1)
        if beta == 1 and out.dim() == 2 and addend.shape == out.shape[-1:] and addend.is_contiguous():
            bias = addend
        else:  # PyTorch copies the addend to the output, and adds to that
            fields |= {"beta": beta, "in_place": True}
    if operation is _aten._scaled_mm:
        fields |= {
            "scale_a": _scale_mode(named["scale_b"], b),
            "scale_b": _scale_mode(named["scale_a"], a.t()),
        }
    activation = "gelu" if named.get("use_gelu") else "relu"
    activated = operation is _aten._addmm_activation
    fields["epilogue"] = epilogue_of(activation if activated else None, has_bias=bias is not None)
    pointer_bits = a.data_ptr() | b.data_ptr() | out.data_ptr()
    if bias is not None:
        fields["bias_type"] = bias.dtype
        pointer_bits |= bias.data_ptr()
    return problem_of(_as_run(a), _as_run(b), pointer_bits, out_strides=out.stride(), **fields)


def _as_run(x: Tensor) -> Layout:
    """The layout that BLAS gets. PyTorch makes a packed copy of a matrix that BLAS cannot address."""
    layout = Layout.of(x)
    (rows, cols), (row_step, col_step) = layout.shape[-2:], layout.strides[-2:]
    by_rows = (col_step == 1 or cols == 1) and (rows == 1 or row_step >= cols)
    by_columns = (row_step == 1 or rows == 1) and col_step >= rows
    return layout if by_rows or by_columns else layout._replace(strides=packed_strides(layout.shape))


def _scale_mode(scale: Tensor, operand: Tensor) -> str:
    if scale.dtype is not torch.float32 or scale.numel() not in (1, operand.shape[-1]):
        raise ValueError("block scales are not supported")
    return "scalar" if scale.numel() == 1 else "row"
