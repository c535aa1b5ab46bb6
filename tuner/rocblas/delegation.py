"""Where rocBLAS passes its GEMMs on to hipBLASLt. An index then means one of hipBLASLt's kernels."""

import os

VARIABLE = "ROCBLAS_USE_HIPBLASLT"
_DELEGATING_ARCHS = ("gfx12", "gfx950")


def delegates_by_default(arch: str) -> bool:
    return arch.startswith(_DELEGATING_ARCHS)


def delegates(arch: str) -> bool:
    """In this process. Like rocBLAS, this takes any value that does not start with 1 for a no."""
    chosen = os.environ.get(VARIABLE)
    return delegates_by_default(arch) if chosen is None else chosen.startswith("1")
