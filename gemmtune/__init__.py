"""A GEMM autotuner: measure the library's kernels, cache the winner, validate it where it runs."""

from typing import TYPE_CHECKING, Any

from gemmtune.errors import GemmtuneError

if TYPE_CHECKING:
    from gemmtune.client import Client
    from gemmtune.model import Problem, Result, Solution, Target

__version__ = "0.1.0"
__all__ = ["Client", "GemmtuneError", "Problem", "Result", "Solution", "Target"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `gemmtune --help` pays for neither pydantic nor NumPy.
    from importlib import import_module

    if name not in __all__:
        raise AttributeError(f"module 'gemmtune' has no attribute {name!r}")
    return getattr(import_module("gemmtune.client" if name == "Client" else "gemmtune.model"), name)
