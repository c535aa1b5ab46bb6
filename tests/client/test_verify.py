from contextlib import closing

import pytest

from gemmtune.cache import Database
from gemmtune.errors import Unfit
from tests.client.cpu import CPU, LAYER, tuned
from tests.factories import make_best, make_result
from tests.support.provider import EINSUM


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


@pytest.mark.parametrize(
    ("fault", "status", "why"),
    [
        ("", "valid", ""),
        ("refuses", "invalid", "template has changed"),
        ("cannot_open", "invalid", "compiler"),
    ],
)
def test_another_providers_winner_is_confirmed_and_a_fallback_is_no_failure(
    tmp_path, cli, einsum, fault, status, why
):
    einsum.fault = fault
    command = stored(tmp_path, tuned(best=make_best(EINSUM)))

    [line], table = cli(*command, "--json").objects, cli(*command)

    assert (line["status"], line["best"]["status"], line["best"]["solution"]["provider"]) == (
        "valid",
        status,
        "einsum",
    )
    assert why in line["best"]["detail"]
    assert "einsum" in table.stdout
    assert ("falls back" in table.stdout, "run the Lt winner" in table.stderr) == (bool(fault), bool(fault))
    assert (einsum.launches, einsum.unclosed) == (0, set())


def test_a_kernel_that_is_only_not_compiled_yet_is_valid(tmp_path, cli, einsum, monkeypatch):
    def rebuild(*_):
        raise Unfit("uncompiled", "it is not compiled yet")

    monkeypatch.setattr("tests.support.provider._Plan.rebuild", rebuild)
    [line] = cli(*stored(tmp_path, tuned(best=make_best(EINSUM))), "--json").objects
    assert line["best"]["status"] == "valid"


def test_other_targets_can_be_left_out(tmp_path, cli):
    command = stored(tmp_path, tuned(), make_result())
    assert f"--target {CPU.id}" in cli(*command, status=1).stderr
    assert str(LAYER) in cli(*command, "--target", CPU.id).stdout


def test_an_empty_database_is_not_a_success(tmp_path, cli):
    assert "no results" in cli(*stored(tmp_path), status=1).stderr
