"""Tuned GEMMs in PyTorch, on CUDA and ROCm builds. Whatever is not tuned goes to PyTorch unchanged."""

from typing import TYPE_CHECKING

# First, because under `gemmtune run` importing PyTorch imports the modules below.
import torch  # noqa: F401

from gemmtune.integrations.torch.clients import client_for, stats
from gemmtune.integrations.torch.comparison import Comparison, compare
from gemmtune.integrations.torch.installation import install, uninstall, use
from gemmtune.integrations.torch.recorder import Recording, record
from gemmtune.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from gemmtune.integrations.torch.functional import bmm, linear, mm
    from gemmtune.integrations.torch.layers import disable, enable

__all__ = [
    "Comparison",
    "Recording",
    "bmm",
    "client_for",
    "compare",
    "disable",
    "enable",
    "install",
    "linear",
    "mm",
    "record",
    "stats",
    "uninstall",
    "use",
]

# These import PyTorch's compiler, which takes a second that `gemmtune run` must not add to every process.
__getattr__ = lazy_exports(__name__, {"functional": "bmm linear mm", "layers": "disable enable"})
