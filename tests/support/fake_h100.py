"""Processes in which NVIDIA's bindings are the fake in `tests/cublaslt/fake`.

The fake cannot be taken out of a process again, so tests never install it in their own.
"""

import os
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import pytest

from tests.support import lacking

_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class FakeH100:
    """Python installs the fake as it starts if this folder is on PYTHONPATH."""

    folder: Path

    def variables(self):
        paths = filter(None, [str(self.folder), str(_ROOT), os.environ.get("PYTHONPATH")])
        # BLAS's threads would mostly spin on these small products.
        variables = {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"}
        return {**variables, "GEMMTUNE_RACE_PYTORCH": "0"}  # PyTorch cannot use the fake

    @contextmanager
    def for_children(self):
        """Puts the processes that start within the block on the fake."""
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(self.folder)  # a Tuner makes its child's PYTHONPATH from sys.path
            for name, value in self.variables().items():
                patch.setenv(name, value)
            yield

    @contextmanager
    def process(self):
        """Gives `call(function, *arguments)`, which runs module-level functions in one process."""
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            with self.for_children():
                pool.submit(int).result()  # starts the process
            yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.fixture(scope="session")
def fake_h100(tmp_path_factory):
    if not find_spec("nvmath"):
        lacking("fake_h100", "nvmath-python is not installed: install gemmtune with its `cuda` extra")
    if not shutil.which("g++"):
        lacking("fake_h100", "g++ is not installed")
    folder = tmp_path_factory.mktemp("fake_h100")
    library, source = folder / "libcublasLt.so.13", _ROOT / "tests/cublaslt/fake/algo_check.cpp"
    subprocess.run(["g++", "-shared", "-fPIC", "-o", library, source], check=True)
    (folder / "sitecustomize.py").write_text(
        f"from tests.cublaslt.fake import install\n\ninstall({str(library)!r})\n"
    )
    return FakeH100(folder)
