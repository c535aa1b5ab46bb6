import pytest

from gemmtune.cache import Database
from gemmtune.cache.schema import metadata
from tests.factories import MI300X
from tests.support.database import fresh_schema


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def shared_url(request, tmp_path_factory):
    if request.param == "sqlite":
        yield str(tmp_path_factory.mktemp("store") / "gemmtune.db")
    else:
        with fresh_schema(request.getfixturevalue("postgres_server")) as url:
            yield url


@pytest.fixture(scope="session")
def _shared(shared_url):
    with Database(shared_url) as database:
        yield database


@pytest.fixture
def db(_shared):
    """A store of each kind that knows only the MI300X. Emptying one is much quicker than creating one."""
    with _shared._sql.write() as connection:
        for table in reversed(metadata.sorted_tables):
            connection.execute(table.delete())
    _shared.targets.add(MI300X)
    return _shared
