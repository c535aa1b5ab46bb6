"""The databases here are real and local; only the table of mounts is made up."""

import sqlite3
from contextlib import closing

import pytest

from gemmtune import network_disks
from gemmtune.cache import Database
from gemmtune.errors import DatabaseUnavailable, DatabaseUnusable
from gemmtune.worker import diagnosis
from tests.cache.helpers import won_by


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An automounted folder on NFS, with a local disk mounted at `scratch` within it."""
    home = tmp_path / "naïve home"
    (home / "scratch").mkdir(parents=True)
    escaped = str(home).replace(" ", r"\040")
    (tmp_path / "mounts").write_text(
        f"auto.home {escaped} autofs rw 0 0\n"
        f"files:/home {escaped} nfs4 rw,vers=4.2 0 0\n"
        f"/dev/nvme0n1 {escaped}/scratch xfs rw 0 0\n"
        "/dev/sda1 / ext4 rw 0 0\n"
    )
    monkeypatch.setattr(network_disks, "MOUNTS", tmp_path / "mounts")
    return home


def test_the_mount_that_really_holds_the_file_counts(home, tmp_path):
    (tmp_path / "link").symlink_to(home)
    remote = [home / "a.db", home / "scratch-not" / "a.db", tmp_path / "link" / "a.db"]
    local = [home / "scratch" / "a.db", tmp_path / "a.db", "postgresql://db.example/gemmtune"]

    assert [each for each in remote + local if network_disks.network_warning(str(each))] == remote


def test_a_system_without_a_table_of_mounts_gets_no_warning(home):
    network_disks.MOUNTS.unlink()
    assert network_disks.network_warning(str(home / "a.db")) is None


def test_the_errors_of_a_locked_or_damaged_file_name_the_file_system(home):
    with Database(home / "a.db", lock_wait_s=0) as db, closing(sqlite3.connect(db.location)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(DatabaseUnavailable, match=r"locked.*network file system \(nfs4\).*local disk"):
            db.results.add(won_by(1))
    (home / "b.db").write_text("Not a database. " * 20)
    with pytest.raises(DatabaseUnusable, match=r"damaged.*network file system"):
        Database(home / "b.db")


@pytest.mark.parametrize(("name", "status"), [("a.db", "warning"), ("scratch/a.db", "ok")])
def test_doctor_warns_and_does_not_fail(cli, home, monkeypatch, name, status):
    monkeypatch.setattr(diagnosis, "probe", lambda *_: [])

    findings = cli("doctor", "--json", "--db", home / name).objects

    [database] = (each for each in findings if each["check"] == "database")
    assert database["status"] == status
    assert ("nfs4" in database["detail"] and "local disk" in database["cure"]) == (status == "warning")
