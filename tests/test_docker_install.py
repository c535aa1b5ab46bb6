"""`docker/install.sh` in an image of stubs, where the commands that install only log their arguments."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

_SCRIPT = Path(__file__).parents[1] / "docker/install.sh"
# One program for python3, uv, the new environment's python and the installed gemmtune.
_STUB = """#!/bin/sh
put() { mkdir -p "$(dirname "$1")" && cp "$0" "$1"; }
case "${0##*/} $*" in
"python3 -c"*version_info*) exit "$IS_OLD" ;;
"python3 -c"*) exec "$REAL_PYTHON" "$@" ;;
"python3 -m pip"*" uv") put "$6/bin/uv" ;;
"uv run"*) for last; do :; done; put "$last/bin/python" ;;
"python -m pip"*) put "${0%/*}/gemmtune" ;;
"gemmtune "*) env | grep -E '^(GEMMTUNE_.*_FILE|PYTHONPATH)=' ;;
esac
echo "${0##*/} $*"
"""
_TORCH = "import mmap; file = open({!r}); held = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ); print(1)"


@pytest.fixture
def install(tmp_path):
    (tmp_path / "stubs").mkdir()
    for name in ("python3", "groupadd", "useradd"):
        (tmp_path / "stubs" / name).write_text(_STUB)
        (tmp_path / "stubs" / name).chmod(0o755)

    def run(extra, library_name, *, is_old):
        (library := tmp_path / library_name).write_text("mapped, as a loaded library is")
        (tmp_path / "torch.py").write_text(_TORCH.format(str(library)))
        env = {
            "PATH": os.pathsep.join([str(tmp_path / "stubs"), os.defpath]),
            "PYTHONPATH": str(tmp_path),
            "REAL_PYTHON": sys.executable,
            "IS_OLD": str(int(is_old)),
        }
        return subprocess.check_output(["sh", _SCRIPT, extra, tmp_path / "prefix"], env=env, text=True)

    return run


@pytest.mark.parametrize(
    ("extra", "library", "variable"),
    [
        ("rocm", "libhipblaslt.so.1.2", "GEMMTUNE_HIPBLASLT_FILE"),
        ("cuda", "libcublasLt.so.13", "GEMMTUNE_CUBLASLT_FILE"),
    ],
)
def test_beside_an_old_python_the_command_names_the_applications_library(
    install, tmp_path, extra, library, variable
):
    assert f".whl[{extra}]\ngroupadd" in install(extra, library, is_old=True)
    env = {"PATH": os.defpath, "PYTHONPATH": "the application's"}
    printed = subprocess.check_output([tmp_path / "prefix/bin/gemmtune", "doctor"], env=env, text=True)
    assert printed.splitlines() == [f"{variable}={tmp_path / library}", "gemmtune doctor"]


def test_a_recent_python_is_used_itself_with_bindings_for_its_cuda(install, tmp_path):
    first = install("cuda", "libcublasLt.so.12", is_old=False).splitlines()[0]
    assert first.startswith("python3 -m pip install")
    assert first.endswith(".whl[cuda] cuda-bindings<13")
    assert not (tmp_path / "prefix").exists()
