"""NumPy's BLAS in the place of an Lt library. Its solutions vary threads, operand order and splitting."""

import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from gemmtune.model import Problem, Target
from gemmtune.tuner.backends.cpu.plan import CpuPlan, blas_libraries
from gemmtune.tuner.backends.cpu.runtime import HostRuntime


class CpuLibrary:
    def __init__(self, runtime: HostRuntime) -> None:
        self.runtime = runtime
        self.target = _target()

    def plan(self, problem: Problem) -> CpuPlan:
        return CpuPlan(problem, self.target.compute_units)

    def close(self) -> None:
        """There is no handle to release."""


def count_devices() -> int:
    return 1


def open_runtime(index: int) -> HostRuntime:
    return HostRuntime()


def open_library(runtime: HostRuntime) -> CpuLibrary:
    return CpuLibrary(runtime)


@cache
def _target() -> Target:
    blas: dict[str, str] = next((library.info() for library in blas_libraries()), {})
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return Target(
        backend="cpu",
        version=f"numpy-{np.__version__}",
        revision=f"{blas.get('internal_api', 'unknown')}-{blas.get('version', 'unknown')}",
        arch=":".join(filter(None, [platform.machine(), blas.get("architecture")])),
        device_name=_processor_name(),
        compute_units=cores or 1,
    )


def _processor_name() -> str:
    with suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1]
    return platform.processor() or "CPU"
