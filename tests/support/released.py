"""Copies of gemmtune that run as processes of their own: release 0.1.0, and this checkout.

The release is kept as an archive, so that the tests need neither git's history nor a network. It was made by

    git archive 47cec4b gemmtune cache service tuner | xz > tests/released/gemmtune-0.1.0.tar.xz
"""

import json
import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

# pytest loads these two as plugins after this module, when it is too late to rewrite their assertions.
pytest.register_assert_rewrite("tests.support.server", "tests.support.waiting")

from tests.support.cli import Outcome, run_gemmtune  # noqa: E402
from tests.support.server import running_server  # noqa: E402
from tests.support.waiting import started  # noqa: E402

CHECKOUT = Path(__file__).parents[2]
ARCHIVE = CHECKOUT / "tests" / "released" / "gemmtune-0.1.0.tar.xz"

_WHERE_FROM = """
import importlib.util, json
packages = ["gemmtune", "gemmtune.cache", "gemmtune.service", "gemmtune.tuner"]
print(json.dumps([importlib.util.find_spec(name).origin for name in packages]))
"""


@dataclass(frozen=True)
class Release:
    """A copy of gemmtune. `root` holds gemmtune/, cache/, service/ and tuner/."""

    root: Path

    def __post_init__(self):
        # An installed gemmtune that stood in for this one would make every comparison pass.
        for origin in self.python(_WHERE_FROM):
            assert Path(origin).resolve().is_relative_to(self.root.resolve()), f"{origin} is not in {self}"

    @property
    def env(self):
        """The environment in which `import gemmtune` finds this copy, in any working folder."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GEMMTUNE_")}
        return {**inherited, "PYTHONPATH": str(self.root.resolve()), "PYTHONSAFEPATH": "1"}

    def run(self, *args, status=0):
        """Run a command, assert its exit status and return the Outcome."""
        return run_gemmtune(*args, status=status, env=self.env)

    def python(self, script, *args):
        """Run a script, given as its text or as a Path, and return the JSON that it prints."""
        source = [script] if isinstance(script, Path) else ["-c", script]
        command = [sys.executable, *source, *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=self.env)
        return json.loads(Outcome(done.returncode, done.stdout, done.stderr).expecting(0).stdout)

    def started(self, *args):
        """A command in the background, for a `with` block."""
        return started(*args, env=self.env)

    def server(self, folder, *options, db=None):
        """This copy's service, for a `with` block. See `running_server`."""
        return running_server(folder, *options, db=db, env=self.env)


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """gemmtune 0.1.0."""
    root = tmp_path_factory.mktemp("released")
    with tarfile.open(ARCHIVE) as archive:
        # Python has the filter from 3.11.4 on, and from 3.12 on warns if none is chosen.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(root)
    return Release(root)


@pytest.fixture(scope="session")
def today():
    """The code in this checkout."""
    return Release(CHECKOUT)
