"""Naming devices, finding them, and opening them. A backend is imported only when used."""

import os
import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Literal, Protocol, cast

from gemmtune.errors import DeviceUnavailable
from gemmtune.tuner.backends.protocols import Library, Runtime

Kind = Literal["hip", "cuda", "cpu"]
GPU_KINDS: tuple[Kind, ...] = ("hip", "cuda")

_MODULES = {"hip": "hipblaslt", "cuda": "cublaslt", "cpu": "cpu"}
_MISSING_BINDING = {"hip": "AMD GPUs need hip-python 10 or later: install gemmtune with its `rocm` extra"}
_DRIVER_FILES = {"hip": "/dev/kfd", "cuda": "/dev/nvidiactl"}
_VISIBILITY = {
    "hip": ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "cuda": ("CUDA_VISIBLE_DEVICES",),
}
_SPELLING = re.compile(r"/?(?:device:)?(cpu|cuda|hip|rocm|gpu)?:?(\d{1,4})?")


@dataclass(frozen=True, slots=True)
class Device:
    kind: Kind
    index: int = 0

    def __str__(self) -> str:
        return "cpu" if self.kind == "cpu" else f"{self.kind}:{self.index}"


class _Backend(Protocol):
    """What each backend's package exports. Each function raises DeviceUnavailable."""

    def count_devices(self) -> int: ...

    def open_runtime(self, index: int) -> Runtime: ...

    def open_library(self, runtime: Runtime) -> Library:
        """`runtime` is one that this backend opened."""


def open_runtime(device: Device) -> Runtime:
    return _backend(device.kind).open_runtime(device.index)


def open_library(device: Device, runtime: Runtime | None = None) -> Library:
    """A new handle on the device's Lt library. A copy that this process has loaded is preferred."""
    return _backend(device.kind).open_library(runtime or open_runtime(device))


def count_devices(kind: Kind) -> int:
    """The devices that the visible-device variables leave."""
    return _backend(kind).count_devices()


def find_devices(spelling: str | int = "auto") -> list[Device]:
    """The devices meant by `auto`, `all`, `cpu`, `0`, `cuda:0`, `GPU:0`, `hip:0` or a comma list."""
    if names := parse_device_names(spelling):
        return list(dict.fromkeys(map(_named, names)))
    found = _gpus() or [Device("cpu")]
    return found if str(spelling).strip().lower() == "all" else found[:1]


def parse_device_names(spelling: str | int) -> list[re.Match[str]]:
    """Checks a spelling without starting a driver. `auto` and `all` name no device."""
    text = str(spelling).strip().lower()
    names = []
    for part in [] if text in ("auto", "all") else map(str.strip, text.split(",")):
        if not (part and (name := _SPELLING.fullmatch(part))):
            raise DeviceUnavailable(f"{part!r} is not a device; use auto, all, cpu, cuda:0 or hip:0")
        names.append(name)
    return names


def _named(name: re.Match[str]) -> Device:
    text, word, index = name[0], name[1], int(name[2] or 0)
    if word == "cpu":
        return Device("cpu")
    present = _of_kind("hip") if word in ("hip", "rocm") else _gpus()
    if word == "cuda" and (not present or present[-1].kind == "cuda"):
        present = _of_kind("cuda")  # otherwise there are AMD GPUs alone, which PyTorch calls `cuda` too
    if index >= len(present):
        raise DeviceUnavailable(f"there is no device {text}: this process sees {len(present)} such GPU(s)")
    return present[index]


def _of_kind(kind: Kind) -> list[Device]:
    return [Device(kind, index) for index in range(count_devices(kind))]


def _gpus() -> list[Device]:
    found: list[Device] = []
    failure = None
    for kind in GPU_KINDS:
        try:
            found += _of_kind(kind)
        except DeviceUnavailable as error:
            if seems_present(kind):
                failure = error
    if failure and not found:
        raise DeviceUnavailable(
            f"a GPU is present but unusable ({failure}); ask for the device `cpu` to go without"
        )
    return found


def seems_present(kind: Kind) -> bool:
    hidden = any(os.environ.get(name) in ("", "-1") for name in _VISIBILITY[kind])
    return not hidden and Path(_DRIVER_FILES[kind]).exists()


def _backend(kind: Kind) -> _Backend:
    try:
        return cast(_Backend, import_module(f"gemmtune.tuner.backends.{_MODULES[kind]}"))
    except ImportError as error:
        raise DeviceUnavailable(
            f"{_MISSING_BINDING.get(kind, 'cannot load the backend')} ({error})"
        ) from error
