"""A test that takes `providers`, `real` or `imitated` runs in a process on the rig, with its Providers."""

import subprocess
from pathlib import Path

import pytest

from tests.rocblas.common import shared_providers
from tests.support.rig import GFX1100, WITH_ROCBLAS, InProcess, Rig


@pytest.fixture(scope="session")
def imitation_rig(rig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rocblas")
    (folder / "rocblas/library").mkdir(parents=True)
    (folder / "rocblas/library/TensileLibrary_lazy_gfx1100.dat").write_text("its table")
    source, library = Path(__file__).with_name("imitation.cpp"), folder / "librocblas.so.5"
    options = f"-std=c++17 -shared -fPIC -D__HIP_PLATFORM_AMD__ -idirafter {rig.path}/sys/usr/include".split()
    subprocess.run(["g++", *options, source, rig.path / "lib/libamdhip64.so", "-o", library], check=True)
    return Rig(rig.path, {**GFX1100, **WITH_ROCBLAS, "GEMMTUNE_ROCBLAS_FILE": library})


@pytest.fixture(scope="session")
def _processes(request, tmp_path_factory):
    """Gives the one process of a rig, by the name of its fixture."""
    started = {}

    def process_of(name):
        if name not in started:
            folder = tmp_path_factory.mktemp(name)
            process = request.getfixturevalue(name).process(faults=folder / "faults", log=folder / "log")
            started[name] = InProcess(process.__enter__(), shared_providers)
            request.addfinalizer(lambda: process.__exit__(None, None, None))
        return started[name]

    return process_of


@pytest.fixture(params=["imitation_rig", "rocblas_4_rig", "rocblas_5_rig"])
def providers(request, _processes):
    return _processes(request.param)


@pytest.fixture(params=["rocblas_4_rig", "rocblas_5_rig"])
def real(request, _processes):
    return _processes(request.param)


@pytest.fixture
def imitated(_processes):
    return _processes("imitation_rig")
