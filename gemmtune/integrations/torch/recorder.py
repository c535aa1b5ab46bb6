"""Recording the GEMMs that PyTorch really runs, forward and backward, as a workload for `gemmtune tune`."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from gemmtune.integrations.torch.calls import Layout, NoProblem
from gemmtune.integrations.torch.products import describe
from gemmtune.integrations.torch.signatures import READERS
from gemmtune.integrations.workload_file import write_workload
from gemmtune.model import Demand, Problem
from gemmtune.model.workload import DemandCounter

_aten = torch.ops.aten
# These call PyTorch's products where no dispatch mode sees them.
_FUSED = {
    "_transformer_encoder_layer_fwd": "fused encoder layers, which only `gemmtune run` looks into",
    "_native_multi_head_attention": "fused attention layers, which only `gemmtune run` looks into",
    "_trilinear": "bilinear layers, which only `gemmtune run` looks into",
    **dict.fromkeys(("addbmm", "addbmm_"), "sums of products, which only `gemmtune run` looks into"),
    "mv": "matrix-vector products",
}
# Autograd normally breaks these up into products. Under `inference_mode` it does not, so the recorder does.
_COMPOSITES = (_aten.linear, _aten.matmul, _aten.linalg_matmul, _aten.einsum, _aten.tensordot, _aten.inner)


class Recording:
    """`skipped` counts the products that are not in `demands`, by kind."""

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
        write_workload(Path(path), self.demands)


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
        if (name := getattr(operation, "__name__", "")) in _FUSED:
            self._recording.skipped[_FUSED[name]] += 1
        elif name in READERS and func.namespace == "aten":
            self._note(name, args, kwargs)
        return out

    def _note(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        try:
            arithmetic, *tensors = READERS[name](*args, **kwargs)
            self._recording.add(describe(arithmetic, *map(_layout, tensors)).problem)
        except NoProblem as error:
            self._recording.skipped[str(error)] += 1


def _layout(x: Any) -> Any:
    if x is not None and (x.layout is not torch.strided or x.is_nested):
        raise NoProblem("products of sparse or nested tensors")
    return Layout.of(x)
