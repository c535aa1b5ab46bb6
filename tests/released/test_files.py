"""Today's code reads the files that the release wrote, and the release reads what today's code writes."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gemmtune import Client
from tests.released.comparison import assert_kept
from tests.released.helpers import BACKUP, LISTING, SCRIPTS, SNAPSHOT, in_order, rows_of, run_commands

DATABASE_DUMP = Path(__file__).parents[1] / "cache" / "formats" / "1.sql"


@pytest.fixture
def restored(cli, tmp_path):
    """A database that today's code made from the released backup."""
    cli("import", BACKUP, "--db", tmp_path / "today.db")
    return tmp_path / "today.db"


def saved_by_todays_client(folder, **options):
    """The header and the results."""
    with Client(device="cpu", timeout_s=120, **options) as client:
        assert client.stats().error is None
        client.save(folder / "saved.jsonl")
    header, *rows = rows_of(folder / "saved.jsonl")
    return header, in_order(rows)


def assert_is_the_released_snapshot(header, rows):
    old_header, *old_rows = rows_of(SNAPSHOT)
    assert header["etag"] == old_header["etag"]
    assert sorted(header["withdrawn"]) == sorted(old_header["withdrawn"])
    assert_kept(in_order(old_rows), in_order(rows))


def test_a_released_backup_is_restored_whole(cli, restored):
    assert_kept(rows_of(BACKUP), cli("export", "--format", "jsonl", "--db", restored).objects)
    assert_kept(in_order(rows_of(LISTING)), in_order(cli("list", "--json", "--db", restored).objects))


def test_its_results_keep_their_ids_targets_and_keys(released, today):
    script = SCRIPTS / "describe_rows.py"
    assert_kept(released.python(script, BACKUP), today.python(script, BACKUP))


def test_a_released_listing_can_be_imported(cli, tmp_path):
    cli("import", LISTING, "--db", tmp_path / "today.db")
    listed = cli("list", "--json", "--db", tmp_path / "today.db").objects
    assert_kept(in_order(rows_of(LISTING)), in_order(listed))


@pytest.mark.parametrize("role", ["source", "pin"])
def test_a_released_snapshot_passes_whole_through_todays_client_and_back(released, role, tmp_path):
    shutil.copy(SNAPSHOT, tmp_path)
    assert_is_the_released_snapshot(*saved_by_todays_client(tmp_path, **{role: tmp_path / SNAPSHOT.name}))

    again = tmp_path / "again.jsonl"
    stats = released.python(SCRIPTS / "save_snapshot.py", role, tmp_path / "saved.jsonl", again)
    assert (stats["results"], stats["error"]) == (3, None)
    header, *rows = rows_of(again)
    assert_is_the_released_snapshot(header, rows)


@pytest.mark.parametrize("path", [BACKUP, LISTING], ids=["backup", "listing"])
def test_a_client_takes_the_current_results_from_a_released_file(path, tmp_path):
    _, rows = saved_by_todays_client(tmp_path, source=path, allow_unverified=True)
    expected = in_order(rows_of(LISTING))
    for name in ("problem", "target", "solution", "alternatives", "time_us", "verified"):
        assert_kept([row[name] for row in expected], [row[name] for row in rows])


def test_a_released_database_opens_whole(released, today, tmp_path):
    commands = [
        f"{command} --db old.db"
        for command in (
            "export --format jsonl",
            "list --json",
            "quarantine --json",
            "jobs list --json",
            "token list --json",
        )
    ]

    def contents(release, folder):
        folder.mkdir()
        with closing(sqlite3.connect(folder / "old.db")) as database:
            database.executescript(DATABASE_DUMP.read_text(encoding="utf-8"))
        return run_commands(release, folder, commands)

    old = contents(released, tmp_path / "released")
    assert all(old.values())
    assert_kept(old, contents(today, tmp_path / "today"))


def test_the_release_reads_todays_backup_and_listing_and_leaves_todays_database_alone(
    released, cli, restored, tmp_path
):
    cli("export", "--format", "jsonl", "--db", restored, "-o", tmp_path / "backup.jsonl")
    (tmp_path / "list.jsonl").write_text(cli("list", "--json", "--db", restored).stdout, encoding="utf-8")
    commands = [
        "import backup.jsonl --json --db backup.db",
        "export --format jsonl --db backup.db",
        "import list.jsonl --json --db list.db",
        "list --json --db list.db",
    ]
    _, from_backup, _, from_listing = run_commands(released, tmp_path, commands).values()
    assert from_backup == rows_of(BACKUP)
    assert in_order(from_listing) == in_order(rows_of(LISTING))
    assert "was left untouched" in released.run("list", "--db", restored, status=1).stderr
