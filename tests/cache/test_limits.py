"""Every table that a token can add to has a limit."""

import pytest
from sqlalchemy import func, select

from gemmtune.cache import Database, limits
from gemmtune.cache.schema import clients, job_items, jobs, problems, workers
from gemmtune.errors import QueueFull, Refused
from gemmtune.model import Guess, Solution, Worker
from gemmtune.model.clients import ClientReport
from tests.cache.helpers import TARGET, demands, execute, won_by
from tests.factories import LAYER, MI300X
from tests.service.helpers import own_target

ADDING = {
    "MAX_TARGETS": lambda db, n: db.targets.add(own_target() if n > 1 else MI300X),
    "MAX_RESULTS": lambda db, n: db.results.add(won_by(n)),
    "MAX_RESULTS restored": lambda db, n: db.backup.restore([won_by(n)]),
    "MAX_UNTUNED_PROBLEMS": lambda db, n: db.demand.record(TARGET, demands(n)),
    "MAX_UNTUNED_PROBLEMS of jobs": lambda db, n: db.jobs.cancel(db.jobs.submit(TARGET, demands(n)).id),
    "MAX_UNTUNED_PROBLEMS labelled": lambda db, n: db.labels.add(TARGET, "one", [LAYER.with_n(n)]),
    "MAX_GUESSES": lambda db, n: db.guesses.add(
        [Guess(problem=LAYER, backend="cpu", solution=Solution(index=n))]
    ),
    "MAX_LABELLED": lambda db, n: db.labels.add(TARGET, "one", [LAYER.with_n(n)]),
    "MAX_LABELS": lambda db, n: db.labels.add(TARGET, f"model {n}", [LAYER]),
}


def rows(db, table):
    return db._sql.read(select(func.count()).select_from(table))[0][0]


@pytest.fixture
def small(db, shared_url):
    """The same database, with a queue of 4."""
    with Database(shared_url, max_queued=4) as opened:
        yield opened


@pytest.mark.parametrize("case", ADDING)
def test_more_is_refused_and_what_is_there_can_be_sent_again(db, monkeypatch, case):
    monkeypatch.setattr(limits, case.split()[0], 2)
    for n in (1, 2):
        ADDING[case](db, n)
    with pytest.raises(Refused, match="holds at most 2 "):
        ADDING[case](db, 3)
    ADDING[case](db, 1)


def test_a_result_too_large_to_send_to_every_client_is_refused(db):
    with pytest.raises(Refused, match="at most 256 KiB"):
        db.results.add(won_by(1, notes=("x" * 4000,) * 70))
    assert rows(db, problems) == 0


def test_the_workers_and_clients_heard_from_longest_ago_make_room(db, shared_url, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WORKERS", 2)
    monkeypatch.setattr(limits, "MAX_CLIENTS", 2)
    for name in "abc":
        for table in (workers, clients):
            execute(shared_url, table.update().values(seen_at_us=table.c.seen_at_us - 1_000_000))
        db.workers.register(Worker(id=name, target=MI300X))
        db.clients.report(ClientReport(id=name, target=TARGET))
    assert {each.id for each in db.workers.all()} == {each.id for each in db.clients.all()} == {"b", "c"}


def test_misses_fill_only_so_many_rows_and_the_least_missed_make_room(small):
    small.jobs.submit(TARGET, demands(50))
    small.demand.record_misses(TARGET, demands(*range(1, 30)))
    small.demand.record_misses(TARGET, demands(2, 4, 50, 99))
    assert (rows(small, problems), small.targets.summaries()[0].misses) == (5, 33)

    small.clean_up()
    small.demand.record_misses(TARGET, demands(99))

    assert {each.problem.n for each in small.demand.most_wanted()} == {2, 4, 50, 99}


def test_cached_jobs_are_refused_in_a_flood_and_then_forgotten_oldest_first(small, shared_url):
    small.backup.restore(won_by(1, LAYER.with_n(n)) for n in range(1, 51))
    first, *others = (small.jobs.submit(TARGET, demands(*range(1, 51))) for _ in range(3))
    with pytest.raises(QueueFull, match="try again in a minute"):
        small.jobs.submit(TARGET, demands(1))

    execute(shared_url, jobs.update().values(finished_at_us=jobs.c.finished_at_us - 61_000_000))
    last = small.jobs.submit(TARGET, demands(1))

    assert first.cached == 50
    assert {job.id for job in small.jobs.page().items} == {job.id for job in (*others, last)}
    assert rows(small, job_items) == 101
