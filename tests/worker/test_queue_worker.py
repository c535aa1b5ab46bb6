"""The worker's loop against a real queue."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest

from gemmtune.cache import Database
from gemmtune.errors import DatabaseUnavailable, Refused, Untunable, WrongIncumbent
from gemmtune.model import Worker
from gemmtune.worker.queue_worker import QueueWorker
from tests.factories import MI300X
from tests.support.waiting import PATIENCE_S, eventually
from tests.worker.scripted import ScriptedTuner, demands, layer

WORKER = Worker(id="ours", target=MI300X)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Its leases are short so that heartbeats are frequent; with one worker, none is taken over."""
    with Database(tmp_path / "queue.db") as database:
        monkeypatch.setattr(database.queue, "claim", partial(database.queue.claim, lease_s=0.1))
        monkeypatch.setattr("gemmtune.model.retry._FIRST_REST_S", 0.01)
        database.targets.add(MI300X)
        yield database


@contextmanager
def working(store, tuner):
    shift = QueueWorker(store.queue, store.workers, tuner, WORKER)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(shift.work)
        try:
            yield shift
        finally:
            shift.stop()
        running.result(PATIENCE_S)


def submit(store, *sizes):
    return store.jobs.submit(MI300X.id, demands(*map(layer, sizes)))


def ending(store, job):
    eventually(lambda: store.jobs.get(job.id).is_finished)
    return store.jobs.get(job.id)


def hang_on_the_first(tuner, problem):
    if len(tuner.calls) == 1:
        tuner.hang()


def test_a_worker_is_listed_while_it_works_and_signs_off(store):
    job = submit(store, 1, 2)
    with working(store, ScriptedTuner()):
        assert ending(store, job).done == 2
        assert [worker.id for worker in store.workers.all() if worker.live] == ["ours"]
    assert not any(worker.live for worker in store.workers.all())


def test_cancelled_work_is_stopped_and_the_worker_goes_on(store):
    cancelled = submit(store, 1)
    with working(store, tuner := ScriptedTuner(before=hang_on_the_first)):
        assert tuner.hanging.wait(PATIENCE_S)
        store.jobs.cancel(cancelled.id)
        assert ending(store, submit(store, 2)).state == "done"
    assert store.results.lookup(MI300X.id, [layer(1)]) == [None]


def test_stopping_hands_the_problem_back_at_no_cost(store):
    job = submit(store, 1)
    with working(store, tuner := ScriptedTuner(before=hang_on_the_first)):
        assert tuner.hanging.wait(PATIENCE_S)
    assert [(item.state, item.attempts) for item in store.jobs.items(job.id)] == [("queued", 0)]


def test_a_result_is_dropped_when_another_worker_took_the_problem_over(store, monkeypatch):
    def lose_the_lease(tuner, problem):
        if problem == layer(1):
            eventually(lambda: store.queue.claim(Worker(id="rival", target=MI300X), lease_s=600))

    monkeypatch.setattr(store.queue, "renew", lambda lease: None)  # heartbeats that never arrive
    submit(store, 1)
    with working(store, tuner := ScriptedTuner(before=lose_the_lease)):
        eventually(lambda: any(worker.working_on for worker in store.workers.all() if worker.id == "rival"))
        assert ending(store, submit(store, 2)).state == "done"
    assert tuner.problems == [layer(1), layer(2)]
    assert store.results.lookup(MI300X.id, [layer(1)]) == [None]


@pytest.mark.parametrize("reply_lost", [False, True])
def test_a_finished_result_is_kept_until_it_is_delivered_once(store, monkeypatch, reply_lost):
    finish, tries = store.queue.finish, []

    def flaky(lease, result):
        tries.append(result)
        if len(tries) > 1 or reply_lost:
            finish(lease, result)
        if len(tries) == 1:
            raise DatabaseUnavailable("restarting")

    monkeypatch.setattr(store.queue, "finish", flaky)
    job = submit(store, 1, 2)
    with working(store, tuner := ScriptedTuner()):
        assert ending(store, job).state == "done"
    assert (len(tuner.calls), len(tries)) == (2, 3)
    assert len(store.results.history(MI300X.id, layer(1))) == 1


@pytest.mark.parametrize(
    ("fault", "attempts"),
    [
        (Untunable("no_solution", "it went wrong"), 1),
        (Untunable("out_of_memory", "it went wrong"), 5),
        (ZeroDivisionError("it went wrong"), 5),
    ],
)
def test_a_failure_is_reported_with_its_reason_and_retried_only_if_it_may_pass(store, fault, attempts):
    def fail(tuner, problem):
        raise fault

    job = submit(store, 1)
    with working(store, tuner := ScriptedTuner(before=fail)):
        assert "it went wrong" in ending(store, job).error
    assert len(tuner.calls) == attempts


def test_a_result_that_the_service_refuses_fails_its_problem_with_that_reason(store, monkeypatch):
    def refuse(lease, result):
        raise Refused("the body is too large")

    monkeypatch.setattr(store.queue, "finish", refuse)
    job = submit(store, 1)
    with working(store, ScriptedTuner()):
        assert "the body is too large" in ending(store, job).error


def test_a_current_result_that_proves_wrong_is_reported_with_what_to_do(store, caplog):
    def refuse(*_):
        raise WrongIncumbent("wrong_result", "The current result is wrong too")

    job = submit(store, 1)
    with working(store, ScriptedTuner(before=refuse)):
        assert ending(store, job).failed == 1
    assert any("gemmtune quarantine" in getattr(record, "reason", "") for record in caplog.records)
