"""A failure counts only for those who asked for the settings under which it happened."""

import pytest

from gemmtune.cache.schema import problems
from gemmtune.model import Settings
from gemmtune.model.value import INT64_MAX
from tests.cache.helpers import TARGET, WORKER, demands, execute, miss_reason, served_index, won_by
from tests.factories import LAYER, MI300X

USUAL = Settings()
MISTYPED = Settings(workspace_bytes=76 << 30)
UNUSUAL = pytest.mark.parametrize(
    "unusual",
    [
        MISTYPED,
        Settings(workspace_bytes=0),
        Settings(budget_s=1e-6),
        Settings(budget_s=86_400),
        Settings(exhaustive=True),
        Settings(verify=False),
    ],
    ids=lambda settings: settings.model_dump_json(exclude_defaults=True),
)


def work(db, *, works_with=(USUAL,), permanent=True):
    """Empty the queue with a worker that succeeds only with some settings. Returns those of each run."""
    runs = []
    while task := db.queue.claim(WORKER):
        runs.append(task.settings)
        assert len(runs) < 50
        if task.settings in works_with:
            db.queue.finish(task.lease, won_by(1, settings=task.settings))
        else:
            db.queue.fail(task.lease, "no room", permanent=permanent)
    return runs


def look_up(db, settings=USUAL):
    return db.jobs.request(TARGET, [LAYER], settings)[0]


@UNUSUAL
def test_a_job_that_fails_does_not_bar_lookups_with_other_settings(db, unusual):
    job = db.jobs.submit(TARGET, demands(128), unusual)
    work(db)

    assert (db.jobs.get(job.id).state, miss_reason(db)) == ("failed", "untuned")
    assert look_up(db).state == "queued"


@UNUSUAL
@pytest.mark.parametrize("permanent", [True, False])
def test_those_that_share_its_task_get_a_run_of_their_own(db, unusual, permanent):
    sharing = [look_up(db), db.jobs.submit(TARGET, demands(128))]
    db.jobs.submit(TARGET, demands(128), unusual)
    work(db, permanent=permanent)

    assert served_index(db) == 1
    assert [(item.state, item.error) for job in sharing for item in db.jobs.items(job.id)] == [
        ("done", None)
    ] * 2


def test_a_failure_of_combined_settings_is_no_jobs_own(db):
    each_alone = (Settings(exhaustive=True), Settings(workspace_bytes=1 << 30))
    jobs = [db.jobs.submit(TARGET, demands(128), settings) for settings in each_alone]

    assert work(db, works_with=each_alone)[1:] == list(each_alone)
    assert [db.jobs.get(job.id).state for job in jobs] == ["done", "done"]


def test_a_mistyped_job_that_is_cancelled_while_it_runs_fails_no_other(db):
    mistyped, other = (db.jobs.submit(TARGET, demands(128), settings) for settings in (MISTYPED, USUAL))
    lease = db.queue.claim(WORKER).lease
    db.jobs.cancel(mistyped.id)
    db.queue.fail(lease, "no room", permanent=True)

    assert work(db) == [USUAL]
    assert db.jobs.get(other.id).state == "done"


def test_an_untunable_problem_is_tried_once_with_each_kind_of_settings(db):
    spelled_out = Settings(workspace_bytes=USUAL.workspace_on(MI300X))
    jobs = [db.jobs.submit(TARGET, demands(128), settings) for settings in (USUAL, MISTYPED, spelled_out)]

    assert len(work(db, works_with=())) == 2
    assert [db.jobs.get(job.id).error for job in jobs] == ["no room"] * 3
    assert look_up(db).reason == "untunable"


@UNUSUAL
def test_a_services_own_settings_bar_its_lookups_until_they_are_corrected(db, unusual):
    look_up(db, unusual)
    db.queue.fail(db.queue.claim(WORKER).lease, "long " * 1000, permanent=True)

    assert look_up(db, unusual).reason == "untunable"
    assert look_up(db).state == "queued"


@pytest.mark.parametrize("passes", [True, False])
def test_a_failure_that_release_0_1_stored_is_tried_once_more(db, shared_url, passes):
    db.demand.record(TARGET, demands(128))
    execute(shared_url, problems.update().values(failure="it needs 77,824 MiB", retry_at_us=INT64_MAX))

    assert look_up(db).state == "queued"
    assert work(db, works_with=[USUAL] * passes) == [USUAL]
    assert served_index(db) == 1 if passes else look_up(db).reason == "untunable"
