"""The real hipBLASLt over a stand-in HIP runtime: `rig` is Debian sid's, and `newer_rig` experimental's.
`mi300x_rig` is the newer one posing as an MI300X.

A process can hold only one library and one architecture, so tests never load it themselves.
"""

import inspect
import os
import re
import subprocess
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import lacking

_RIGS = Path(os.environ.get("GEMMTUNE_TEST_RIGS") or Path(__file__).parents[2] / ".rig")
# Debian has fp8 kernels only for this architecture.
GFX1201 = {"arch": "gfx1201", "cus": 32}
# Its tables are small: a process starts seconds sooner than on the usual gfx90a, and a search is short.
GFX1100 = {"arch": "gfx1100", "cus": 48}
WITH_ROCBLAS = {"GEMMTUNE_DISABLED_PROVIDERS": "repack,triton"}
# Each of hipBLASLt's kernels wants more workspace than there is, and is the slower for it. So rocBLAS wins.
SLOW_LT = {"stream_k": f"{1 << 40}@"}


class Launch(NamedTuple):
    kernel: str
    work_groups: int
    virtual_ns: int
    device: int


class Gemms(NamedTuple):
    indices: list[int]  # sorted; the solution that hipBLASLt logged for each call
    virtual_us: float  # of all their kernels


@dataclass(frozen=True)
class Rig:
    path: Path
    usual_settings: dict = field(default_factory=dict)

    def variables(self, **settings):
        """`arch="gfx1201"` sets FAKEHIP_ARCH, and so on. Upper-case names are passed as they are."""
        settings = {**self.usual_settings, **settings}
        named = {name if name.isupper() else f"FAKEHIP_{name.upper()}": settings[name] for name in settings}
        return {name: str(value) for name, value in {"ROCM_PATH": self.path, **named}.items()}

    def env(self, **settings):
        """A whole environment, for `subprocess`."""
        return {**os.environ, **self.variables(**settings)}

    def use(self, monkeypatch, **settings):
        """Put every child process that starts from now on, such as a Tuner's, on the rig."""
        for name, value in self.variables(**settings).items():
            monkeypatch.setenv(name, value)

    @contextmanager
    def process(self, **settings):
        """Gives `call(function, *arguments)`, which runs module-level functions in one process."""
        start = {"initializer": _set_variables, "initargs": (self.variables(**settings),)}
        with ProcessPoolExecutor(1, get_context("spawn"), **start) as pool:
            yield lambda function, *arguments: pool.submit(function, *arguments).result()

    def call(self, function, *arguments, **settings):
        """Run a module-level function in a new process."""
        with self.process(**settings) as call:
            return call(function, *arguments)

    def bench(self, arguments, **settings):
        """What hipblaslt-bench prints."""
        command = [self.path / "bin/hipblaslt-bench", *arguments.split()]
        return subprocess.check_output(command, env=self.env(**settings), text=True)


class InProcess(NamedTuple):
    """As a fixture's value, it moves the test into a `Rig.process`, where the test gets `make()` instead."""

    call: Callable
    make: Callable


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    arguments = {name: pyfuncitem.funcargs.get(name) for name in inspect.signature(pyfuncitem.obj).parameters}
    name = next((name for name, value in arguments.items() if isinstance(value, InProcess)), None)
    if name is None:
        return None
    call, make = arguments.pop(name)
    call(_run_test, pyfuncitem.obj, name, make, arguments)
    return True


def _run_test(test, name, make, arguments):
    try:
        test(**{name: make()}, **arguments)
    except pytest.fail.Exception as failure:  # it cannot be pickled
        raise AssertionError(str(failure)) from failure


def read_launches(log):
    """The launches in the file named by the setting `log`."""
    rows = [line.split("\t") for line in log.read_text().splitlines()] if log.exists() else []
    return [Launch(kernel, *map(int, numbers)) for kernel, *numbers in rows]


class GemmLogs:
    """Shows which GEMMs another program runs on the rig, if it is started with `settings`."""

    def __init__(self, folder):
        self._calls, self._launches = folder / "calls.log", folder / "launches.tsv"
        self._calls.write_text("")
        self._launches.write_text("")
        self.settings = {"HIPBLASLT_LOG_MASK": 32, "HIPBLASLT_LOG_FILE": self._calls, "log": self._launches}

    def read(self):
        indices = sorted(map(int, re.findall(r"--solution_index (\d+)", self._calls.read_text())))
        kernels = [launch for launch in read_launches(self._launches) if launch.kernel.startswith("Cijk")]
        return Gemms(indices, sum(launch.virtual_ns for launch in kernels) / 1000)


def gemms_of(results):
    """What running each of the results from `tune --json` once gives."""
    # The stand-in's time is a hash of the kernel and its grid, so it identifies what was launched.
    virtual_us = pytest.approx(sum(result["time_us"] for result in results), abs=0.002 * len(results))
    return Gemms(sorted(result["solution"]["index"] for result in results), virtual_us)


def read_trace(trace):
    """(call, stream) for each line of the file named by the setting `trace`. The null stream is 0."""
    return [(call, int(stream)) for call, stream in map(str.split, trace.read_text().splitlines())]


def _set_variables(variables):
    os.environ.update(variables)


def built_folder(name, part="rig"):
    """A folder that `make rig-NAME` has finished."""
    if not (_RIGS / name / "SOURCES").exists():
        lacking(part, f"{_RIGS / name} is not built: run `make rig-{name}`")
    return _RIGS / name


def _with_rocblas(suite, **settings):
    """The rig of that suite with its real rocBLAS, which is not part of `make rig`."""
    _find(suite)
    path = built_folder(f"rocblas-{suite}", part="rocblas")
    return Rig(path, {**WITH_ROCBLAS, **settings})


def _find(suite):
    if not find_spec("rocm"):
        lacking("rig", "hip-python is not installed: install gemmtune with its `rocm` extra")
    return Rig(built_folder(suite))


@pytest.fixture(scope="session")
def rig():
    return _find("sid")


@pytest.fixture(scope="session")
def newer_rig():
    return _find("experimental")


@pytest.fixture(scope="session")
def mi300x_rig(newer_rig):
    device = {"name": "AMD Instinct MI300X", "arch": "gfx942:sramecc+:xnack-", "cus": 304}
    return Rig(newer_rig.path, {**device, "HIPBLASLT_TENSILE_LIBPATH": built_folder("mi300x") / "library"})


@pytest.fixture(scope="session")
def rocblas_4_rig():
    return _with_rocblas("sid")


@pytest.fixture(scope="session")
def rocblas_5_rig(mi300x_rig):
    """Its hipBLASLt poses as an MI300X's, and its rocBLAS has that GPU's real tables."""
    return _with_rocblas("experimental", **mi300x_rig.usual_settings)
