"""Running `gemmtune`: inside the test's process, which is quick, or as a process of its own."""

import io
import json
import subprocess
import sys
from dataclasses import dataclass

import pytest

from gemmtune.cli import main

GEMMTUNE = (sys.executable, "-m", "gemmtune")


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def objects(self):
        """The lines that `--json` printed; fails if stdout holds anything else."""
        return [json.loads(line) for line in self.stdout.splitlines()]

    def expecting(self, status):
        assert self.status == status, f"exit status {self.status}\n{self.stdout}\n{self.stderr}"
        assert "Traceback" not in self.stderr, self.stderr
        return self


@pytest.fixture
def cli(capsys, monkeypatch):
    """`cli("list", "--db", path, status=0, stdin=b"")` asserts the exit status and returns the Outcome."""

    def run(*args, status=0, stdin=b""):
        piped = io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(piped)))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        return Outcome(stop.value.code, *capsys.readouterr()).expecting(status)

    return run


def run_gemmtune(*args, status=0, **options):
    """Like the `cli` fixture, in a new process. `options` go to `subprocess.run`."""
    done = subprocess.run(
        [*GEMMTUNE, *map(str, args)], capture_output=True, text=True, timeout=300, **options
    )
    return Outcome(done.returncode, done.stdout, done.stderr).expecting(status)
