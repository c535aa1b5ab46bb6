"""Jobs, workers, hints and totals where there are providers beside `lt`."""

import pytest

from gemmtune.model import Job, ProviderBuild, ResultFilter, Settings, Solution
from gemmtune.model.features import NO_FEATURES
from gemmtune.model.providers import DeviceProviders
from tests.cache.helpers import OTHER_WORKER, TARGET, UPGRADED, WORKER, demands, won_by
from tests.factories import LAYER, MI300X, TILED, TRITON_BUILD, make_best, won_by_triton

WITH_TRITON = OTHER_WORKER.model_copy(update={"providers": DeviceProviders(builds=[TRITON_BUILD])})
WITHOUT = WORKER.model_copy(update={"providers": DeviceProviders(refusals={"triton": "it is not installed"})})


def submit(db, providers="all"):
    return db.jobs.submit(TARGET, demands(LAYER.n), Settings(providers=providers))


def states(db, *jobs):
    return [db.jobs.get(job.id).state for job in jobs]


def test_a_job_waits_for_a_worker_with_its_provider_and_says_why(db):
    job = submit(db, "triton")
    assert db.queue.claim(WITHOUT) is None
    assert "triton is not available, because it is not installed" in db.jobs.get(job.id).blocked

    assignment = db.queue.claim(WITH_TRITON)
    assert (assignment.settings.providers, assignment.attempt) == (("triton",), 1)
    assert db.jobs.get(job.id).blocked is None
    db.queue.finish(assignment.lease, won_by_triton())
    assert states(db, job) == ["done"]
    assert [each.providers for each in db.workers.all()] == [WITHOUT.providers, WITH_TRITON.providers]


@pytest.mark.parametrize("other", ["all", "lt"])
def test_a_waiting_job_holds_up_no_other_and_is_not_answered_by_its_result(db, other):
    jobs = submit(db, "triton"), submit(db, other)

    assignment = db.queue.claim(WORKER, features=NO_FEATURES)
    assert assignment.settings == Settings(providers=other)
    db.queue.finish(assignment.lease, won_by(1))

    assert states(db, *jobs) == ["queued", "done"]
    assert db.queue.claim(WORKER) is None


@pytest.mark.parametrize(("other", "combined"), [("all", "all"), ("lt", "lt,triton")])
def test_one_run_answers_jobs_with_different_providers(db, other, combined):
    jobs = submit(db, "triton"), submit(db, other)
    assignment = db.queue.claim(WITH_TRITON)
    db.queue.finish(assignment.lease, won_by_triton())
    assert (assignment.settings, states(db, *jobs)) == (Settings(providers=combined), ["done", "done"])


def test_a_result_without_the_named_provider_fails_the_job(db):
    job = submit(db, "triton")
    db.queue.finish(db.queue.claim(WITH_TRITON).lease, won_by(1))
    assert db.jobs.get(job.id).error == "the worker did not race the provider triton"


def test_a_job_tunes_again_once_every_worker_has_something_new(db):
    db.results.add(won_by(1))
    db.workers.register(WITHOUT)
    db.workers.register(WITH_TRITON)
    assert submit(db).cached == 1

    db.workers.leave(WITHOUT.id)
    job = submit(db)
    db.results.add(won_by(2, day=1))
    assert states(db, job) == ["queued"]
    db.results.add(won_by_triton())
    assert (states(db, job), submit(db).cached) == (["done"], 1)

    upgraded = DeviceProviders(builds=[ProviderBuild(name="triton", version="3.7.0")])
    db.workers.register(WITH_TRITON.model_copy(update={"providers": upgraded}))
    assert submit(db).cached == 0


def test_a_lookup_never_queues_a_tuned_problem_for_a_provider(db):
    db.results.add(won_by(1))
    db.workers.register(WITH_TRITON)
    tuned, untuned = db.jobs.request(TARGET, [LAYER, LAYER.with_n(1)], Settings(providers="triton"))
    assert (tuned, isinstance(untuned, Job)) == (None, True)


def test_guidance_has_the_best_of_the_problem_its_neighbours_and_other_targets(db):
    nearby, elsewhere = (Solution(provider="triton", name=name) for name in ("nearby", "elsewhere"))
    db.results.add(own := won_by_triton())
    db.results.add(won_by_triton(LAYER.with_n(256)))
    db.results.add(won_by(1, LAYER.with_n(64), best=make_best(nearby)))
    db.results.add(won_by(2, target=UPGRADED, best=make_best(elsewhere)))

    guidance = db.results.guidance(MI300X, LAYER)

    assert (guidance.incumbent, guidance.best) == (own.solution, TILED)
    assert [each.name for each in guidance.hints] == ["kernel_1", "nearby", "kernel_2", "elsewhere"]


def test_lists_totals_and_comparisons_count_the_gain_of_the_best(db):
    db.results.add(won_by_triton())
    db.results.add(won_by(1, LAYER.with_n(1)))
    db.results.add(won_by(1, target=UPGRADED))

    def listed(**where):
        return [each.problem.n for each in db.results.page(ResultFilter(target=TARGET, **where)).items]

    assert (
        listed(sort="-speedup") == listed(sort="time_us") == listed(sort="-n", is_default=False) == [128, 1]
    )
    assert listed(min_speedup=2) == [128]
    summary = db.targets.summaries()[0]
    assert (summary.faster, summary.weighted_speedup) == (2, pytest.approx(100 / 60))
    [row] = db.comparisons.compare(UPGRADED.id, TARGET).problems
    assert (row.change, row.second.provider, row.second.time_us) == ("faster", "triton", 20)
