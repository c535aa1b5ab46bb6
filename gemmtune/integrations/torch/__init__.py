"""Tuned GEMMs in PyTorch, on CUDA and ROCm builds. Whatever is not tuned goes to PyTorch unchanged."""

from gemmtune.integrations.torch.clients import client_for
from gemmtune.integrations.torch.eager import use
from gemmtune.integrations.torch.functional import bmm, linear, mm
from gemmtune.integrations.torch.layers import disable, enable
from gemmtune.integrations.torch.recorder import Recording, record

__all__ = ["Recording", "bmm", "client_for", "disable", "enable", "linear", "mm", "record", "use"]
