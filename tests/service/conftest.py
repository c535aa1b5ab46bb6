from contextlib import ExitStack, contextmanager

import pytest
from fastapi.testclient import TestClient

from gemmtune.cache import Database
from gemmtune.service.app import create_app
from gemmtune.service.settings import ServiceSettings
from tests.service.helpers import own_target


@contextmanager
def _serving(path, **fields):
    settings = ServiceSettings(**fields)
    with (
        Database(path, max_queued=settings.max_queued) as database,
        TestClient(create_app(database, settings), base_url="http://localhost:8000") as client,
    ):
        client.service = client.app.state.service
        client.database = database
        yield client


@pytest.fixture(scope="session")
def http(tmp_path_factory):
    """A client of one service in this process. Tests keep apart by their targets."""
    with _serving(tmp_path_factory.mktemp("service") / "gemmtune.db") as client:
        yield client


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """As `http`, needing tokens. `secrets` has one for each role."""
    with _serving(tmp_path_factory.mktemp("guarded") / "gemmtune.db", require_token=True) as client:
        roles = ("read", "submit", "worker", "admin")
        client.secrets = {role: client.database.tokens.create(role, role)[1] for role in roles}
        yield client


@pytest.fixture
def own_service(tmp_path):
    """Start services with the given settings on this test's own database."""
    with ExitStack() as stack:
        yield lambda **fields: stack.enter_context(_serving(tmp_path / "gemmtune.db", **fields))


@pytest.fixture
def target():
    return own_target()
