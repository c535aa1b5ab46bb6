import pytest

from gemmtune.cache import queue, task_planning
from gemmtune.cache.schema import workers
from gemmtune.errors import LeaseLost, Refused
from gemmtune.model import Worker
from gemmtune.model.retry import MAX_ATTEMPTS
from tests.cache.helpers import (
    OTHER_WORKER,
    TARGET,
    UPGRADED,
    WORKER,
    demands,
    execute,
    miss_reason,
    served_index,
    won_by,
)
from tests.factories import LAYER


@pytest.fixture
def job(db):
    return db.jobs.request(TARGET, [LAYER])[0]


def test_work_goes_only_to_a_matching_target(db, job):
    assert db.queue.claim(Worker(id="newer", target=UPGRADED)) is None
    assert db.jobs.get(job.id).live_workers == 0
    assert db.queue.claim(WORKER).problem == LAYER


def test_priority_goes_first_then_misses_then_age(db):
    db.demand.record_misses(TARGET, demands(3, calls=2))
    db.jobs.submit(TARGET, demands(5, 4, 3, 2, 1))
    db.jobs.submit(TARGET, demands(6), priority=-1)
    db.jobs.submit(TARGET, demands(1), priority=1)
    db.demand.record_misses(TARGET, demands(2, 6, calls=7))
    assert [db.queue.claim(WORKER).problem.n for _ in range(6)] == [1, 2, 3, 5, 4, 6]


def test_a_worker_whose_lease_was_taken_over_cannot_write(db, job):
    stale = db.queue.claim(WORKER, lease_s=0)
    fresh = db.queue.claim(OTHER_WORKER)
    assert (fresh.problem, fresh.attempt) == (LAYER, 2)
    for write in (
        db.queue.renew,
        db.queue.release,
        lambda lease: db.queue.finish(lease, won_by(1)),
        lambda lease: db.queue.fail(lease, "late", permanent=True),
    ):
        with pytest.raises(LeaseLost):
            write(stale.lease)
    db.queue.finish(fresh.lease, won_by(2))
    assert [each.solution.index for each in db.results.history(TARGET, LAYER)] == [2]


def test_a_lease_that_ran_out_can_be_renewed_until_it_is_taken_over(db, job):
    assignment = db.queue.claim(WORKER, lease_s=0)
    assert db.jobs.get(job.id).state == "queued"
    db.queue.renew(assignment.lease)
    assert db.queue.claim(OTHER_WORKER) is None


def test_a_result_may_be_delivered_twice(db, job):
    lease = db.queue.claim(WORKER).lease
    assert db.queue.finish(lease, won_by(1)) == db.queue.finish(lease, won_by(1))


def test_the_result_and_the_end_of_its_lease_are_one_transaction(db, job, monkeypatch):
    lease = db.queue.claim(WORKER).lease
    monkeypatch.setattr(task_planning, "plan", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        db.queue.finish(lease, won_by(1))
    assert (served_index(db), db.jobs.get(job.id).state) == (None, "running")


@pytest.mark.parametrize("result", [won_by(1, LAYER.with_n(1)), won_by(1, target=UPGRADED)])
def test_a_lease_is_good_for_its_own_problem_and_target_only(db, job, result):
    with pytest.raises(Refused):
        db.queue.finish(db.queue.claim(WORKER).lease, result)
    assert list(db.backup.dump()) == []


def test_an_unchecked_result_does_not_answer_a_request_for_a_checked_one(db, job):
    db.queue.finish(db.queue.claim(WORKER).lease, won_by(1, verified=False))
    assert "did not check" in db.jobs.get(job.id).error


def test_retries_are_capped_and_keep_the_reason(db, job):
    for attempt in range(1, MAX_ATTEMPTS + 1):
        db.queue.fail(db.queue.claim(WORKER).lease, "out of\0memory", permanent=False)
        [item] = db.jobs.items(job.id)
        assert (item.attempts, item.error[:6]) == (attempt, "out of")
    assert db.queue.claim(WORKER) is None
    assert db.jobs.get(job.id).state == "failed"
    assert miss_reason(db) == "untunable"


def test_a_problem_that_kills_every_worker_fails(db, job):
    for _ in range(MAX_ATTEMPTS):
        assert db.queue.claim(WORKER, lease_s=0)
    db.clean_up()
    assert db.jobs.get(job.id).error == f"its worker stopped answering (after {MAX_ATTEMPTS} attempts)"


def test_handing_work_back_costs_no_attempt(db, job):
    db.queue.release(db.queue.claim(WORKER).lease)
    assert db.queue.claim(OTHER_WORKER).attempt == 1


def test_an_untunable_problem_is_queued_again_by_a_job_but_not_by_lookups(db, job):
    db.queue.fail(db.queue.claim(WORKER).lease, "no kernels", permanent=True)
    [miss] = db.jobs.request(TARGET, [LAYER])
    assert (miss.reason, db.queue.claim(WORKER)) == ("untunable", None)
    assert "no kernels" in miss.detail
    db.jobs.submit(TARGET, demands(128))
    assert db.queue.claim(WORKER).attempt == 1


def test_lookups_try_again_some_time_after_failures_that_may_pass(db, job, monkeypatch):
    monkeypatch.setattr(queue, "RETRY_AFTER_S", 0)
    for _ in range(MAX_ATTEMPTS):
        db.queue.fail(db.queue.claim(WORKER).lease, "out of memory", permanent=False)
    assert db.jobs.request(TARGET, [LAYER])[0].state == "queued"


def test_a_worker_is_live_while_it_claims_or_renews(db, job, shared_url):
    lease = db.queue.claim(WORKER).lease
    db.workers.register(OTHER_WORKER)
    execute(shared_url, workers.update().values(seen_at_us=1))
    db.queue.renew(lease)
    listed = [(each.id, each.live, each.working_on) for each in db.workers.all()]
    assert listed == [("first", True, str(LAYER)), ("second", False, None)]
    db.clean_up()
    assert [each.id for each in db.workers.all()] == ["first"]
    db.workers.leave("first")
    assert db.jobs.get(job.id).live_workers == 0
