"""An SQLite file that this process may not write, or that lies on a full disk."""

import ctypes
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from sqlalchemy import text

from gemmtune import Client
from gemmtune.cache import Database, read_only
from gemmtune.errors import DatabaseUnavailable, DatabaseUnusable
from tests.cache.helpers import TARGET, served_index, won_by
from tests.client.cpu import LAYER, run_layer, tuned

FORMAT_1 = Path(__file__).parent / "formats" / "1.sql"
HITS = text("SELECT max(hits) FROM targets")
# Connections in one process share their -shm, so the owner needs a process of its own.
OWNER = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
for statement in sys.stdin:
    print(connection.execute(statement).fetchall(), flush=True)
connection.close()
"""
# The limit holds for a whole process, so this needs one too.
ON_A_FULL_DISK = """
import resource, sys
from gemmtune.cache import Database
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
with Database(sys.argv[1]) as upgraded, Database(sys.argv[1], upgrade=False) as db:
    assert upgraded.results.page().items
    assert db.targets.all()
    print(db.writes.fault)
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    db.writes.try_writing()
"""


@contextmanager
def bound_by_modes():
    """Root overrides modes through its capabilities. Without them this thread is as any other user's."""
    if os.geteuid():
        yield
        return
    libc, version_3 = ctypes.CDLL(None), 0x20080522
    header, held = (ctypes.c_uint32 * 2)(version_3, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, held) == 0
    without_effective = (ctypes.c_uint32 * 6)(0, held[1], held[2], 0, held[4], held[5])
    assert libc.capset(header, without_effective) == 0
    try:
        yield
    finally:
        libc.capset(header, held)


@contextmanager
def protected(path, *, file=True, folder=True):
    modes = {each: 0o444 for each in path.parent.iterdir() if file} | ({path.parent: 0o555} if folder else {})
    for each, mode in modes.items():
        each.chmod(mode)
    try:
        with bound_by_modes():
            yield
    finally:
        for each, mode in modes.items():
            each.chmod(mode | 0o200)


@contextmanager
def owner_of(path):
    """Gives a function that runs a statement."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-I", "-S", "-c", OWNER, path], **pipes) as process:

        def execute(statement):
            print(statement, file=process.stdin, flush=True)
            assert process.stdout.readline()

        yield execute


@pytest.fixture
def path(tmp_path):
    with Database(tmp_path / "shared #1" / "results.db") as db:
        db.results.add(won_by(1))
        return Path(db.location)


@pytest.fixture
def old_path(tmp_path):
    (tmp_path / "old").mkdir()
    with closing(sqlite3.connect(tmp_path / "old" / "results.db")) as raw:
        raw.executescript(f"{FORMAT_1.read_text(encoding='utf-8')}; PRAGMA journal_mode = WAL")
    return tmp_path / "old" / "results.db"


def hits(db):
    return max(summary.hits for summary in db.targets.summaries())


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


@pytest.mark.parametrize(
    ("file", "folder", "refusal"),
    [(True, True, DatabaseUnusable), (True, False, DatabaseUnusable), (False, True, DatabaseUnavailable)],
    ids=["both", "file", "folder"],
)
def test_it_is_read_and_left_as_it_was_and_a_write_says_why_not(path, file, folder, refusal):
    before = contents(path.parent)
    with protected(path, file=file, folder=folder), Database(path) as db:
        assert served_index(db) == 1
        with pytest.raises(refusal, match="can be read but not written"):
            db.results.add(won_by(2))
    assert contents(path.parent) == before


def test_a_client_runs_its_results(path):
    with Database(path) as db:
        db.results.add(tuned())
    with protected(path), Client(path, device="cpu", timeout_s=120) as client:
        run_layer(client)
        assert client.solve(LAYER).solution == tuned().solution


def test_the_commands_read_an_older_format_without_upgrading_it(cli, old_path, tmp_path):
    shutil.copy(old_path, tmp_path / "writable.db")
    [first, *_] = cli("list", "--json", "--db", tmp_path / "writable.db").objects
    commands = [("list", "--json"), ("show", first["id"], "--json"), ("export", "--format", "jsonl")]
    expected = [cli(*command, "--db", tmp_path / "writable.db").stdout for command in commands]
    before = contents(old_path.parent)

    with protected(old_path):
        assert [cli(*command, "--db", old_path).stdout for command in commands] == expected
        cli("report", "--db", old_path, "--output", tmp_path / "report.html")
        assert "not written" in cli("quarantine", first["id"], "--db", old_path, status=1).stderr
    assert contents(old_path.parent) == before


@pytest.mark.parametrize("which", ["path", "old_path"])
def test_a_reader_follows_an_owner_who_starts_writing_later(request, monkeypatch, which):
    monkeypatch.setattr(read_only, "COPY_LIFE_S", 0)
    path = request.getfixturevalue(which)
    with protected(path):
        db = Database(path)
    with db:
        with owner_of(path) as execute:
            execute("UPDATE targets SET hits = 1001")
            assert Path(f"{path}-wal").stat().st_size
            assert hits(db) == 1001
            execute("BEGIN")
            execute("UPDATE targets SET hits = 1002")
            assert hits(db) == 1001
            execute("COMMIT")
        assert hits(db) == 1002


def test_a_read_without_locks_is_repeated_if_the_file_changes_under_it(path):
    seen = []

    def query(connection):
        seen.append(connection.scalar(HITS))
        if len(seen) == 1:
            with owner_of(path) as execute:
                execute("UPDATE targets SET hits = 7")
        return seen[-1]

    with closing(read_only.ReadOnlyFile(str(path), upgrade=False, lock_wait_s=60)) as file:
        assert file.read(query) == 7
    assert seen == [0, 7]


@pytest.mark.parametrize("side_files", [("-wal",), ("-wal", "-shm")])
def test_rows_that_a_crash_left_in_the_wal_are_read(path, tmp_path, side_files):
    (tmp_path / "crashed").mkdir()
    crashed = tmp_path / "crashed" / "results.db"
    with owner_of(path) as execute:
        execute("UPDATE targets SET hits = 7")
        for end in ("", *side_files):
            shutil.copy(f"{path}{end}", f"{crashed}{end}")
    with protected(crashed), Database(crashed) as db:
        assert hits(db) == 7


def test_writes_work_as_soon_as_they_are_allowed(path):
    with protected(path):
        db = Database(path)
    with db:
        db.results.add(won_by(2, day=1))
        assert [each.solution.index for each in db.results.current(TARGET)] == [2]


def test_an_older_format_is_read_on_a_full_disk_and_written_once_there_is_room(old_path):
    done = subprocess.run([sys.executable, "-c", ON_A_FULL_DISK, old_path], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "no room" in done.stdout
