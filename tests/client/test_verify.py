from contextlib import closing

from gemmtune.cache import Database
from tests.client.cpu import CPU, LAYER, tuned
from tests.factories import make_result


def stored(folder, *results):
    with closing(Database(folder / "verify.db")) as db:
        db.backup.restore(results)
    return "verify", "--device", "cpu", "--db", folder / "verify.db"


def test_each_result_gets_a_status_and_an_invalid_one_fails(tmp_path, cli, launched):
    command = stored(tmp_path, tuned(), tuned(LAYER.with_n(9), "gone"), make_result())
    lines = {line["status"]: line for line in cli(*command, "--json", status=1).objects}
    assert lines.keys() == {"valid", "invalid", "stale"}
    assert (lines["invalid"]["problem"]["n"], lines["invalid"]["reason"]) == (9, "unknown")
    assert "MI300X" in lines["stale"]["detail"]
    assert not launched


def test_other_targets_can_be_left_out(tmp_path, cli):
    command = stored(tmp_path, tuned(), make_result())
    assert f"--target {CPU.id}" in cli(*command, status=1).stderr
    assert str(LAYER) in cli(*command, "--target", CPU.id).stdout


def test_an_empty_database_is_not_a_success(tmp_path, cli):
    assert "no results" in cli(*stored(tmp_path), status=1).stderr
