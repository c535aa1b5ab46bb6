"""`gemmtune worker` as a process. Service restarts and killed workers are in `test_faults.py`."""

import json

import pytest

from gemmtune.cache import Database
from gemmtune.model import Demand, Problem, Settings
from tests.support.server import running_server
from tests.support.waiting import PATIENCE_S, eventually, is_gone, is_tuner, started


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A service that wants tokens: its URL and its database."""
    folder = tmp_path_factory.mktemp("guarded")
    with Database(folder / "db") as database:
        database.tokens.create("first", "admin")
        with running_server(folder, "--no-worker", "--require-token", db=folder / "db") as server:
            yield server.url, database


def test_a_token_is_all_that_it_needs_and_sigterm_hands_its_work_back(guarded):
    url, database = guarded
    _, secret = database.tokens.create("node", "worker")
    with started("worker", "--server", url, "--token", secret, "--device", "cpu") as worker:
        [registered] = eventually(database.workers.all)
        [tuner] = filter(is_tuner, worker.children())
        tuner.suspend()  # so that the problem cannot finish
        problem = Problem(m=8, n=8, k=8, dtype="f32")
        job = database.jobs.submit(registered.target.id, [Demand(problem=problem)], Settings())
        eventually(lambda: database.jobs.get(job.id).running)
        worker.terminate()
        _, log = worker.communicate(timeout=PATIENCE_S)

    assert worker.returncode == 0
    assert is_gone(tuner)
    assert [(item.state, item.attempts) for item in database.jobs.items(job.id)] == [("queued", 0)]
    assert database.jobs.get(job.id).live_workers == 0
    events = [json.loads(line) for line in log.splitlines()]
    assert [event["message"] for event in events] == [
        "worker started",
        "tuning",
        "handed back",
        "worker stopped",
    ]
    assert {event["worker"] for event in events} == {registered.id}
    assert secret not in log


def test_a_token_of_another_role_ends_the_worker(guarded):
    url, database = guarded
    _, secret = database.tokens.create("dashboard", "read")
    with started("worker", "--server", url, "--token", secret, "--device", "cpu") as worker:
        _, log = worker.communicate(timeout=PATIENCE_S)
    assert worker.returncode == 1
    assert "role" in log.splitlines()[-1]
