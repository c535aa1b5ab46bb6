import pytest

from gemmtune.cache import Database
from gemmtune.cache.schema import jobs
from gemmtune.errors import LeaseLost, QueueFull
from gemmtune.model import Settings
from tests.cache.helpers import OTHER_WORKER, TARGET, WORKER, demands, execute, won_by
from tests.factories import LAYER

EXHAUSTIVE = Settings(exhaustive=True)


def finish(db, assignment, index=1):
    return db.queue.finish(assignment.lease, won_by(index, assignment.problem, settings=assignment.settings))


def states(db, *submitted):
    return [db.jobs.get(job.id).state for job in submitted]


def test_a_job_reports_its_progress(db):
    db.results.add(won_by(1))
    job = db.jobs.submit(TARGET, demands(128, 1, 2, 2, 0, 3))
    assert (job.state, job.total, job.queued, job.cached, job.live_workers) == ("queued", 4, 3, 1, 0)
    stored = finish(db, db.queue.claim(WORKER))
    running = db.queue.claim(WORKER)
    job = db.jobs.get(job.id)
    assert (job.state, job.done, job.running, job.queued, job.live_workers) == ("running", 2, 1, 1, 1)
    items = db.jobs.items(job.id)
    assert [item.state for item in items] == ["done", "done", "running", "queued"]
    assert (items[0].cached, items[1].result_id) == (True, stored.id)
    finish(db, running)
    finish(db, db.queue.claim(WORKER))
    assert db.jobs.finished([job.id, db.jobs.submit(TARGET, demands(9)).id]) == [job.id]
    assert states(db, job) == ["done"]


def test_a_cached_problem_is_tuned_again_only_by_force_or_for_more_effort(db):
    db.results.add(won_by(1))
    for options, state in (
        ({}, "done"),
        ({"settings": Settings(budget_s=1, verify=False)}, "done"),
        ({"settings": Settings(budget_s=9)}, "queued"),
        ({"settings": Settings(workspace_bytes=2**30)}, "queued"),
        ({"force": True}, "queued"),
    ):
        assert db.jobs.submit(TARGET, demands(128), **options).state == state, options
    assert db.queue.claim(WORKER).incumbent.index == 1


def test_a_job_with_nothing_to_do_is_done(db):
    assert db.jobs.submit(TARGET, demands(0)).state == "done"


def test_equal_lookups_get_the_same_job_whether_it_waits_or_runs(db):
    first, twin, other = db.jobs.request(TARGET, [LAYER, LAYER.replace(stride_a=1), LAYER.with_n(1)])
    assert first.id == twin.id != other.id
    assignment = db.queue.claim(WORKER)
    assert [(job.id, job.state) for job in db.jobs.request(TARGET, [LAYER])] == [(first.id, "running")]
    finish(db, assignment)
    assert db.jobs.request(TARGET, [LAYER]) == [None]


def test_a_lookup_queues_a_problem_whose_result_is_unchecked(db):
    db.results.add(won_by(1, verified=False))
    assert db.jobs.request(TARGET, [LAYER])[0].state == "queued"


def test_jobs_share_work_whether_it_waits_or_runs(db):
    submitted = [db.jobs.submit(TARGET, demands(128)), *db.jobs.request(TARGET, [LAYER])]
    assignment = db.queue.claim(WORKER)
    submitted.append(db.jobs.submit(TARGET, demands(128)))
    assert db.queue.claim(OTHER_WORKER) is None
    finish(db, assignment)
    assert states(db, *submitted) == ["done"] * 3


def test_waiting_work_takes_on_the_most_effort_that_anyone_wants(db):
    db.jobs.submit(TARGET, demands(128), Settings(budget_s=9, workspace_bytes=0, verify=False))
    db.jobs.submit(TARGET, demands(128))
    db.jobs.cancel(db.jobs.submit(TARGET, demands(128), EXHAUSTIVE).id)
    assert db.queue.claim(WORKER).settings == Settings(budget_s=9)


def test_a_request_for_more_than_the_running_effort_gets_a_second_run(db):
    quick = db.jobs.submit(TARGET, demands(128))
    assignment = db.queue.claim(WORKER)
    thorough = db.jobs.submit(TARGET, demands(128), EXHAUSTIVE)
    finish(db, assignment)
    assert states(db, quick, thorough) == ["done", "queued"]
    second = db.queue.claim(WORKER)
    assert (second.settings, second.attempt, second.incumbent.index) == (EXHAUSTIVE, 1, 1)
    finish(db, second, 2)
    assert states(db, thorough) == ["done"]


def test_shared_work_goes_on_until_its_last_job_is_cancelled(db):
    first, second = db.jobs.submit(TARGET, demands(1, 2)), db.jobs.submit(TARGET, demands(1))
    assignment = db.queue.claim(WORKER)
    assert db.jobs.cancel(first.id).state == "cancelled"
    db.queue.renew(assignment.lease)
    assert db.queue.claim(OTHER_WORKER) is None
    db.jobs.cancel(second.id)
    with pytest.raises(LeaseLost):
        db.queue.renew(assignment.lease)


def test_a_finished_job_cannot_be_cancelled_and_a_cancelled_lookup_can_be_made_again(db):
    [cancelled] = db.jobs.request(TARGET, [LAYER])
    db.jobs.cancel(cancelled.id)
    [again] = db.jobs.request(TARGET, [LAYER])
    finish(db, db.queue.claim(WORKER))
    assert db.jobs.cancel(again.id).state == "done"
    assert states(db, cancelled) == ["cancelled"]


def test_a_result_from_outside_the_queue_ends_the_jobs_that_it_satisfies(db):
    usual, forced = db.jobs.submit(TARGET, demands(128)), db.jobs.submit(TARGET, demands(1), force=True)
    db.results.add(won_by(1))
    db.results.add(won_by(1, LAYER.with_n(1)))
    assert states(db, usual, forced) == ["done", "queued"]
    assert db.targets.summaries()[0].queued == 1


def test_work_past_the_limit_is_refused_whole_but_sharing_is_not(db, shared_url):
    with Database(shared_url, max_queued=2) as small:
        small.jobs.submit(TARGET, demands(1))
        with pytest.raises(QueueFull, match="at most 2"):
            small.jobs.submit(TARGET, demands(2, 3))
        small.jobs.submit(TARGET, demands(1, 2))
        with pytest.raises(QueueFull):
            small.jobs.request(TARGET, [LAYER])
    assert len(db.jobs.page().items) == db.targets.summaries()[0].queued == 2


def test_jobs_are_listed_newest_first_by_state(db):
    running, queued, cancelled = (db.jobs.submit(TARGET, demands(n)) for n in (1, 2, 3))
    db.queue.claim(WORKER)
    db.jobs.cancel(cancelled.id)
    first = db.jobs.page(limit=2, target_id=TARGET)
    rest = db.jobs.page(limit=2, cursor=first.next)
    assert [job.id for job in first.items + rest.items] == [cancelled.id, queued.id, running.id]
    assert rest.next is None
    for state, job in (("running", running), ("queued", queued), ("cancelled", cancelled)):
        assert [each.id for each in db.jobs.page(state=state).items] == [job.id]


def test_only_jobs_that_finished_long_ago_are_forgotten(db, shared_url):
    old, recent, waiting = (db.jobs.submit(TARGET, demands(n)) for n in (1, 2, 3))
    db.jobs.cancel(old.id)
    execute(shared_url, jobs.update().where(jobs.c.id == old.id).values(finished_at_us=1))
    db.jobs.cancel(recent.id)
    db.clean_up()
    assert [job.id for job in db.jobs.page().items] == [waiting.id, recent.id]
