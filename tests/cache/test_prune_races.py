"""A prune gets in between the steps of another write."""

from contextlib import ExitStack, contextmanager

import pytest
from sqlalchemy import event

from gemmtune.cache import Database, misses
from gemmtune.errors import LeaseLost, NotFound
from gemmtune.model.clients import ClientReport
from gemmtune.model.pruning import PruneRequest
from tests.cache.helpers import TARGET, UPGRADED, WORKER, demands, prune, served_index, won_by
from tests.factories import LAYER, MI300X

WRITERS = {
    "result": lambda db: db.results.add(won_by(1)),
    "import": lambda db: db.backup.restore([won_by(1)]),
    "claim": lambda db: db.queue.claim(WORKER),
    "job": lambda db: db.jobs.submit(MI300X, demands(1)),
    "lookup": lambda db: db.jobs.request(MI300X, [LAYER]),
    "calls": lambda db: db.demand.record(MI300X, demands(1)),
    "misses": lambda db: db.demand.report_misses(MI300X, [LAYER]),
}


@pytest.fixture(scope="module")
def other(shared_url):
    """The same database as `db`, as another replica has it."""
    with Database(shared_url) as database:
        yield database


@pytest.fixture
def before_lock(db):
    """Run an action once, at the last moment before `db` locks a target. SQLite locks as it begins."""

    def arrange(action):
        waiting = [action]

        def interrupt(_connection, _cursor, statement, *_):
            locks = ("BEGIN IMMEDIATE", "FOR NO KEY UPDATE", "INSERT INTO workers")
            if waiting and any(each in statement for each in locks):
                waiting.pop()()

        event.listen(db._sql._engine, "before_cursor_execute", interrupt)
        stack.callback(lambda: waiting and pytest.fail("nothing was locked"))
        stack.callback(event.remove, db._sql._engine, "before_cursor_execute", interrupt)

    with ExitStack() as stack:
        yield arrange


@pytest.mark.parametrize("writer", WRITERS)
def test_a_writer_with_the_whole_target_brings_it_back(db, other, before_lock, writer):
    before_lock(lambda: prune(other, target=TARGET))
    WRITERS[writer](db)
    assert db.targets.all() == [MI300X]


@pytest.mark.parametrize("writer", ["job", "lookup"])
def test_a_job_that_is_pruned_at_once_is_still_reported(db, other, monkeypatch, writer):
    write = db._sql.write

    @contextmanager
    def write_then_prune():
        with write() as connection:
            yield connection
        prune(other, target=TARGET)

    monkeypatch.setattr(db._sql, "write", write_then_prune)
    assert WRITERS[writer](db)


def test_a_worker_that_moves_to_another_target_is_listed_there(db):
    db.workers.register(WORKER)
    db.workers.register(WORKER.model_copy(update={"target": UPGRADED}))
    assert [each.target for each in db.workers.all()] == [UPGRADED]


def test_a_worker_is_told_that_its_lease_is_lost(db, other, before_lock):
    db.jobs.submit(TARGET, demands(128))
    lease = db.queue.claim(WORKER).lease
    before_lock(lambda: prune(other, target=TARGET))
    with pytest.raises(LeaseLost):
        db.queue.finish(lease, won_by(1))


def test_only_the_pruned_targets_client_reports_are_dropped(db, other, before_lock):
    db.targets.add(UPGRADED)
    before_lock(lambda: prune(other, target=TARGET))
    db.clients.record(ClientReport(id="app", target=each) for each in (TARGET, UPGRADED.id))
    assert [each.target for each in db.clients.all()] == [UPGRADED.id]


def test_cleaning_up_passes_over_a_pruned_target(db, other, before_lock, monkeypatch):
    db.demand.record_misses(TARGET, demands(1, 2))
    monkeypatch.setattr(db.demand, "_max_wanted", 2)
    before_lock(lambda: prune(other, target=TARGET))
    db.demand.forget_least_wanted()
    assert db.demand.most_wanted() == []


def test_two_prunes_of_one_target_both_succeed(db, other, before_lock):
    shown = db.pruning.prune(PruneRequest(target=TARGET))
    before_lock(lambda: prune(other, target=TARGET))
    assert db.pruning.prune(PruneRequest(target=TARGET, confirmation=shown.confirmation)).done


def test_a_miss_does_not_name_a_target_that_has_just_been_pruned(db, other, monkeypatch):
    db.results.add(won_by(1, target=UPGRADED))
    monkeypatch.setattr(misses, "Targets", lambda _: prune(other, target=UPGRADED.id) and db.targets)
    assert db.results.explain_misses(TARGET, [LAYER])[0].reason == "untuned"


@pytest.mark.parametrize("decision", ["quarantine", "rollback", "release"])
@pytest.mark.parametrize("what", [{"label": "old"}, {"target": TARGET}], ids=["label", "target"])
def test_a_decision_on_a_result_that_is_pruned_meanwhile_is_refused(db, other, before_lock, decision, what):
    stored = db.results.add(won_by(1))
    db.labels.add(TARGET, "old", [LAYER])
    before_lock(lambda: prune(other, **what))
    with pytest.raises(NotFound, match=f"{stored.id} has just been pruned"):
        getattr(db.results, decision)(stored.id)


def test_a_quarantine_holds_for_a_result_that_is_pruned_and_imported_meanwhile(db, other, before_lock):
    stored = db.results.add(won_by(1))
    before_lock(
        lambda: (prune(other, target=TARGET), other.backup.restore([won_by(1, LAYER.with_n(1)), stored]))
    )
    assert db.results.quarantine(stored.id) is served_index(db) is None
