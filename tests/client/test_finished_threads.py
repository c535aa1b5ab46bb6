"""What becomes of the handles and workspace of a thread that has ended."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from gemmtune.client.stream_contexts import MAX_UNOWNED, StreamContext
from gemmtune.tuner.backends.cpu.runtime import HostRuntime
from tests.client.cpu import LAYER, run_layer, tuned

THREADS = MAX_UNOWNED + 3


@pytest.fixture
def events(monkeypatch):
    seen, close = [], StreamContext.close
    monkeypatch.setattr(StreamContext, "close", lambda context: (seen.append("free"), close(context)))
    return seen


def in_threads_that_end(work):
    """All are alive at once, so each has a number of its own."""
    together = Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda _: (work(), together.wait())[0], range(THREADS)))


def test_all_but_a_few_are_freed_at_the_next_call(client_with, events):
    client = client_with(tuned())
    in_threads_that_end(lambda: run_layer(client))
    assert events == []

    run_layer(client)
    run_layer(client)

    assert events == ["free"] * 3
    assert client.stats().hits == THREADS + 2
    client.close()
    assert events.count("free") == THREADS + 2  # this thread's and the spare too


def test_a_new_thread_with_an_old_number_must_bind_again(client_with):
    client = client_with(tuned())

    def bind():
        prepared = client.dispatcher.bind(LAYER, 0)
        assert prepared.is_current
        return prepared

    assert not any(prepared.is_current for prepared in in_threads_that_end(bind))


def test_nothing_is_freed_during_a_capture(client_with, events, monkeypatch):
    client = client_with(tuned())
    in_threads_that_end(lambda: run_layer(client))
    monkeypatch.setattr(HostRuntime, "is_capturing", lambda _, stream: stream == 5)
    client.dispatcher.context(5)
    # As the null stream answers while another thread captures.
    monkeypatch.setattr(HostRuntime, "is_capturing", lambda _, stream: stream == 0)
    client.dispatcher.context(6)

    assert events == []


def test_what_a_graph_points_to_outlives_its_thread(client_with, events):
    client = client_with(tuned())

    def run_and_capture():
        run_layer(client)
        client.dispatcher.contexts.get(0, capturing=True)

    in_threads_that_end(run_and_capture)
    run_layer(client)
    assert events == []

    client.release(0, graphs_destroyed=True)
    assert events == ["free"] * (THREADS + 1)
