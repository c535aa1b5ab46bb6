import pytest

from gemmtune.errors import NotFound
from tests.cache.helpers import TARGET, WORKER, demands, won_by
from tests.factories import H100, LAYER


def test_lookups_add_up_but_a_workload_counts_once(db):
    db.results.add(won_by(1))
    for _ in range(2):
        db.demand.record(TARGET, demands(128, 128, calls=5))
    for _ in range(2):
        db.demand.record_hits(TARGET, {LAYER.key: 3})
    assert next(db.results.current(TARGET)).calls == 16


def test_a_problem_is_wanted_until_it_has_a_checked_result(db):
    db.demand.record_misses(TARGET, [*demands(1, 0), *demands(2, calls=9)])
    db.jobs.request(TARGET, [LAYER.with_n(1)])
    wanted = [(each.problem.n, each.misses, each.queued) for each in db.demand.most_wanted()]
    assert wanted == [(2, 9, False), (1, 1, True)]
    db.results.add(won_by(1, LAYER.with_n(2)))
    db.demand.record_misses(TARGET, demands(2))
    assert [each.problem.n for each in db.demand.most_wanted()] == [1]


def test_the_summary_weights_the_gain_by_calls_and_follows_every_change(db):
    assert db.targets.summaries()[0].weighted_speedup is None
    db.demand.record_misses(TARGET, demands(1, calls=6))
    db.results.add(won_by(1, LAYER.with_n(1), time_us=40, default_time_us=40, is_default=True))
    db.results.add(won_by(2, LAYER.with_n(1), time_us=10, default_time_us=40, day=1))
    db.results.add(won_by(3, LAYER.with_n(2), time_us=100, default_time_us=100, is_default=True))
    db.results.quarantine(db.results.add(won_by(4, LAYER.with_n(3))).id)
    db.demand.record_hits(TARGET, {LAYER.with_n(1).key: 4})
    db.jobs.submit(TARGET, demands(4, 5, 6))
    db.queue.claim(WORKER)
    [summary] = db.targets.summaries()
    assert summary.weighted_speedup == pytest.approx((10 * 40 + 100) / (10 * 10 + 100))
    assert summary.mean_speedup == pytest.approx(2)
    assert (summary.results, summary.faster, summary.hits, summary.misses) == (2, 1, 4, 6)
    assert (summary.queued, summary.running, summary.live_workers) == (2, 1, 1)


def test_nothing_is_recorded_or_queued_for_an_unknown_target(db):
    for write in (db.demand.record, db.jobs.submit):
        with pytest.raises(NotFound, match="start a worker"):
            write(H100.id, demands(1))


def test_hits_counted_by_key_move_the_calls_and_the_weighted_gain(db):
    db.backup.restore(won_by(n, LAYER.with_n(n), time_us=10 * n) for n in (1, 2, 3))
    db.results.add(won_by(1, LAYER.with_n(1), H100))
    first, second, third, unknown = (LAYER.with_n(n).key for n in (1, 2, 3, 4))
    db.demand.record_hits(TARGET, {first: 3, second: 3, third: 0, unknown: 1})
    db.demand.record_hits(TARGET, {first: 2})
    assert [each.calls for each in db.results.current(TARGET)] == [5, 3, 0]
    assert [each.calls for each in db.results.current(H100.id)] == [0]
    summary = db.targets.summaries()[0]
    assert (summary.hits, summary.weighted_speedup) == (9, pytest.approx(9 * 50 / (5 * 10 + 3 * 20 + 30)))
