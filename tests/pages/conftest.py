import pytest

from gemmtune.cache import Database
from tests.pages.helpers import emptied, site_over
from tests.support.database import fresh_schema


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def _shared_database(request, tmp_path_factory):
    if request.param == "sqlite":
        with Database(tmp_path_factory.mktemp("pages") / "gemmtune.db") as opened:
            yield opened
    else:
        with fresh_schema(request.getfixturevalue("postgres_server")) as url, Database(url) as opened:
            yield opened


@pytest.fixture(scope="session")
def _shared_site(_shared_database):
    return site_over(_shared_database)


@pytest.fixture
def database(_shared_database):
    """An empty database of each kind."""
    return emptied(_shared_database)


@pytest.fixture
def site(_shared_site, database):
    return _shared_site
