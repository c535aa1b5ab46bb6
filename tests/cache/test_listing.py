from random import Random
from typing import get_args

import pytest
from sqlalchemy import event

from gemmtune.cache import Database, browsing, listing
from gemmtune.cache.pagination import encode_cursor
from gemmtune.errors import NotFound, Refused
from gemmtune.model import Demand, Problem, ResultFilter
from gemmtune.model.listing import Sort
from tests.cache.helpers import TARGET, WORKER, demands, won_by
from tests.factories import H100, LAYER, MI300X

SORT_KEYS = {
    "speedup": lambda result: result.speedup,
    "time_us": lambda result: result.time_us,
    "calls": lambda result: result.calls,
    **{size: lambda result, size=size: getattr(result.problem, size) for size in ("m", "n", "k", "flops")},
}


def varied(numbers):
    """Distinct problems, with many ties in every column."""
    for number in numbers:
        rng = Random(number)
        problem = Problem(
            m=64 * (number // 4 + 1),
            n=number % 4 + 1,
            k=rng.choice((64, 128)),
            dtype=rng.choice(("bf16", "f16")),
            trans_a=rng.choice("NT"),
        )
        time_us = rng.choice((25, 100 / 3, 50))
        yield won_by(1, problem, rng.choice((MI300X, H100)), time_us=time_us, is_default=time_us == 50)


def walk(db, limit, **where):
    found, cursor = [], None
    while True:
        page = db.results.page(ResultFilter(**where), cursor=cursor, limit=limit)
        assert page.items or not cursor
        found += page.items
        if not (cursor := page.next):
            return found


def test_every_sort_visits_each_current_result_once_in_order(db):
    results = list(varied(range(20)))
    stored = [db.results.add(result).id for result in results]
    db.backup.restore([won_by(2, results[0].problem, results[0].target, day=-1)])
    db.demand.record(TARGET, [Demand(problem=each.problem, calls=each.problem.n) for each in results])
    for sort in get_args(Sort):
        found = walk(db, 5, sort=sort)
        keys = list(map(SORT_KEYS.get(sort.lstrip("-"), lambda result: stored.index(result.id)), found))
        assert keys == sorted(keys, reverse=sort.startswith("-")), sort
        assert sorted(each.id for each in found) == sorted(stored), sort


@pytest.mark.parametrize("few", [2, 1000], ids=["common values", "rare values"])
def test_filters_select_what_they_say(db, monkeypatch, few):
    monkeypatch.setattr(listing, "_FEW", few)
    monkeypatch.setattr(listing, "_SAMPLE", few)
    results = [*varied(range(40)), won_by(1, LAYER.replace(batch=2), verified=False)]
    db.backup.restore(results)
    on_target = [each.problem for each in results if each.target == MI300X]
    db.labels.add(TARGET, "llama", [*on_target[:6], LAYER])
    job = db.jobs.submit(TARGET, [Demand(problem=each) for each in on_target[3:9]])
    for where, keep in (
        ({"label": "llama"}, lambda each: each.problem in on_target[:6]),
        ({"job": job.id}, lambda each: each.problem in on_target[3:9]),
        ({"job": job.id, "label": "llama", "target": TARGET}, lambda each: each.problem in on_target[3:6]),
        ({"target": H100.id[:8]}, lambda each: each.target == H100),
        ({"backend": "hipblaslt", "n": 2}, lambda each: (each.target, each.problem.n) == (MI300X, 2)),
        ({"m": 128, "k": 64}, lambda each: (each.problem.m, each.problem.k) == (128, 64)),
        ({"dtype": "half", "trans": "TN"}, lambda each: each.problem.key.startswith("v1 f16 TN")),
        (
            {"family": results[0].problem.family},
            lambda each: each.problem.family == results[0].problem.family,
        ),
        ({"min_speedup": 1.4}, lambda each: each.speedup >= 1.4),
        ({"is_default": True}, lambda each: each.is_default),
        ({"verified": False, "batch": 2}, lambda each: not each.verified),
    ):
        expected = sorted(each.problem.key for each in results if keep(each))
        assert expected, where
        for sort in ("-stored", "n"):
            assert sorted(each.problem.key for each in walk(db, 12, sort=sort, **where)) == expected, where
        families = {each.problem.family for each in results if keep(each)}
        assert sorted(db.browsing.families(ResultFilter(**where), 100)) == sorted(families), where
        assert len(db.browsing.families(ResultFilter(**where), 1)) == 1
        assert db.browsing.count(ResultFilter(**where)) == (len(expected), False), where


def test_a_job_that_does_not_exist_is_an_error_and_not_an_empty_list(db):
    with pytest.raises(NotFound, match="no job"):
        db.results.page(ResultFilter(job="gone"))


def test_every_page_knows_the_one_before_it(db):
    db.backup.restore(varied(range(10)))
    for sort in ("-stored", "stored", "speedup", "-n"):
        where, cursors = ResultFilter(sort=sort), [None]
        while cursor := db.results.page(where, cursor=cursors[-1], limit=3).next:
            assert db.browsing.results_before(where, cursor, 3) == cursors[-1], sort
            cursors.append(cursor)
        assert len(cursors) == 4


@pytest.mark.parametrize(
    "cursor",
    [
        "?",
        "\0",
        "e30",
        "MQ",
        encode_cursor("m", [1, 1]),
        *(encode_cursor("-stored", [x]) for x in ("1", 2**70)),
    ],
    ids=ascii,
)
def test_a_cursor_from_elsewhere_is_refused(db, cursor):
    with pytest.raises(Refused, match="first page"):
        db.results.page(cursor=cursor)


def test_the_work_that_sqlite_does_for_a_query_does_not_grow_with_the_table(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "_FEW", 20)
    monkeypatch.setattr(listing, "_SAMPLE", 20)
    keys = [each.problem.key for each in varied(range(100))]
    filters = ({}, {"target": TARGET}, {"n": 1, "dtype": "f16"}, {"m": 64, "n": 1}, {"verified": False})
    filters += ({"label": "few"},)
    monkeypatch.setattr(browsing, "MOST_COUNTED", 20)
    queries = {
        "lookup": lambda db: db.results.lookup_json(TARGET, keys),
        "miss": lambda db: db.results.explain_misses(TARGET, [LAYER]),
        "hints": lambda db: db.results.guidance(MI300X, Problem(m=640, n=2, k=32, dtype="f16")),
        "overview": lambda db: (db.targets.summaries(), db.demand.most_wanted(), db.results.withdrawn()),
        "counts": lambda db: [db.browsing.count(ResultFilter(**where)) for where in filters],
        "layers": lambda db: [db.browsing.families(ResultFilter(**where), 10) for where in filters],
        "queue": lambda db: (
            db.jobs.submit(TARGET, demands(1)),
            db.queue.release(db.queue.claim(WORKER).lease),
        ),
        **{
            f"{where} by {sort}": lambda db, where=where, sort=sort: db.results.page(
                ResultFilter(sort=sort, **where), limit=10
            )
            for where in filters
            for sort in ("-stored", "-speedup", "flops")
        },
    }
    steps = []

    def measure(db):
        costs = {}
        for name, query in queries.items():
            steps.clear()
            query(db)
            costs[name] = len(steps)
        return costs

    with Database(tmp_path / "growing.db") as db:
        db.backup.restore(varied(range(300)))
        db.labels.add(TARGET, "few", [each.problem for each in varied(range(10))])
        event.listen(
            db._sql._engine, "checkout", lambda raw, *_: raw.set_progress_handler(lambda: steps.append(1), 10)
        )
        small = measure(db)
        db.backup.restore(varied(range(300, 3000)))
        large = measure(db)
    assert {name: (small[name], cost) for name, cost in large.items() if cost > 2 * small[name] + 10} == {}
