import pytest

from gemmtune.cache import Database
from gemmtune.client.api import Api
from tests.service.helpers import own_target
from tests.support.database import fresh_schema
from tests.support.server import running_server


@pytest.fixture(scope="session", params=["sqlite", "postgres", "http"])
def store(request, tmp_path_factory):
    """Each kind of Store, shared by all tests. They keep apart by their targets."""
    folder = tmp_path_factory.mktemp("store")
    if request.param == "http":
        with running_server(folder) as server, Api(server.url) as api:
            yield api
    elif request.param == "sqlite":
        with Database(folder / "gemmtune.db") as database:
            yield database
    else:
        with fresh_schema(request.getfixturevalue("postgres_server")) as url, Database(url) as database:
            yield database


@pytest.fixture
def target(store):
    store.targets.add(target := own_target())
    return target
