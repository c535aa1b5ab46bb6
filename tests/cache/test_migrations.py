import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import MetaData, text
from sqlalchemy.schema import CreateTable

from gemmtune.cache import Database, migrations
from gemmtune.cache.location import make_engine, parse_location
from gemmtune.cache.schema import metadata
from gemmtune.errors import DatabaseUnusable
from tests.cache.helpers import TARGET, WORKER, execute, served_index, won_by
from tests.cache.sample import fill
from tests.factories import H100, LAYER

FORMATS = Path(__file__).parent / "formats"
FORMAT_1_SECRET = "gemmtune_N0YuNyn4s2WaBxKoaZvpuc3xpATDs-AGoQu8rLFUzc8"
INDEXES = {
    "sqlite": "SELECT sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL",
    "postgresql": "SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema()",
}


@pytest.fixture
def raw(database_url):
    engine = make_engine(parse_location(database_url))
    with engine.connect() as connection:
        yield connection
    engine.dispose()


def described(connection):
    """The tables and indexes as the database reports them. Alembic's comparison skips index conditions."""
    found = MetaData()
    found.reflect(connection)
    statements = [str(CreateTable(table).compile(connection)) for table in found.tables.values()]
    lines = [sorted(line.strip(", \t") for line in statement.splitlines()) for statement in statements]
    return sorted(lines), sorted(connection.scalars(text(INDEXES[connection.dialect.name])))


def test_the_migrations_add_up_to_the_schema(database_url, raw):
    Database(database_url).close()
    raw.execute(text("DROP TABLE alembic_version"))
    migrated = described(raw)
    metadata.drop_all(raw)
    assert described(raw) == ([], [])
    metadata.create_all(raw)
    assert migrated == described(raw)


def test_every_migration_is_a_known_format_with_a_sample_database():
    scripts = ScriptDirectory(Path(migrations.__file__).parent).walk_revisions()
    assert tuple(script.revision for script in scripts)[::-1] == migrations.FORMATS
    assert {path.stem for path in FORMATS.glob("*.sql")} == set(migrations.FORMATS)


def test_a_migration_that_fails_leaves_nothing_behind(database_url, raw, monkeypatch):
    upgrade = migrations._upgrade
    monkeypatch.setattr(migrations, "_upgrade", lambda connection: (upgrade(connection), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        Database(database_url)
    assert described(raw) == ([], [])


def test_a_newer_database_is_refused_also_by_a_replica_that_was_running(database_url):
    with Database(database_url) as running:
        execute(database_url, text("UPDATE alembic_version SET version_num = '99'"))
        for call in (lambda: Database(database_url), running.ping, lambda: running.results.add(won_by(1))):
            with pytest.raises(DatabaseUnusable, match=r"format '99'.*upgrade gemmtune"):
                call()


def from_dump(name, folder, *changes):
    path = folder / f"{name}.db"
    with closing(sqlite3.connect(path)) as raw:
        raw.executescript(";".join([(FORMATS / f"{name}.sql").read_text(encoding="utf-8"), *changes]))
    return path


def test_a_newer_file_is_left_untouched(tmp_path):
    path = from_dump("1", tmp_path, "UPDATE alembic_version SET version_num = '99'")
    before = path.read_bytes()
    with pytest.raises(DatabaseUnusable):
        Database(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_database_of_format_1_opens_whole(tmp_path, caplog):
    def contents(db):
        results = [each.model_dump(exclude={"decided_at"}) for each in db.backup.dump()]
        items = [db.jobs.items(job.id) for job in db.jobs.page().items]
        summaries = [each.model_dump(exclude={"live_workers", "used_at"}) for each in db.targets.summaries()]
        return results, items, summaries, list(db.guesses.all()), db.demand.most_wanted()

    with Database(from_dump("1", tmp_path)) as old, Database(tmp_path / "new.db") as new:
        assert ["1.db now has format" in message for message in caplog.messages] == [True]
        fill(new)
        assert contents(old) == contents(new)
        assert [served_index(old), served_index(old, LAYER.with_n(1))] == [1, 3]
        assert old.results.lookup(H100.id, [LAYER])[0].solution.config.tile == 20
        assert old.tokens.authenticate(FORMAT_1_SECRET).role == "worker"
        assert old.backup.restore(new.backup.dump()) == 0
        assignment = old.queue.claim(WORKER)
        assert old.queue.finish(assignment.lease, won_by(1, assignment.problem)).current
        assert old.results.snapshot(TARGET).size == 4
