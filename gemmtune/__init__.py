"""A GEMM autotuner: measure the library's kernels, cache the winner, validate it where it runs."""

from typing import TYPE_CHECKING

from gemmtune.errors import GemmtuneError
from gemmtune.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from gemmtune.client import Client
    from gemmtune.model import Problem, Result, Solution, Target

__version__ = "0.2.0"
__all__ = ["Client", "GemmtuneError", "Problem", "Result", "Solution", "Target"]

# So that `gemmtune --help` pays for neither pydantic nor NumPy.
__getattr__ = lazy_exports(__name__, {"client": "Client", "model": "Problem Result Solution Target"})
