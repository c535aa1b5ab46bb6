"""What every Store must do, whether it is SQLite, PostgreSQL or a service."""

from datetime import UTC, datetime

import pytest

from gemmtune.client.snapshot_files import read_snapshot
from gemmtune.errors import LeaseLost, NotFound, Refused
from gemmtune.formats.exports.jsonl import format_records
from gemmtune.formats.readers import GRAPH_TOKENS
from gemmtune.model import Demand, Guess, ResultFilter, Settings, Solution, StoredResult, Target, Timing
from gemmtune.model.features import FEATURES
from gemmtune.model.listing import MAX_PAGE
from gemmtune.model.retry import MAX_ATTEMPTS
from gemmtune.model.schedule import SWEEP_BUDGET_S, Effort, by_importance
from gemmtune.worker.run import Run
from tests.cache.helpers import demands, served_index, won_by
from tests.factories import GENERATED, LAYER, make_best, results_in
from tests.service.helpers import own_target, worker_on
from tests.support.waiting import eventually
from tests.worker.scripted import ScriptedTuner

FINALISTS = (Timing(solution=Solution(index=3), time_us=41),)


def test_it_answers_and_holds_all_that_this_release_knows(store):
    store.ping()
    assert store.features == FEATURES


def test_a_target_is_found_by_its_id_or_its_name(store, target):
    unique = Target(**{**dict(target), "id": "", "device_name": f"Radeon {target.revision}"})
    store.targets.add(unique)
    store.targets.add(unique)

    assert store.targets.all().count(unique) == 1
    for name in (unique.id, unique.id[3:15], f"radeon {target.revision[:8]}"):
        assert store.targets.resolve(name) == unique
    with pytest.raises(NotFound, match="matches no target"):
        store.targets.resolve("voodoo")
    with pytest.raises(Refused, match="several targets"):
        store.targets.resolve("gfx942")


def test_a_result_is_stored_once_and_served_without_its_evidence(store, target):
    result = won_by(1, target=target, runners_up=FINALISTS, best=make_best())

    stored = store.results.add(result)

    assert (store.results.add(result), stored.result, stored.current) == (stored, result, True)
    assert store.results.get(stored.id[:12]) == stored
    assert store.results.lookup(target.id, [LAYER.with_n(1), LAYER]) == [None, result.brief()]
    assert [each.results for each in store.targets.summaries() if each.target == target] == [1]
    with pytest.raises(NotFound):
        store.results.get("0" * 20)


def test_a_lookup_keeps_to_the_workspace_and_to_checked_results(store, target):
    store.results.add(won_by(1, target=target, solution=Solution(index=1, workspace_bytes=64)))
    store.results.add(won_by(2, LAYER.with_n(1), target, verified=False))

    assert [served_index(store, LAYER, target, workspace_bytes=size) for size in (64, 63)] == [1, None]
    assert [served_index(store, LAYER.with_n(1), target, allow_unverified=may) for may in (True, False)] == [
        2,
        None,
    ]


def test_a_lookup_leaves_out_a_best_that_needs_too_much_workspace(store, target):
    best = make_best(GENERATED.model_copy(update={"workspace_bytes": 64}))
    store.results.add(won_by(1, target=target, best=best))

    found = [store.results.lookup(target.id, [LAYER], workspace_bytes=size)[0] for size in (64, 63)]

    assert [(each.solution.index, each.best) for each in found] == [(1, best), (1, None)]


def test_a_borrowed_result_is_refused(store, target):
    with pytest.raises(Refused) as raised:
        store.results.add(won_by(1, target=target, borrowed_from_n=64))
    assert raised.value.field == "borrowed_from_n"


