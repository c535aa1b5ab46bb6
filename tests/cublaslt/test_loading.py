"""Which files NVIDIA's real bindings end up with. Each library here answers only for its version."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.usefixtures("fake_h100")  # only for its checks that the bindings and g++ are there

_PRINT_VERSION = "print(library._load()[0], 'torch' in sys.modules)"
_CUDA_12, _CUDA_13 = "nvidia/cublas/lib/libcublasLt.so.12", "nvidia/cu13/lib/libcublasLt.so.13"


def _compile(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["g++", "-xc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-"]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for name, version in ((_CUDA_12, 120804), (_CUDA_13, 130100)):
        _compile(folder / name, f"long cublasLtGetVersion(void) {{ return {version}; }}")
    _compile(folder / "libcuda.so.1", "int cuDriverGetVersion(int* version) { *version = 13000; return 0; }")
    return folder


@pytest.fixture
def last_line(wheels, tmp_path):
    """What a statement prints last, or its error, beside both wheels and a PyTorch for one CUDA."""

    def run(statement, cuda_line="cuda: Optional[str] = '13.0'", **variables):
        (tmp_path / "nvidia").symlink_to(wheels / "nvidia")
        (tmp_path / "torch").mkdir()
        (tmp_path / "torch/__init__.py").touch()
        (tmp_path / "torch/version.py").write_text(f"debug = False\n{cuda_line}\nhip = None\n")
        program = f"import ctypes, sys; from gemmtune.tuner.backends.cublaslt import library; {statement}"
        paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]), "LD_LIBRARY_PATH": str(wheels)}
        env = {**os.environ, **paths, **variables}
        done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
        return (done.stderr if done.returncode else done.stdout).splitlines()[-1]

    return run


@pytest.mark.parametrize(
    ("cuda_line", "version"),
    [("cuda: Optional[str] = '12.8'", 120804), ("cuda = '13.0'", 130100), ("cuda = None", 130100)],
)
def test_of_two_wheels_the_one_for_pytorchs_cuda_is_loaded(last_line, cuda_line, version):
    assert last_line(_PRINT_VERSION, cuda_line) == f"{version} False"


def test_a_named_file_comes_before_pytorchs(last_line, wheels):
    assert last_line(_PRINT_VERSION, GEMMTUNE_CUBLASLT_FILE=str(wheels / _CUDA_12)) == "120804 False"


@pytest.mark.parametrize("name", ["nvidia/cublas/lib", "libcublasLt.so.12", sys.executable])
def test_a_name_that_is_not_the_library_is_refused(last_line, wheels, name):
    error = last_line(_PRINT_VERSION, GEMMTUNE_CUBLASLT_FILE=str(wheels / name))
    assert "DeviceUnavailable: GEMMTUNE_CUBLASLT_FILE must name the application's libcublasLt.so" in error


def test_a_named_file_is_refused_in_a_process_that_uses_another(last_line, wheels):
    statement = f"ctypes.CDLL({str(wheels / _CUDA_13)!r}); {_PRINT_VERSION}"
    assert "has already loaded" in last_line(statement, GEMMTUNE_CUBLASLT_FILE=str(wheels / _CUDA_12))


def test_a_driver_from_before_cuda_12_is_not_taken_for_a_missing_one(last_line):
    error = last_line("library.count_devices()")  # like such a driver, this one lacks cuGetProcAddress_v2
    assert error.endswith("the NVIDIA driver is older than CUDA 12; install R525 or later")
