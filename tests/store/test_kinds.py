"""Every kind of store holds grouped and block-scaled problems, and results that have no Lt kernel."""

import pytest

from gemmtune.errors import Refused
from gemmtune.model import Demand, ResultFilter, Worker
from gemmtune.model.providers import DeviceProviders
from gemmtune.model.queries import coverage_of, find_by_shape
from gemmtune.model.retry import MAX_ATTEMPTS, WAITS_FOR_TRITON
from tests.cache.helpers import prune
from tests.cache.kinds import BLOCK_SCALED, EXPERTS, every_outcome, tiling, without_lt_kernel
from tests.factories import LAYER, TRITON_BUILD, make_result, results_in
from tests.service.helpers import own_target

DENSE = EXPERTS.replace(groups=0)


def worker(target, name, **providers):
    return Worker(id=f"{target.id}-{name}", target=target, providers=DeviceProviders(**providers))


def test_a_result_serves_its_whole_range_and_no_dense_problem(store, target):
    result = without_lt_kernel(EXPERTS, target)
    store.results.add(result)
    asked = [*map(EXPERTS.with_n, (64, 65, 128, 129)), DENSE.with_n(128)]
    assert store.results.lookup(target.id, asked) == [None, result, result, None, None]
    assert results_in(store.results.snapshot(target.id)) == (result,)
    assert [each.result for each in store.results.history(target.id, EXPERTS)] == [result]


def test_a_list_finds_it_by_any_n_of_its_range_whichever_was_asked_for_first(store, target):
    store.demand.record(target.id, [Demand(problem=EXPERTS.with_n(70))])
    dense = [make_result(DENSE.with_n(n), target) for n in (100, 128)]
    store.backup.restore([*dense, grouped := without_lt_kernel(EXPERTS, target)])

    def listed(n):
        return {each.problem for each in store.results.page(ResultFilter(target=target.id, n=n)).items}

    assert listed(100) == {grouped.problem, dense[0].problem}
    assert listed(128) == {grouped.problem, dense[1].problem}
    assert (listed(65), listed(64), listed(129)) == ({grouped.problem}, set(), set())


def test_jobs_for_one_range_share_a_task_and_its_result(store, target):
    jobs = [store.jobs.submit(target.id, [Demand(problem=EXPERTS.with_n(n))]) for n in (70, 100)]
    able = worker(target, "able", builds=[TRITON_BUILD])
    assignment = store.queue.claim(able)
    assert store.queue.claim(able) is None

    stored = store.queue.finish(assignment.lease, without_lt_kernel(assignment.problem, target))

    assert [store.jobs.items(job.id)[0].result_id for job in jobs] == [stored.id] * 2
    assert store.jobs.submit(target.id, [Demand(problem=EXPERTS.with_n(99))]).cached == 1


def test_a_problem_that_a_worker_without_triton_cannot_do_waits_for_one_that_has_it(store, target):
    lacking = worker(target, "lacking", refusals={"triton": "it is not installed"})
    job = store.jobs.submit(target.id, [Demand(problem=EXPERTS), Demand(problem=LAYER)])

    store.queue.fail(store.queue.claim(lacking).lease, f"{WAITS_FOR_TRITON}: no kernel", permanent=True)
    assert store.jobs.get(job.id).blocked is None
    store.queue.finish(store.queue.claim(lacking).lease, make_result(LAYER, target))

    assert store.queue.claim(lacking) is None
    assert store.jobs.get(job.id).blocked == (
        "the library has no kernel for 1 problem, and no live worker can do it: "
        "the provider triton is not available, because it is not installed"
    )
    assignment = store.queue.claim(worker(target, "able", builds=[TRITON_BUILD]))
    assert (assignment.attempt, store.jobs.get(job.id).blocked) == (1, None)
    store.queue.finish(assignment.lease, without_lt_kernel(EXPERTS, target))
    assert store.jobs.get(job.id).state == "done"


def test_a_worker_with_triton_can_still_fail_it(store, target):
    job = store.jobs.submit(target.id, [Demand(problem=EXPERTS)])
    store.queue.fail(store.queue.claim(worker(target, "lacking")).lease, WAITS_FOR_TRITON, permanent=True)
    able = worker(target, "able", builds=[TRITON_BUILD])
    for _ in range(MAX_ATTEMPTS):
        store.queue.fail(store.queue.claim(able).lease, "no room", permanent=False)
    assert store.jobs.get(job.id).error == "no room (after 5 attempts)"