def test_results_are_listed_by_use_and_in_pages(store, target):
    for n in (1, 2, 3):
        store.results.add(won_by(n, LAYER.with_n(n), target))
    store.demand.record(target.id, [*demands(2, calls=9), *demands(3, calls=4)])
    where = ResultFilter(target=target.id, sort="n")

    first = store.results.page(where, limit=2)
    second = store.results.page(where, cursor=first.next)

    assert [(each.problem.n, each.calls) for each in store.results.current(target.id)] == [
        (2, 9),
        (3, 4),
        (1, 0),
    ]
    assert ([each.problem.n for each in (*first.items, *second.items)], second.next) == ([1, 2, 3], None)


def test_withdrawing_and_releasing_decide_what_is_current(store, target):
    first, second, third = (store.results.add(won_by(day, target=target, day=day)) for day in (1, 2, 3))

    assert store.results.quarantine(third.id, "NaNs").id == second.id
    assert store.results.rollback(first.id).id == first.id
    standings = [each.standing for each in store.results.history(target.id, LAYER)]
    assert standings == ["quarantined", "rolled_back", "active"]
    assert {each.id for each in store.results.withdrawn_on(target.id)} == {second.id, third.id}
    assert store.results.withdrawn(limit=1)[0].id == second.id
    guidance = store.results.guidance(target, LAYER)
    assert (guidance.incumbent, guidance.avoid) == (first.solution, (third.solution,))
    assert store.results.release(third.id).id == third.id


def test_a_quarantine_bars_every_providers_winner(store, target):
    store.results.quarantine(store.results.add(won_by(1, target=target, best=make_best())).id)

    assert not store.results.add(won_by(2, target=target, day=1, best=make_best())).current
    assert GENERATED in store.results.guidance(target, LAYER).avoid


def test_a_backup_serves_what_its_store_serves(store, target, tmp_path):
    store.results.add(won_by(1, target=target))
    store.results.quarantine(store.results.add(won_by(1, target=target, day=1)).id)
    store.results.add(won_by(2, LAYER.with_n(1), target, day=9))
    store.results.add(won_by(3, LAYER.with_n(1), target, day=1))  # its maker's clock was behind

    (tmp_path / "backup.jsonl").write_text("".join(format_records(store.backup.dump(target.id))))

    served = results_in(read_snapshot(tmp_path / "backup.jsonl"))
    assert served == results_in(store.results.snapshot(target.id))
    assert [result.solution.index for result in served] == [3]


def test_a_restored_backup_brings_its_standings(store, target):
    decided = {"standing": "quarantined", "decided_at": datetime(2026, 2, 1, tzinfo=UTC)}
    backup = [won_by(1, target=target), StoredResult(**dict(won_by(2, target=target, day=1)), **decided)]

    assert [store.backup.restore(backup), store.backup.restore(backup)] == [2, 0]
    assert served_index(store, LAYER, target) == 1


def test_a_snapshot_is_given_again_only_after_a_change(store, target):
    empty = store.results.snapshot(target.id)
    store.results.add(result := won_by(1, target=target, runners_up=FINALISTS, best=make_best()))

    snapshot = store.results.snapshot(target.id, empty)

    assert (results_in(empty), results_in(snapshot)) == ((), (result.brief(),))
    assert store.results.snapshot(target.id, snapshot) is snapshot
    assert results_in(store.results.snapshot(target.id, evidence=True)) == (result,)


def test_a_quarantine_is_not_forgotten_after_many_later_ones(store, target):
    stored = store.results.add(won_by(1, target=target))
    store.results.quarantine(stored.id)
    other, decided = own_target(), {"standing": "quarantined", "decided_at": datetime.now(UTC)}
    later = [StoredResult(**dict(won_by(1, LAYER.with_n(n + 1), other)), **decided) for n in range(MAX_PAGE)]
    store.backup.restore(later)

    assert stored.id not in [each.id for each in store.results.withdrawn(MAX_PAGE)]
    assert [each.id for each in store.results.withdrawn_on(target.id)] == [stored.id]
    assert store.results.snapshot(target.id, evidence=True).withdrawn == {LAYER.key}


