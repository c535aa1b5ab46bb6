"""Labels, clients, comparing and pruning work alike on SQLite, on PostgreSQL and over HTTP."""

import uuid
from datetime import UTC, datetime

import pytest

from gemmtune.errors import NotFound, Refused
from gemmtune.model import Demand, ResultFilter
from gemmtune.model.clients import ClientReport
from gemmtune.model.pruning import PruneRequest
from tests.cache.helpers import demands, prune, served_index, won_by
from tests.factories import LAYER
from tests.service.helpers import own_target, worker_on
from tests.support.waiting import eventually

A, B, C = (LAYER.with_n(n) for n in (1, 2, 3))


@pytest.fixture
def llama():
    return f"llama/<b>'{uuid.uuid4().hex}"


@pytest.fixture
def qwen():
    return uuid.uuid4().hex


def sizes(results):
    return sorted(result.problem.n for result in results)


def summary_of(store, target):
    return next((each for each in store.targets.summaries() if each.target == target), None)


def test_a_label_selects_its_results_and_travels_in_a_backup(store, target, llama, qwen):
    store.backup.restore(won_by(1, problem, target) for problem in (A, B, C))
    store.labels.add(target.id, f" {llama} ", [A, LAYER])
    job = store.jobs.submit(target.id, demands(1, 2), label=qwen)

    assert (job.label, job.cached) == (qwen, 2)
    assert sizes(store.results.page(ResultFilter(label=llama)).items) == [1]
    assert sizes(store.results.current(target.id, label=qwen)) == [1, 2]
    held = {
        each.name: (each.problems, each.results) for each in store.labels.all() if each.target == target.id
    }
    assert held == {llama: (2, 1), qwen: (2, 2)}

    backup = list(store.backup.dump(label=llama))
    prune(store, target=target.id)
    store.backup.restore(backup)
    assert set(store.results.get(backup[0].id).labels) == {llama, qwen}


def test_a_mistyped_label_is_an_error_and_not_an_empty_answer(store, target):
    for call in (
        lambda: store.results.page(ResultFilter(label="nobody's")),
        lambda: list(store.results.current(target.id, label="nobody's")),
        lambda: list(store.backup.dump(label="nobody's")),
        lambda: store.pruning.prune(PruneRequest(label="nobody's")),
    ):
        with pytest.raises(NotFound, match="no problem has the label"):
            call()


def test_pruning_a_label_spares_what_another_label_or_an_open_job_wants(store, target, llama, qwen):
    store.backup.restore(won_by(1, problem, target) for problem in (A, B, C, LAYER))
    store.results.add(won_by(2, A, target, day=1))
    store.labels.add(target.id, llama, [A, B, C])
    store.labels.add(target.id, qwen, [B])
    assert store.jobs.submit(target.id, demands(3, 4)).cached == 1

    [pruned] = prune(store, label=llama)

    assert (pruned.current, pruned.earlier, pruned.kept_wanted, pruned.labels) == (1, 1, 2, (llama,))
    assert sizes(store.backup.dump(target.id)) == [2, 3, LAYER.n]
    assert [sizes(store.results.current(target.id, label=name)) for name in (llama, qwen)] == [[3], [2]]
    assert summary_of(store, target).results == 3


def test_pruning_a_target_takes_all_of_it_and_nothing_of_another(store, target, llama):
    other = own_target()
    store.backup.restore([won_by(1, A, target), won_by(2, A, target, day=1), won_by(1, A, other)])
    store.jobs.submit(target.id, demands(1, 2), label=llama)
    store.queue.claim(worker_on(target))

    [pruned] = prune(store, target=target.id)

    assert pruned.losses() == [
        *("1 current result", "1 earlier result", f"the label {llama!r}", "1 open job", "the target itself")
    ]
    assert "1 live worker" in pruned.remarks()[0]
    assert target not in store.targets.all()
    assert (store.results.snapshot(target.id).size, served_index(store, A, other)) == (0, 1)


@pytest.mark.parametrize("what", ["target", "label", "history"])
def test_no_pruning_lifts_a_quarantine(store, target, llama, what):
    bad = store.results.add(won_by(1, A, target))
    store.results.add(won_by(2, A, target, day=1))
    store.results.quarantine(bad.id)
    store.labels.add(target.id, llama, [A])
    request = {"target": {}, "label": {"label": llama}, "history": {"history_days": 0}}[what]

    [pruned] = prune(store, target=target.id, **request)

    assert (pruned.kept_withdrawn, pruned.is_removed) == (1, False)
    assert not store.results.add(won_by(1, A, target, day=2)).current
    assert [each.index for each in store.results.guidance(target, A).avoid] == [1]


