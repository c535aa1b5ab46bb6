from itertools import islice

from gemmtune.model import Demand, ResultFilter
from gemmtune.model.queries import ShapeMatches, find_by_shape, find_jobs, find_results, named_target
from tests.factories import H100, LAYER, MI300X, make_result

SHAPE = ResultFilter(m=LAYER.m, n=LAYER.n, k=LAYER.k)


def test_results_are_found_across_pages(database, monkeypatch):
    monkeypatch.setattr("gemmtune.model.queries.MAX_PAGE", 2)
    database.backup.restore(make_result(LAYER.with_n(n)) for n in range(1, 6))
    assert [each.problem.n for each in find_results(database.results, ResultFilter(sort="n"))] == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_jobs_are_found_across_pages(database):
    database.targets.add(MI300X)
    ids = [database.jobs.submit(MI300X.id, [Demand(problem=LAYER)]).id for _ in range(101)]
    assert sorted(job.id for job in islice(find_jobs(database.jobs, "queued", MI300X.id), 200)) == sorted(ids)


def test_a_shape_finds_withdrawn_results_only_once_none_is_current(database):
    first, second = (database.results.add(make_result(target=target)) for target in (MI300X, H100))
    database.results.quarantine(database.results.add(make_result(LAYER.with_n(1))).id)
    database.results.quarantine(first.id)
    matches = find_by_shape(database.results, SHAPE)
    assert ([each.id for each in matches.current], matches.withdrawn) == ([second.id], ())

    database.results.quarantine(second.id)
    assert {each.id for each in find_by_shape(database.results, SHAPE).withdrawn} == {first.id, second.id}
    assert find_by_shape(database.results, ResultFilter(m=1, n=1, k=1)) == ShapeMatches(())


def test_without_a_name_no_target_is_chosen(database):
    database.targets.add(MI300X)
    assert (named_target(database.targets, None), named_target(database.targets, "mi300")) == (None, MI300X)
