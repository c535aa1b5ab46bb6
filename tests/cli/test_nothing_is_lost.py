"""A slip of the finger must cost no file, and a doubtful result must say so."""

import pytest

from gemmtune.cache import Database
from gemmtune.model import Problem
from gemmtune.tuner.devices import find_devices, open_library
from tests.factories import make_result

BACK_UP = ("export", "--format", "jsonl")


@pytest.fixture
def db_file(tmp_path):
    with Database(tmp_path / "results.db") as database:
        database.results.add(make_result())
    return tmp_path / "results.db"


@pytest.mark.parametrize(
    "command", [("list",), ("show", "1x1x1"), ("verify", "--device", "cpu"), ("jobs", "list"), BACK_UP]
)
def test_a_mistyped_database_is_named_and_not_created(cli, tmp_path, command):
    assert "no database at" in cli(*command, "--db", tmp_path / "typo.db", status=1).stderr
    assert not (tmp_path / "typo.db").exists()


@pytest.mark.parametrize("content", [b"m,n,k\n1,2,3\n", b'{"m": 1, "n": 2, "k": 3}\n', b"\xff\xfe\x00"])
def test_a_backup_replaces_another_kind_of_file_only_when_told(cli, db_file, tmp_path, content):
    (output := tmp_path / "workload.jsonl").write_bytes(content)
    assert "not a backup" in cli(*BACK_UP, "--db", db_file, "-o", output, status=1).stderr
    assert output.read_bytes() == content
    cli(*BACK_UP, "--db", db_file, "-o", output, "--overwrite")
    assert output.read_text() == cli(*BACK_UP, "--db", db_file).stdout


def test_a_backup_replaces_an_earlier_one_unless_it_is_empty(cli, db_file, tmp_path):
    output = tmp_path / "backup.jsonl"
    cli(*BACK_UP, "--db", db_file, "-o", output)
    cli(*BACK_UP, "--db", db_file, "-o", output)
    saved = output.read_bytes()
    Database(tmp_path / "empty.db").close()
    assert "nothing to back up" in cli(*BACK_UP, "--db", tmp_path / "empty.db", "-o", output, status=1).stderr
    assert output.read_bytes() == saved != b""


@pytest.mark.parametrize(("spread", "warned"), [(0.01, False), (0.4, True)])
def test_tune_warns_of_noisy_times(cli, tmp_path, spread, warned):
    library = open_library(find_devices("cpu")[0])
    result = make_result(Problem(m=8, n=8, k=8, dtype="f32"), target=library.target, spread=spread)
    library.close()
    with Database(tmp_path / "noisy.db") as database:
        database.results.add(result)
    outcome = cli("tune", "8x8x8", "--device", "cpu", "--db", tmp_path / "noisy.db")
    assert "(cached)" in outcome.stdout
    assert ("noisy (by 40%" in outcome.stderr) == warned


def test_verify_passes_once_every_stale_problem_is_tuned_here(cli, tmp_path):
    where = ("--device", "cpu", "--db", tmp_path / "upgraded.db")
    with Database(where[-1]) as database:
        database.results.add(make_result(Problem(m=8, n=8, k=8, dtype="f32")))
    assert "retune" in cli("verify", *where, status=1).stderr
    cli("tune", "8x8x8", "--budget", "0.1", *where)
    outcome = cli("verify", *where)
    assert "1 stale" in outcome.stderr
    assert "retune" not in outcome.stderr
