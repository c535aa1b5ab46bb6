"""A snapshot that is brought up to date by its changes is the one that a fresh reading gives."""

from random import Random

import pytest
from sqlalchemy import text

from gemmtune.cache import Database, snapshots
from gemmtune.cache.schema import changes, problems, targets
from gemmtune.cache.snapshots import View
from gemmtune.errors import NotFound, Refused
from gemmtune.model.clients import ClientReport
from gemmtune.model.features import NO_FEATURES
from gemmtune.model.pruning import PruneRequest
from tests.cache.helpers import TARGET, execute, won_by
from tests.cache.test_migrations import from_dump
from tests.factories import H100, LAYER, make_best, results_in


@pytest.fixture
def packed(monkeypatch):
    """The numbers of the parts that were packed."""
    numbers, pack = [], snapshots._pack
    monkeypatch.setattr(
        snapshots, "_pack", lambda view, number, *rest: numbers.append(number) or pack(view, number, *rest)
    )
    return numbers


def indices(snapshot):
    return {result.problem.n: result.solution.index for result in results_in(snapshot)}


def prune(db, **request):
    shown = db.pruning.prune(PruneRequest(**request))
    db.pruning.prune(PruneRequest(**request, confirmation=shown.confirmation))


def test_it_follows_any_sequence_of_changes(db):
    rng, held, ids = Random(0), None, [db.results.add(won_by(0)).id]

    def any_result():
        return won_by(
            rng.randrange(4), LAYER.with_n(rng.randrange(1, 6)), day=rng.random(), verified=rng.random() < 0.8
        )

    steps = [
        *[lambda: ids.append(db.results.add(any_result()).id)] * 3,
        lambda: db.backup.restore([any_result(), any_result()]),
        lambda: db.results.add(won_by(9, LAYER.with_n(rng.randrange(1, 9)), H100, day=rng.random())),
        lambda: db.results.quarantine(rng.choice(ids)),
        lambda: db.results.release(rng.choice(ids)),
        lambda: db.results.rollback(rng.choice(ids)),
        lambda: (db.labels.add(TARGET, "old", [LAYER.with_n(rng.randrange(1, 6))]), prune(db, label="old")),
    ]
    seen = set()
    for _ in range(60):
        try:
            rng.choice(steps)()
        except (NotFound, Refused):  # the result was pruned, or cannot be rolled back to
            continue
        held = db.results.snapshot_as(View(TARGET), held)
        assert held.digest == db.results.snapshot_as(View(TARGET)).digest
        assert indices(held) == {each.problem.n: each.solution.index for each in db.results.current(TARGET)}
        assert held.withdrawn == {each.problem.key for each in db.results.withdrawn_on(TARGET)}
        seen.add(held.digest)
    assert len(seen) > 15


def test_only_the_changed_part_is_packed_again(db, packed):
    db.backup.restore(won_by(1, LAYER.with_n(n)) for n in range(1, 30))
    held = db.results.snapshot(TARGET)
    db.results.add(won_by(9, target=H100))
    db.demand.record_hits(TARGET, {LAYER.with_n(1).key: 1})
    assert db.results.snapshot(TARGET, held) is held
    packed.clear()

    db.results.add(won_by(2, LAYER.with_n(7), day=1))

    assert indices(db.results.snapshot(TARGET, held)) == indices(held) | {7: 2}
    assert len(packed) == 1


@pytest.mark.parametrize("then_logged", [False, True])
def test_a_change_that_is_not_in_the_log_is_not_missed(db, shared_url, then_logged):
    db.results.add(won_by(1))
    held = db.results.snapshot(TARGET)
    db.results.add(won_by(2, LAYER.with_n(2)))
    execute(shared_url, changes.delete())  # as if an older release had stored that
    if then_logged:
        db.results.add(won_by(3, LAYER.with_n(3)))

    assert indices(db.results.snapshot(TARGET, held))[2] == 2


def test_a_result_that_a_restored_database_lacks_goes(db, shared_url):
    db.results.add(won_by(1))
    backed_up = db.targets.revision(TARGET)
    db.results.add(won_by(2, LAYER.with_n(2)))
    held = db.results.snapshot(TARGET)
    execute(shared_url, problems.update().where(problems.c.n == 2).values(result_seq=None))
    execute(shared_url, changes.delete().where(changes.c.revision > backed_up))
    execute(shared_url, targets.update().values(revision=backed_up))
    db.results.add(won_by(3, LAYER.with_n(3)))

    assert indices(db.results.snapshot(TARGET, held)) == {LAYER.n: 1, 3: 3}


def test_the_log_keeps_only_a_day(db, shared_url):
    db.results.add(won_by(1))
    execute(shared_url, changes.update().values(revision=1))
    db.results.add(won_by(2, day=1))
    assert len(db._sql.read(changes.select())) == 1


def test_each_reader_gets_its_own_view(db):
    db.results.add(won_by(1, best=make_best()))
    views = (View(TARGET), View(TARGET, known=NO_FEATURES))
    assert [bool(results_in(db.results.snapshot_as(view))[0].best) for view in views] == [True, False]


def test_a_client_follows_and_writes_a_database_of_format_1_without_upgrading_it(tmp_path):
    with Database(from_dump("1", tmp_path), upgrade=False) as db:
        held = db.results.snapshot(TARGET)
        db.results.add(won_by(8, LAYER.with_n(8)))
        db.demand.report_misses(H100, [LAYER.with_n(9)])
        db.clients.report(ClientReport(id="a", target=TARGET, hits=5))

        assert indices(db.results.snapshot(TARGET, held)) == indices(held) | {8: 8}
        assert db._sql.read(text("SELECT version_num FROM alembic_version")) == [("1",)]
        assert db._sql.read(text("SELECT max(hits) FROM targets")) == [(75,)]
