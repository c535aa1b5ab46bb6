"""PyTorch's settings for precision and determinism, as far as they bear on a tuned kernel."""

import os
from typing import Any

import torch

_C: Any = torch._C
_matmul: Any = torch.backends.cuda.matmul
_HAS_FP32_PRECISION = hasattr(_matmul, "fp32_precision")  # since 2.9
_HAS_FP16_ACCUMULATION = hasattr(_matmul, "allow_fp16_accumulation")  # since 2.7
# In this mode, vLLM relies on one kernel serving every token count.
_IS_BATCH_INVARIANT = os.environ.get("VLLM_BATCH_INVARIANT", "0") not in ("", "0")
_REDUCED_PRECISION = {
    "bf16": "allow_bf16_reduced_precision_reduction",
    "f16": "allow_fp16_reduced_precision_reduction",
}


def compute_type(dtype: torch.dtype) -> str | None:
    """How a GPU is to multiply inputs of this type, if the settings ask for other than the usual way."""
    if dtype is torch.float32:
        # Reading the old setting raises once the new one has been used.
        return (
            "tf32"
            if (_matmul.fp32_precision == "tf32" if _HAS_FP32_PRECISION else _matmul.allow_tf32)
            else None
        )
    if dtype is torch.float16 and _HAS_FP16_ACCUMULATION and _matmul.allow_fp16_accumulation:
        return "f16"
    return None


def refusal(output_type: str, *, is_lossy: bool, on_gpu: bool) -> str | None:
    """Why a tuned kernel may not run just now, if it may not."""
    if is_lossy and torch.are_deterministic_algorithms_enabled():
        return "lossy_reduction"
    if (setting := _REDUCED_PRECISION.get(output_type)) and not getattr(_matmul, setting):
        if is_lossy:
            return "lossy_reduction"
        # Since 2.10. hipBLASLt does not say whether a kernel splits K, so none is run.
        if not getattr(_matmul, f"{setting}_split_k", True):
            return "split_k"
    if _IS_BATCH_INVARIANT:
        return "batch_invariant"
    # In these two cases the application does not run what the winner has beaten.
    if on_gpu and _C._cuda_tunableop_is_enabled():
        return "tunableop"
    return "overridden" if ("aten/mm/CUDA" if on_gpu else "aten/mm/CPU") in torch.library._impls else None
