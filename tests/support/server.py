"""`gemmtune serve` as a real process on a free port."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest


@dataclass(frozen=True)
class Server:
    url: str
    db: str
    process: subprocess.Popen
    log_path: Path

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def log(self):
        return self.log_path.read_text()

    def stop(self):
        """Send SIGTERM and return the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(timeout=60)
        finally:
            self.process.kill()


@contextmanager
def running_server(folder, *options, db=None, port=0, env=None):
    """A server that answers. Without `options` it has no worker; without `db`, a new SQLite file."""
    folder.mkdir(parents=True, exist_ok=True)
    db = str(db or folder / "gemmtune.db")
    log_path = folder / "server.log"
    command = [sys.executable, "-m", "gemmtune", "serve", "--json", "--db", db, "--port", str(port)]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GEMMTUNE_")}
    with (
        log_path.open("a") as log,
        subprocess.Popen(
            [*command, *(options or ["--no-worker"])],
            stdout=subprocess.PIPE,
            stderr=log,
            env={**inherited, **(env or {})},
        ) as process,
    ):
        announcement = process.stdout.readline()
        assert announcement, f"the server did not start:\n{log_path.read_text()}"
        server = Server(f"http://127.0.0.1:{json.loads(announcement)['port']}", db, process, log_path)
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture
def start_server(tmp_path):
    """Start servers of this test's own; takes what `running_server` takes after its folder."""
    numbers = count()
    with ExitStack() as stack:
        yield lambda *options, **more: stack.enter_context(
            running_server(tmp_path / f"server-{next(numbers)}", *options, **more)
        )


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server without a worker for the whole run. Tests keep apart by using targets of their own."""
    with running_server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(scope="session")
def tuning_server(tmp_path_factory):
    """One server with a quick CPU worker for the whole run. Tests keep apart by their problems."""
    folder = tmp_path_factory.mktemp("tuning-server")
    with running_server(folder, "--device", "cpu", "--budget", "0.2") as running:
        yield running