def test_a_guess_is_a_hint_unless_its_kernel_is_quarantined(store, target):
    problem = LAYER.replace(m=78)
    guesses = [Guess(problem=problem, backend=target.backend, solution=Solution(index=i)) for i in (41, 42)]
    store.results.quarantine(store.results.add(won_by(42, problem, target)).id)

    assert [store.guesses.add(guesses), store.guesses.add(guesses)] == [2, 0]
    assert set(guesses) <= set(store.guesses.all())
    assert store.results.guidance(target, problem).hints == (Solution(index=41),)


def test_a_reported_miss_is_wanted_even_on_a_new_target(store):
    target = own_target()

    store.demand.report_misses(target, [LAYER.replace(m=79)])

    [wanted] = eventually(lambda: [each for each in store.demand.most_wanted() if each.target == target.id])
    assert (wanted.problem.m, wanted.misses) == (79, 1)


def test_a_job_goes_through_a_worker(store, target):
    store.results.add(won_by(1, LAYER.with_n(1), target))
    store.workers.register(worker := worker_on(target))
    job = store.jobs.submit(target.id, demands(1, 128), priority=3)

    store.queue.release(store.queue.claim(worker).lease)
    assignment = store.queue.claim(worker)
    store.queue.renew(assignment.lease)
    assert [each.working_on for each in store.workers.all() if each.id == worker.id] == [str(LAYER)]
    stored = store.queue.finish(assignment.lease, won_by(2, target=target))

    assert (assignment.attempt, store.queue.claim(worker)) == (1, None)
    assert [(item.cached, item.result_id == stored.id) for item in store.jobs.items(job.id)] == [
        (True, False),
        (False, True),
    ]
    assert store.jobs.page(state="done", target_id=target.id).items == (store.jobs.get(job.id),)
    store.workers.leave(worker.id)
    assert worker.id not in [each.id for each in store.workers.all()]


def test_a_cancelled_jobs_lease_is_lost(store, target):
    job = store.jobs.submit(target.id, demands(1))
    lease = store.queue.claim(worker_on(target)).lease

    assert store.jobs.cancel(job.id).state == "cancelled"
    with pytest.raises(LeaseLost):
        store.queue.renew(lease)
    with pytest.raises(NotFound):
        store.jobs.get("none")


@pytest.mark.parametrize(("permanent", "attempts"), [(True, 1), (False, MAX_ATTEMPTS)])
def test_a_failure_is_tried_again_unless_it_is_permanent(store, target, permanent, attempts):
    job = store.jobs.submit(target.id, demands(1))

    while assignment := store.queue.claim(worker_on(target)):
        store.queue.fail(assignment.lease, "it broke", permanent=permanent)

    assert [(item.state, item.attempts) for item in store.jobs.items(job.id)] == [("failed", attempts)]


def test_a_job_gives_a_sweep_the_budgets_that_a_run_gives_it(store, target):
    sweep = by_importance([*demands(*GRAPH_TOKENS[:14]), Demand(problem=LAYER.replace(m=80)), *demands(9000)])
    tuner, worker, budgets_s = ScriptedTuner(own_target()), worker_on(target), {}
    Run(store, [tuner], sweep, Effort(Settings(), quick_sweeps=True)).execute()

    store.jobs.submit(target.id, sweep, quick_sweeps=True)
    while task := store.queue.claim(worker):
        budgets_s[task.problem] = task.settings.budget_s
        store.queue.finish(task.lease, won_by(1, task.problem, target, settings=task.settings))

    assert budgets_s == {call.problem: call.settings.budget_s for call in tuner.calls}
    assert list(budgets_s.values()) == [2] * 3 + [SWEEP_BUDGET_S] * 13
    assert store.jobs.submit(target.id, sweep, quick_sweeps=True).cached == 16
    assert store.jobs.submit(target.id, sweep).cached == 3
