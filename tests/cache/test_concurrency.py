import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from sqlalchemy import select

from gemmtune.cache import Database
from gemmtune.cache.schema import tasks
from gemmtune.model import Worker
from tests.cache.helpers import TARGET, WORKER, demands, won_by
from tests.factories import LAYER, MI300X

PROCESSES = 3
SIZES = range(1, 25)


def _remember(barrier):
    global together
    together = barrier


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(
        PROCESSES, context, _remember, (context.Barrier(PROCESSES, timeout=120),)
    ) as pool:
        yield pool


def replica(url, number):
    together.wait()
    with Database(url) as db:
        db.results.add(won_by(number))
        job_ids = [job.id for job in db.jobs.request(TARGET, [LAYER.with_n(n) for n in SIZES])]
        together.wait()
        claimed = []
        while assignment := db.queue.claim(Worker(id=str(number), target=MI300X), lease_s=600):
            db.queue.finish(assignment.lease, won_by(number, assignment.problem))
            db.demand.record_hits(TARGET, {LAYER.key: 1})
            claimed.append(assignment.problem.n)
        return job_ids, claimed


def test_processes_start_at_once_on_an_empty_database_and_share_its_work(database_url, processes):
    job_ids, claimed = zip(*processes.map(replica, [database_url] * PROCESSES, range(PROCESSES)), strict=True)
    assert all(each == job_ids[0] for each in job_ids)
    assert sorted(n for each in claimed for n in each) == list(SIZES)
    with Database(database_url) as db:
        assert {job.state for job in db.jobs.page().items} == {"done"}
        history = db.results.history(TARGET, LAYER)
        assert [each.current for each in history] == [True] + [False] * (PROCESSES - 1)
        assert history[0].calls == len(SIZES)
        assert db.targets.summaries()[0].results == len(SIZES) + 1


def test_submitting_cancelling_and_working_at_once_leaves_no_job_or_task_behind(db):
    def submit_and_cancel(number):
        job = db.jobs.submit(TARGET, demands(*(SIZES if number % 2 else reversed(SIZES))))
        return db.jobs.cancel(job.id) if number % 3 else job

    def work(number):
        while assignment := db.queue.claim(Worker(id=str(number), target=MI300X), lease_s=600):
            db.queue.finish(assignment.lease, won_by(1, assignment.problem))

    db.jobs.submit(TARGET, demands(*SIZES))
    with ThreadPoolExecutor(6) as threads:
        for running in [threads.submit(action, n) for n in range(6) for action in (work, submit_and_cancel)]:
            running.result()
    work(0)  # a claim skips the tasks that a submission has locked, so all workers may have left early
    assert all(job.is_finished for job in db.jobs.page().items)
    [summary] = db.targets.summaries()
    assert (summary.results, summary.queued, summary.running) == (len(SIZES), 0, 0)


def test_on_postgres_a_claim_skips_a_task_that_is_being_claimed(postgres_url):
    with Database(postgres_url) as db:
        db.targets.add(MI300X)
        db.jobs.submit(TARGET, demands(1, 2))
        with db._sql.write() as other:
            other.execute(select(tasks).order_by(tasks.c.seq).limit(1).with_for_update())
            assert db.queue.claim(WORKER).problem.n == 2
