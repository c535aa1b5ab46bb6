"""PyTorch's settings for precision and determinism, as far as they bear on a tuned kernel.

They are read at every call, so through PyTorch's private getters, which take a tenth of the time.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import torch

_C: Any = torch._C
# In this mode, vLLM relies on one kernel serving every token count.
_IS_BATCH_INVARIANT = os.environ.get("VLLM_BATCH_INVARIANT", "0") not in ("", "0")
# By output type. Each gives whether sums may be in that type, and since 2.10 also whether K may be split.
_REDUCTION_SETTINGS = {
    "bf16": _C._get_cublas_allow_bf16_reduced_precision_reduction,
    "f16": _C._get_cublas_allow_fp16_reduced_precision_reduction,
}
_ALL_ALLOWED = ((True, True), True)


def _tf32() -> str | None:
    # Since 2.9, reading the old setting raises once the new one has been used.
    getter = getattr(_C, "_get_fp32_precision_getter", None)
    return "tf32" if (getter("cuda", "matmul") == "tf32" if getter else _C._get_cublas_allow_tf32()) else None


def _f16() -> str | None:
    return "f16" if _C._get_cublas_allow_fp16_accumulation() else None


# By input type: how a GPU is to multiply it, if the settings ask for other than the usual way.
COMPUTE_TYPES: dict[torch.dtype, Callable[[], str | None]] = {torch.float32: _tf32}
if hasattr(_C, "_get_cublas_allow_fp16_accumulation"):  # since 2.7
    COMPUTE_TYPES[torch.float16] = _f16


def override_keys(operator: str) -> dict[str, str]:
    """By backend: what `torch.library._impls` holds once another library has replaced this operator."""
    # Since 2.14 PyTorch replaces some of its own, and those have been raced.
    own = getattr(sys.modules.get("torch._native.registry"), "_aten_override_libs", ())
    name = operator.removeprefix("aten::")
    return {backend: f"aten/{name}/{backend}" for backend in ("CPU", "CUDA") if (name, backend) not in own}


def refusal(output_type: str, is_lossy: bool, on_gpu: bool) -> str | None:
    """Why a tuned kernel may not run just now, if it may not."""
    if is_lossy and torch.are_deterministic_algorithms_enabled():
        return "lossy_reduction"
    if (setting := _REDUCTION_SETTINGS.get(output_type)) and (allowed := setting()) not in _ALL_ALLOWED:
        if is_lossy:
            return "lossy_reduction"
        if allowed == (False, False):  # hipBLASLt does not say whether a kernel splits K, so none is run
            return "split_k"
    if _IS_BATCH_INVARIANT:
        return "batch_invariant"
    # In these two cases the application does not run what the winner has beaten. Libraries replace `mm` to
    # get the same bits at every batch size, so then no other operator may change either.
    if on_gpu and _C._cuda_tunableop_is_enabled():
        return "tunableop"
    return "overridden" if ("aten/mm/CUDA" if on_gpu else "aten/mm/CPU") in torch.library._impls else None