def test_pruning_history_keeps_what_is_current_recent_or_rolled_back(store, target):
    now = {"created_at": datetime.now(UTC)}
    store.backup.restore([won_by(1, A, target), won_by(2, A, target, day=1)])
    store.results.add(won_by(3, B, target))  # old, but replaced only now
    store.results.add(won_by(4, B, target, **now))
    kept = store.results.add(won_by(5, C, target))
    store.results.add(won_by(6, C, target, day=1))
    store.results.rollback(kept.id)
    before = store.results.snapshot(target.id).digest

    [pruned] = prune(store, target=target.id, history_days=1)

    assert (pruned.current, pruned.earlier) == (0, 1)
    assert sorted(each.solution.index for each in store.backup.dump(target.id)) == [2, 3, 4, 5, 6]
    assert store.results.snapshot(target.id).digest == before


def test_pruning_a_label_undoes_no_rollback(store, target, llama):
    kept, slower = (store.results.add(won_by(day, A, target, day=day)) for day in (1, 2))
    store.results.rollback(kept.id)
    store.labels.add(target.id, llama, [A])

    prune(store, label=llama)
    store.backup.restore([kept, slower])

    assert served_index(store, A, target) == 1


@pytest.mark.parametrize("meanwhile", ["result", "job", "label"])
def test_a_confirmation_stands_only_for_what_was_shown(store, target, llama, meanwhile):
    store.results.add(won_by(1, A, target))
    shown = store.pruning.prune(PruneRequest(target=target.id))
    {
        "result": lambda: store.results.add(won_by(2, B, target)),
        "job": lambda: store.jobs.submit(target.id, demands(2)),
        "label": lambda: store.labels.add(target.id, llama, [A]),
    }[meanwhile]()

    for confirmation in (shown.confirmation, "yes", ""):
        with pytest.raises(Refused, match="nothing was removed"):
            store.pruning.prune(PruneRequest(target=target.id, confirmation=confirmation))
    assert served_index(store, A, target) == 1


@pytest.mark.parametrize(
    "fields", [{}, {"target": "u"}, {"target": "   "}, {"label": ""}, {"label": "a", "history_days": 1}]
)
def test_a_request_must_name_one_thing_to_prune(fields):
    with pytest.raises(ValueError, match="validation error"):
        PruneRequest(**fields)


def test_two_targets_are_compared_on_the_checked_results_that_both_have(store, target, llama):
    newer = own_target()
    times_us = {1: (40, 20), 2: (40, 41), 3: (40, 60), 4: (40, 44)}
    store.backup.restore(
        won_by(1, LAYER.with_n(n), each, time_us=time_us, default_time_us=100, spread=0.2 * (n == 4))
        for n, pair in times_us.items()
        for each, time_us in zip((target, newer), pair, strict=True)
    )
    store.backup.restore([won_by(1, LAYER, target), won_by(1, LAYER, newer, verified=False)])
    store.demand.record(target.id, [Demand(problem=C, calls=10)])
    store.labels.add(newer.id, llama, [A])

    found = store.comparisons.compare(target.id, newer.id, limit=2)

    assert (found.faster, found.slower, found.same, found.only_first, found.only_second) == (1, 2, 1, 1, 0)
    assert (found.speedup, found.default_speedup) == pytest.approx((520 / 705, 1))
    assert [(each.problem, each.change, each.calls) for each in found.problems] == [
        (C, "slower", 10),
        (A, "faster", 0),
    ]
    assert store.results.get(found.problems[0].second.result_id).time_us == 60
    assert store.comparisons.compare(target.id, newer.id, label=llama).speedup == 2
    with pytest.raises(Refused, match="both names mean"):
        store.comparisons.compare(target.id, target.id[:12])


def test_one_report_cannot_use_up_a_targets_counts(store, target):
    store.clients.report(ClientReport(id="7", target=target.id, hits=2**63 - 1, misses=2**63 - 1))
    eventually(lambda: summary_of(store, target).hits)
    assert max(summary_of(store, target).hits, summary_of(store, target).misses) <= 10**9


def test_a_clients_reports_add_up_and_count_for_its_target(store, target):
    report = ClientReport(id="7", target=target.id, host="node", hits=60, rejections={"renamed": 1})
    assert summary_of(store, target).used_at is None
    store.clients.report(report.model_copy(update={"target": "t1-unknown"}))
    store.clients.report(report)
    eventually(lambda: summary_of(store, target).live_clients)
    store.clients.report(report.model_copy(update={"misses": 5, "misses_reported": 1, "closed": True}))

    [client] = eventually(lambda: [each for each in store.clients.all(target.id) if each.closed])

    assert (client.hits, client.misses, client.rejections, client.live) == (120, 5, {"renamed": 2}, False)
    summary = summary_of(store, target)
    assert (summary.hits, summary.misses, summary.live_clients, bool(summary.used_at)) == (120, 4, 0, True)