def test_hints_are_the_tilings_of_problems_of_the_same_kind(store, target):
    experts = EXPERTS.replace(groups=7)  # other tests' targets would give hints for their problems
    layers = {"own": experts, "next range": experts.with_n(200), "other layer": experts.replace(groups=9)}
    store.backup.restore(without_lt_kernel(each, target, kernel=name) for name, each in layers.items())
    store.results.add(dense := make_result(DENSE, target))

    guidance = store.results.guidance(target, experts)

    assert (guidance.incumbent, guidance.best) == (None, tiling("own"))
    assert guidance.hints == (tiling("next range"), tiling("other layer"))
    assert store.results.guidance(target, DENSE.with_n(101)).hints == (dense.solution,)


def test_a_quarantine_bars_only_the_generated_kernel(store, target):
    earlier, later = (store.results.add(without_lt_kernel(EXPERTS, target, kernel=name)) for name in "ab")

    assert store.results.quarantine(later.id).id == earlier.id
    assert store.results.quarantine(earlier.id) is None

    guidance = store.results.guidance(target, EXPERTS)
    assert (set(guidance.avoid), guidance.best) == ({tiling("a"), tiling("b")}, None)
    found = find_by_shape(store.results, ResultFilter(target=target.id, m=1536, n=100, k=2048))
    assert {earlier.id, later.id} <= {each.id for each in found.withdrawn}
    assert store.results.add(without_lt_kernel(EXPERTS, target, kernel="c")).current


@pytest.mark.parametrize(
    ("changes", "why"), [({"best": None}, "needs another provider's"), ({"problem": LAYER}, "only a grouped")]
)
def test_a_result_that_no_reader_could_run_is_refused(store, target, changes, why):
    with pytest.raises(Refused, match=why):
        store.results.add(without_lt_kernel(target=target, **changes))


def test_they_survive_a_prune_through_a_backup(store, target):
    store.backup.restore(results := every_outcome(target))
    store.labels.add(target.id, target.id, [EXPERTS, BLOCK_SCALED])
    backup = list(store.backup.dump(target.id))

    prune(store, label=target.id)
    assert [each.problem.n for each in store.results.current(target.id)] == [4096]
    assert coverage_of(store, target, None).covered_flops == results[1].problem.flops

    assert store.backup.restore(backup) == 2
    assert list(store.backup.dump(target.id)) == backup


def test_problems_without_a_result_count_against_the_coverage(store, target):
    tuned, untuned = EXPERTS.with_n(128), EXPERTS.with_n(256)
    store.demand.record(target.id, [Demand(problem=tuned, calls=6), Demand(problem=untuned, calls=1)])
    store.labels.add(target.id, target.id, [tuned])

    def shares():
        return [str(coverage_of(store, target, label)) for label in (None, target.id)]

    assert shares() == ["0%", "0%"]
    stored = store.results.add(without_lt_kernel(tuned, target))
    assert shares() == ["75.0%", "100%"]
    store.demand.record(target.id, [Demand(problem=tuned, calls=18)])
    assert shares() == ["90.0%", "100%"]
    store.results.quarantine(stored.id)
    assert shares() == ["0%", "0%"]


def test_a_comparison_has_its_coverage_and_takes_no_other_time_for_a_default(store, target):
    other = own_target()
    block = BLOCK_SCALED.replace(m=DENSE.m, k=DENSE.k, n=128, lda=None, ldb=None, ldc=None, ldd=None)
    store.backup.restore([make_result(DENSE.with_n(128), target), make_result(block, target)])
    store.backup.restore(
        [make_result(DENSE.with_n(128), other, default_time_us=100), without_lt_kernel(block, other)]
    )
    store.demand.record(target.id, [Demand(problem=EXPERTS, calls=2)])

    compared = store.comparisons.compare(target.id, other.id)

    assert (compared.shared, compared.default_speedup, compared.without_lt_kernel) == (2, 0.5, 1)
    assert (str(compared.first_coverage), str(compared.second_coverage)) == ("50.0%", "100%")
