from datetime import UTC, datetime

import pytest

from gemmtune.errors import Refused
from gemmtune.model import Choice, Job, Rejection, Solution
from tests.cache.helpers import TARGET, WORKER, demands, miss_reason, served_index, won_by
from tests.factories import LAYER, MI300X


def add_in_turn(db, *indices):
    return [db.results.add(won_by(index, day=day)).id for day, index in enumerate(indices)]


def test_a_quarantine_falls_back_on_the_last_other_solution(db):
    *_, latest = add_in_turn(db, 1, 2, 2)
    revision = db.targets.revisions()[TARGET]
    assert db.results.quarantine(latest, "NaNs").solution.index == served_index(db) == 1
    assert db.targets.revisions()[TARGET] > revision
    assert [(each.id, each.reason) for each in db.results.withdrawn()] == [(latest, "NaNs")]


def test_a_quarantine_holds_for_one_problem_until_it_is_released(db):
    [only] = add_in_turn(db, 1)
    db.results.add(won_by(1, LAYER.with_n(2)))
    assert db.results.quarantine(only) is None
    assert miss_reason(db) == "quarantined"
    assert [each.problem.n for each in db.results.page().items] == [2]
    assert db.results.release(only).id == only
    assert db.results.withdrawn() == []


def test_a_result_whose_kernel_a_later_search_found_wrong_is_not_fallen_back_on(db):
    _, disproved = add_in_turn(db, 1, 2)
    rejections = (
        Rejection(solution=won_by(2).solution, reason="wrong_result"),
        Rejection(solution=won_by(1).solution, reason="workspace"),
    )
    latest = db.results.add(won_by(3, day=2, rejections=rejections))
    assert [each.id for each in db.results.withdrawn()] == [disproved]
    assert db.results.quarantine(latest.id).solution.index == 1


def test_a_retune_cannot_bring_a_quarantined_solution_back(db):
    db.results.quarantine(*add_in_turn(db, 1))
    roomier = Solution(index=1, name="kernel_1", workspace_bytes=64)
    choice = Choice(
        workspace_limit_bytes=64, solution=roomier, is_default=False, time_us=45, default_time_us=50
    )
    assert not db.results.add(won_by(1, day=1, solution=roomier)).current
    assert not db.results.add(won_by(2, day=2, alternatives=(choice,))).current
    assert db.results.add(won_by(2, day=3)).current


def test_the_tuner_is_told_to_avoid_it_rather_than_to_try_it(db):
    db.results.add(won_by(1, LAYER.with_n(2)))
    db.results.quarantine(*add_in_turn(db, 1))
    guidance = db.results.guidance(MI300X, LAYER)
    assert (guidance.avoid, guidance.hints, guidance.incumbent) == ((won_by(1).solution,), (), None)


def test_lookups_stop_queueing_a_problem_whose_winner_stays_the_quarantined_one(db):
    [first] = add_in_turn(db, 1)
    db.results.quarantine(first)
    [job] = db.jobs.request(TARGET, [LAYER])
    db.queue.finish(db.queue.claim(WORKER).lease, won_by(1, day=1))
    assert "quarantine" in db.jobs.get(job.id).error
    assert not isinstance(db.jobs.request(TARGET, [LAYER])[0], Job)
    db.results.release(first)
    assert served_index(db) == 1


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize("delivers", [True, False])
def test_a_run_that_a_quarantine_overtakes_is_repeated_with_fresh_guidance(db, imported, delivers):
    stored = db.results.add(won_by(1))
    job = db.jobs.submit(TARGET, demands(128), force=True)
    lease = db.queue.claim(WORKER).lease
    if imported:
        decided = {"standing": "quarantined", "decided_at": datetime.now(UTC)}
        db.backup.restore([stored.model_copy(update=decided)])
    else:
        db.results.quarantine(stored.id)
    if delivers:
        db.queue.finish(lease, won_by(1, day=1))
    else:
        db.queue.fail(lease, "the stored winner is wrong", permanent=True)

    assert isinstance(db.jobs.request(TARGET, [LAYER])[0], Job)
    again = db.queue.claim(WORKER)
    assert (again.attempt, again.avoid) == (1, (stored.solution,))
    db.queue.finish(again.lease, won_by(2, day=2))
    assert (db.jobs.get(job.id).state, served_index(db)) == ("done", 2)


def test_each_quarantine_repeats_only_one_run(db):
    first, second = add_in_turn(db, 1, 2)
    job = db.jobs.submit(TARGET, demands(128), force=True)
    for index, result_id in ((2, second), (1, first)):
        lease = db.queue.claim(WORKER).lease
        db.results.quarantine(result_id)
        db.queue.finish(lease, won_by(index, day=2))
    db.queue.finish(db.queue.claim(WORKER).lease, won_by(1, day=3))

    assert (db.jobs.get(job.id).state, db.queue.claim(WORKER)) == ("failed", None)
    assert db.jobs.request(TARGET, [LAYER])[0].reason == "untunable"


def test_a_rollback_sets_later_results_aside_and_can_be_undone(db):
    first, _, third = add_in_turn(db, 1, 2, 1)
    assert db.results.rollback(first).id == first
    standings = [each.standing for each in db.results.history(TARGET, LAYER)]
    assert standings == ["rolled_back", "rolled_back", "active"]
    assert db.results.rollback(third).id == third


def test_a_rollback_does_not_lift_a_quarantine(db):
    first, second, _ = add_in_turn(db, 1, 1, 2)
    db.results.quarantine(second)
    for result_id in (first, second):
        with pytest.raises(Refused, match=f"release {second} first"):
            db.results.rollback(result_id)
    assert served_index(db) == 2


def test_a_rollback_does_not_put_an_unchecked_result_before_a_checked_one(db):
    unchecked = db.results.add(won_by(1, verified=False))
    db.results.add(won_by(2, day=1))
    with pytest.raises(Refused, match="never checked"):
        db.results.rollback(unchecked.id)
