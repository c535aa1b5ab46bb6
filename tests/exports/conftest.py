import pytest

from gemmtune.cache import Database


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """`stored(*results)` fills the database that commands use, and returns it. Runs in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GEMMTUNE_DB", str(tmp_path / "results.db"))
    monkeypatch.setenv("GEMMTUNE_DEVICE", "cpu")
    with Database(tmp_path / "results.db") as database:

        def store(*results):
            database.backup.restore(results)
            return database

        yield store
