"""PyTorch's own operators on the tuner's buffers, shaped as a Plan and Kernels so that they can be timed."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gemmtune.errors import LibraryError, Unfit
from gemmtune.model import Matrix, Problem, Solution, parse_dtype
from gemmtune.model.dtypes import is_fp8
from gemmtune.model.operands import operands_of
from gemmtune.model.scales import PYTORCH_RECIPES
from gemmtune.tuner.devices import Device
from gemmtune.tuner.pytorch_race import FAST_ACCUM_CALL, PLAIN_CALL, PYTORCH
from gemmtune.tuner.space import ListedSpace

_torch: Any = torch  # for its private operators
_TYPE_NAMES = (
    "float64 float32 float16 bfloat16 int8 int32 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"
)
_TYPES = {parse_dtype(name): getattr(torch, name) for name in _TYPE_NAMES.split()}


def start(device: Device) -> str:
    """Have PyTorch open the device, and return its version."""
    torch.empty(1, device=_torch_device(device))
    return str(torch.__version__)


class PyTorchPlan:
    """Raises Unfit for a problem that no single call of PyTorch computes."""

    provider = PYTORCH

    def __init__(self, problem: Problem, device: Device) -> None:
        self._problem, self._device = problem, _torch_device(device)
        self._layouts = {name: spec.layout for name, spec in operands_of(problem).items()}
        self._pointers: Mapping[str, int] = {}
        self._calls: dict[tuple[object, ...], Callable[[], object]] = {}
        if not _has_a_call(problem):
            raise Unfit("unsupported", f"PyTorch has no call for {problem}")
        settings = torch.backends.cuda.matmul
        settings.allow_tf32 = problem.compute_type == "tf32"
        if problem.compute_type == "f16" and not hasattr(settings, "allow_fp16_accumulation"):
            raise Unfit("unsupported", "PyTorch sums in f16 only from 2.7")
        if hasattr(settings, "allow_fp16_accumulation"):
            settings.allow_fp16_accumulation = problem.compute_type == "f16"
        loops = problem.groups and not is_fp8(problem.a_type) and self._device.type == "cuda"
        self.waits_for_device = bool(loops) and _grouped_call_waits(_TYPES[problem.a_type], self._device)

    def set_scalars(self, alpha: float, beta: float) -> None:
        self._problem = self._problem.replace(alpha=alpha, beta=beta)
        self._calls.clear()

    def set_vectors(self, pointers: Mapping[str, int]) -> None:
        self._pointers = dict(pointers)

    def default(self, workspace_bytes: int) -> "PyTorchKernel":
        return self.rebuild(PLAIN_CALL, workspace_bytes)

    def rebuild(self, solution: Solution, workspace_bytes: int) -> "PyTorchKernel":
        return PyTorchKernel(self, solution)

    def space(self, workspace_bytes: int, hints: Sequence[Solution], *, exhaustive: bool) -> ListedSpace:
        return ListedSpace([PLAIN_CALL])

    def close(self) -> None:
        """A grouped call allocates its own output. The other memory is the tuner's."""
        if self._problem.groups and self._device.type == "cuda":
            torch.cuda.empty_cache()

    def run(self, call: Solution, a: int, b: int, d: int, stream: int) -> None:
        # Where there is no graph, as on the CPU, making the views would count as PyTorch's time.
        if (key := (call, a, b, d, *self._pointers.values())) not in self._calls:
            self._calls[key] = self._bound(call, a, b, d)
        on_gpu = self._device.type == "cuda"
        with torch.cuda.stream(_torch.cuda.ExternalStream(stream, self._device)) if on_gpu else nullcontext():
            self._calls[key]()

    def _bound(self, call: Solution, a: int, b: int, d: int) -> Callable[[], object]:
        """A column-major matrix reads as its transpose here, so the product is op(B)' op(A)'."""
        problem = self._problem
        left, right = self._view(problem.b, b, problem.trans_b), self._view(problem.a, a, problem.trans_a)
        out, fast_accum = self._view(problem.d, d), call == FAST_ACCUM_CALL
        if problem.groups:
            weights = right if right.dim() == 3 else right[None]
            return partial(self._grouped_operator(out.dtype, fast_accum=fast_accum), left, weights)
        return partial(self._operator(out, fast_accum=fast_accum), left, right, out=out)

    def _grouped_operator(self, dtype: torch.dtype, *, fast_accum: bool) -> Callable[..., object]:
        offsets = self._vector("offsets").view(-1)
        if not is_fp8(self._problem.a_type):
            return partial(_torch._grouped_mm, offs=offsets, out_dtype=dtype)
        of_rows, of_weights = self._vector("scale_b").view(-1), self._vector("scale_a").view(len(offsets), -1)
        options = {"offs": offsets, "out_dtype": dtype, "use_fast_accum": fast_accum}
        return partial(_torch._scaled_grouped_mm, scale_a=of_rows, scale_b=of_weights, **options)

    def _operator(self, out: Tensor, *, fast_accum: bool) -> Callable[..., object]:
        problem = self._problem
        bias = self._vector("bias").view(-1) if problem.has_bias else None
        if problem.has_block_scales:  # `_scaled_mm` takes no padded table
            rest = (*self._by_recipe("scale_b"), *self._by_recipe("scale_a"), bias, out.dtype, (), False)
            return lambda left, right, out: _torch._scaled_mm_v2(left, right, *rest, out=out)
        if is_fp8(problem.a_type):
            scales = {"scale_a": self._vector("scale_b").T, "scale_b": self._vector("scale_a")}
            return partial(
                _torch._scaled_mm, **scales, bias=bias, out_dtype=out.dtype, use_fast_accum=fast_accum
            )
        if problem.a_type == "i8":
            return partial(_torch._int_mm)
        if problem.epilogue in ("relu_bias", "gelu_bias"):
            use_gelu = problem.epilogue == "gelu_bias"
            return partial(_torch._addmm_activation, bias, alpha=problem.alpha, use_gelu=use_gelu)
        adding, plain = (torch.addmm, torch.mm) if problem.batch == 1 else (torch.baddbmm, torch.bmm)
        if bias is not None:
            return partial(adding, bias, alpha=problem.alpha)
        if (problem.alpha, problem.beta) != (1, 0):
            return partial(adding, out, alpha=problem.alpha, beta=problem.beta)
        return plain if problem.d_type == problem.a_type else partial(plain, out_dtype=out.dtype)

    def _by_recipe(self, name: str) -> tuple[list[Tensor], list[int], list[int]]:
        """One operand's block scales, their kind, and no swizzle."""
        return [self._vector(name).T], [PYTORCH_RECIPES[getattr(self._problem, name)]], []

    def _vector(self, name: str) -> Tensor:
        return self._view(self._layouts[name], self._pointers[name])

    def _view(self, matrix: Matrix, pointer: int, transpose: str = "N") -> Tensor:
        storage = _torch._C._construct_storage_from_data_pointer(pointer, self._device, matrix.span_bytes)
        view = torch.empty(0, dtype=_TYPES[matrix.dtype], device=self._device)
        view.set_(storage, 0, (matrix.batch, matrix.cols, matrix.rows), (matrix.stride, matrix.ld, 1))
        view = view[0] if matrix.batch == 1 else view
        return view.mT if transpose == "T" else view


