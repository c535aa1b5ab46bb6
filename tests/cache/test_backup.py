from random import Random

from gemmtune.cache import Database
from gemmtune.model import StoredResult
from tests.cache.helpers import TARGET, demands, served_index, won_by
from tests.cache.sample import fill


def lines(db, target_id=None):
    return [result.model_dump_json() for result in db.backup.dump(target_id)]


def restore(db, dumped):
    return db.backup.restore(map(StoredResult.model_validate_json, dumped))


def test_dump_restore_and_dump_gives_the_same_bytes_in_any_order_and_database(db, tmp_path):
    fill(db)
    dumped = lines(db)
    shuffled = Random(0).sample(dumped, len(dumped))
    with Database(tmp_path / "copy.db") as copy:
        assert sum(restore(copy, [line]) for line in shuffled) == len(dumped)
        assert lines(copy) == dumped
        assert restore(db, lines(copy)) == 0
    assert lines(db) == dumped


def test_a_long_dump_has_each_result_of_its_target_once(db):
    db.demand.record(TARGET, demands(*range(1000, 1300)))
    fill(db)
    db.backup.restore(won_by(1, each.problem) for each in demands(*range(2000, 2300)))
    found = list(db.backup.dump(TARGET))
    assert {each.target.id for each in found} == {TARGET}
    assert sorted(each.problem.n for each in found if each.problem.n >= 1000) == list(range(2000, 2300))


def test_times_at_the_ends_of_the_calendar_can_be_read_back(db):
    ends = {"decided_at": "0001-01-01T00:00:00+10:00", "ranked_at": "9999-12-31T23:59:59-10:00"}
    db.backup.restore([StoredResult(**dict(won_by(1)), **ends)])
    db.results.add(won_by(2))
    assert [each.ranked_at.year for each in db.backup.dump()] == [9999, 9999]


def test_an_older_backup_does_not_displace_a_newer_result(db):
    db.results.add(won_by(2, day=5))
    assert db.backup.restore([won_by(1, day=1)]) == 1
    assert served_index(db) == 2


def test_the_later_decision_about_a_result_stands(db):
    stored = db.results.add(won_by(1))
    before = lines(db)
    db.results.quarantine(stored.id)
    during = lines(db)
    restore(db, before)
    assert served_index(db) is None
    db.results.release(stored.id)
    restore(db, during)
    assert served_index(db) == 1


def test_a_newer_backup_carries_a_quarantine_to_a_site_that_has_the_result(db, tmp_path):
    with Database(tmp_path / "origin.db") as origin:
        stored = origin.results.add(won_by(1))
        restore(db, lines(origin))
        origin.results.quarantine(stored.id, "NaNs")
        restore(db, lines(origin))
    assert served_index(db) is None
    assert db.results.get(stored.id).reason == "NaNs"
