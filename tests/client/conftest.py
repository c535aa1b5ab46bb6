import socket

import pytest

from gemmtune import Client
from gemmtune.client.snapshot_files import (
    write_snapshot,
)
from gemmtune.errors import LibraryError
from gemmtune.model.snapshot import Snapshot
from gemmtune.tuner.backends.cpu.plan import CpuKernel, CpuPlan
from tests.client.cpu import TUNED


@pytest.fixture
def client_with(tmp_path):
    """Makes a CPU client whose source is a snapshot file of the given results."""
    clients = []

    def make(*results, **options):
        path = tmp_path / f"snapshot-{len(clients)}.jsonl"
        write_snapshot(Snapshot.of(results), path)
        clients.append(Client(path, device="cpu", **options))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


@pytest.fixture
def silent_url():
    """It takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def refusing_url():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def launched(monkeypatch):
    """The names of the solutions that the CPU backend has run."""
    names, run = [], CpuPlan.run

    def spy(plan, recipe, *pointers):
        names.append(recipe.name)
        run(plan, recipe, *pointers)

    monkeypatch.setattr(CpuPlan, "run", spy)
    return names


@pytest.fixture
def tuned_launch_fails(monkeypatch):
    launch = CpuKernel.launch

    def fail_if_tuned(kernel, *arguments):
        if kernel.solution.name == TUNED:
            raise LibraryError("status 13")
        launch(kernel, *arguments)

    monkeypatch.setattr(CpuKernel, "launch", fail_if_tuned)