@dataclass(frozen=True, slots=True)
class PyTorchKernel:
    plan: PyTorchPlan
    solution: Solution

    @property
    def waits_for_device(self) -> bool:
        return self.plan.waits_for_device

    def launch(
        self, a: int, b: int, c: int, d: int, workspace: int, workspace_bytes: int, stream: int
    ) -> None:
        try:
            self.plan.run(self.solution, a, b, d, stream)
        except (RuntimeError, TypeError, ValueError) as error:
            raise LibraryError(f"PyTorch refused the call: {error}") from error


def _has_a_call(problem: Problem) -> bool:
    """What PyTorch would refuse by itself, such as a layout, is left to it."""
    scales, is_narrow = (problem.scale_a, problem.scale_b), is_fp8(problem.a_type) or problem.a_type == "i8"
    if "none" in scales if is_fp8(problem.a_type) else scales != ("none", "none"):
        return False
    if problem.has_block_scales and not hasattr(torch, "_scaled_mm_v2"):
        return False
    if problem.groups:
        operator = "_scaled_grouped_mm" if is_narrow else "_grouped_mm"
        return hasattr(torch, operator) and problem.alpha == 1 and (not is_narrow or scales == ("row", "row"))
    if problem.uses_pointer_arrays or (problem.beta and (problem.has_bias or not problem.in_place)):
        return False
    if is_narrow:
        epilogues = ("none",) if problem.a_type == "i8" else ("none", "bias")
        return (problem.alpha, problem.beta) == (1, 0) and problem.epilogue in epilogues
    return problem.epilogue == "none" or (problem.has_bias and problem.batch == 1)


@cache
def _grouped_call_waits(dtype: torch.dtype, device: torch.device) -> bool:
    """Where PyTorch has no grouped kernel for a type, it loops over the offsets on the host."""
    rows = torch.ones(16, 16, dtype=dtype, device=device)
    offsets = torch.full((1,), len(rows), dtype=torch.int32, device=device)
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        _torch._grouped_mm(rows, rows[None].mT, offs=offsets)
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def _torch_device(device: Device) -> torch.device:
    # ROCm builds call their GPUs `cuda` too.
    return torch.device("cpu") if device.kind == "cpu" else torch.device("cuda", device.index)
