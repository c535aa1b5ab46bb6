"""What the template may use on each kind of GPU, and what Triton calls it."""

import re
from dataclasses import dataclass
from typing import Literal, Self

from gemmtune.errors import DeviceUnavailable
from gemmtune.model import DType

_OCP: tuple[DType, ...] = ("f8e4m3", "f8e5m2")
# For one block, in KiB, by compute capability. NVIDIA's other GPUs since Ampere allow 99.
_NVIDIA_SHARED_KIB = {80: 163, 87: 163, 90: 227, 100: 227, 103: 227}
_AMD: dict[str, tuple[int, tuple[DType, ...]]] = {
    "gfx90a": (64, ()),
    "gfx942": (64, ("f8e4m3fnuz", "f8e5m2fnuz")),
    "gfx950": (160, _OCP),
}


@dataclass(frozen=True, slots=True)
class Architecture:
    name: str
    platform: Literal["cuda", "hip"]
    warp_threads: int
    shared_bytes: int
    fp8_types: tuple[DType, ...]
    # It has the tensor memory accelerator, and can start a kernel while the one before is still running.
    is_hopper_or_later: bool = False
    largest_cluster: int = 1

    @property
    def has_loaders(self) -> bool:
        """Whether it runs the Hopper template. Later GPUs have other instructions for their tensor cores."""
        return self.name == "sm_90"

    @classmethod
    def of(cls, arch: str) -> Self:
        """From a target's `arch`. Raises DeviceUnavailable."""
        name = arch.partition(":")[0]
        if name in _AMD:
            shared_kib, fp8_types = _AMD[name]
            return cls(name, "hip", 64, shared_kib << 10, fp8_types)
        if (match := re.fullmatch(r"sm_(\d+)", name)) and (capability := int(match[1])) >= 80:
            shared_bytes = _NVIDIA_SHARED_KIB.get(capability, 99) << 10
            fp8_types = _OCP if capability >= 89 else ()
            largest_cluster = 1 if capability < 90 else 16 if capability < 110 else 8
            return cls(name, "cuda", 32, shared_bytes, fp8_types, capability >= 90, largest_cluster)
        raise DeviceUnavailable(f"its template is for sm_80 and later, {', '.join(_AMD)}, not for {name}")
