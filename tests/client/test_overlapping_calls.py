"""A `solve` and a refresh in flight at once. Each test delays one real answer while other things happen."""

from contextlib import closing
from itertools import count

import pytest

from gemmtune import Client, Problem
from gemmtune.cache import Database
from gemmtune.client.api import Api
from tests.client.cpu import tuned
from tests.support.server import running_server

_sizes = count(1)


@pytest.fixture(scope="module", params=["service", "database"])
def store(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("overlap")
    if request.param == "service":
        with running_server(folder) as server, Api(server.url) as api:
            yield api
    else:
        with closing(Database(folder / "local.db")) as database:
            yield database


@pytest.fixture
def client(store):
    with Client(store.location, device="cpu", timeout_s=120, refresh_s=86_400) as client:
        yield client


@pytest.fixture
def delay(client, monkeypatch):
    """`delay(method, meanwhile)` calls `meanwhile` between the source's next answer and its arrival."""
    source = client.dispatcher.refresher._source

    def delay(method, meanwhile):
        ask = getattr(source, method)

        def delayed(*arguments):
            monkeypatch.setattr(source, method, ask)
            answer = ask(*arguments)
            meanwhile()
            return answer

        monkeypatch.setattr(source, method, delayed)

    return delay


def add(store):
    """A new problem's result, which the client has not fetched yet."""
    return store.results.add(tuned(Problem.linear(5, 12, next(_sizes), "f32")))


def withdraw(store, client, stored):
    store.results.quarantine(stored.id)
    assert client.refresh()


def test_a_waiting_solve_does_not_bring_back_another_problems_kernel(store, client, delay):
    bad = add(store)
    client.refresh()
    wanted = add(store)
    delay("wait_for", lambda: withdraw(store, client, bad))

    assert client.solve(wanted.problem, wait_s=60)
    assert not client.solve(bad.problem)


def test_an_answer_that_a_quarantine_overtook_is_not_used(store, client, delay):
    bad = add(store)
    delay("wait_for", lambda: withdraw(store, client, bad))

    assert not client.solve(bad.problem, wait_s=60)


def test_a_solved_result_is_withdrawn_although_the_snapshot_is_as_before(store, client):
    bad = add(store)
    assert client.solve(bad.problem, wait_s=60)

    withdraw(store, client, bad)

    assert not client.solve(bad.problem)


def test_two_solves_keep_both_results(store, client, delay):
    first, second = add(store), add(store)
    delay("wait_for", lambda: client.solve(second.problem, wait_s=60))

    assert client.solve(first.problem, wait_s=60)
    assert client.solve(second.problem)


@pytest.mark.parametrize("changed", [True, False])
def test_an_older_snapshot_keeps_a_solved_result_until_the_next_refresh(store, client, delay, changed):
    solved = []

    def solve():
        solved.append(add(store))
        assert client.solve(solved[0].problem, wait_s=60)

    if changed:
        add(store)
    delay("fetch", solve)
    assert client.refresh()
    assert client.solve(solved[0].problem)

    withdraw(store, client, solved[0])
    assert not client.solve(solved[0].problem)
