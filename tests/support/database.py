"""Real databases for tests and benchmarks: SQLite files, and PostgreSQL."""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from gemmtune.cache import Database
from tests.support import lacking

# Durability against a power cut is not under test, and costs most of the time.
_QUICK = "-c fsync=off -c full_page_writes=off -c shared_buffers=64MB -c max_connections=200"


def find_postgres():
    """The folder with `initdb` and `pg_ctl`, or None."""
    on_path = shutil.which("initdb")
    installed = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    found = Path(on_path).resolve() if on_path else installed[-1] if installed else None
    return found and found.parent


class Cluster:
    """A throw-away PostgreSQL server on loopback. `url` names its empty database."""

    def __init__(self, options=_QUICK):
        self._options = options
        self._programs = find_postgres()
        if self._programs is None:
            raise FileNotFoundError("PostgreSQL's initdb and pg_ctl are not installed")
        self._folder = Path(tempfile.mkdtemp(prefix="gemmtune-postgres-"))
        self._as_user = {}
        if os.geteuid() == 0:  # PostgreSQL will not run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.url = f"postgresql://gemmtune@127.0.0.1:{self._port}/postgres"

    def __enter__(self):
        self._run(
            "initdb", "--username=gemmtune", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"
        )
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        address = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        self._run("pg_ctl", "start", "--timeout=120", "--log=log", "-o", f"{address} {self._options}")

    def stop(self):
        """Like a crash: connections drop without warning, and the next start recovers from the log."""
        if (self._folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--mode=immediate")

    def restart(self):
        self.stop()
        self.start()

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, **self._as_user)
        if done.returncode:
            log = self._folder / "log"
            raise RuntimeError(f"{program} failed: {done.stderr}{log.read_text() if log.exists() else ''}")


def _need_postgres(*, programs):
    try:
        import psycopg  # noqa: F401
    except ImportError:
        lacking("postgres", "psycopg is not installed; it comes with the `postgres` extra")
    if programs and not find_postgres():
        lacking("postgres", "PostgreSQL's initdb and pg_ctl are not installed")


@pytest.fixture(scope="session")
def postgres_server():
    """The URL of a server that tests share: GEMMTUNE_TEST_POSTGRES_URL, or one for this process."""
    url = os.environ.get("GEMMTUNE_TEST_POSTGRES_URL")
    _need_postgres(programs=not url)
    if url:
        yield url
    else:
        with Cluster() as cluster:
            yield cluster.url


@contextmanager
def fresh_schema(server_url):
    """The URL of a schema of its own, which is as empty as a new database and far quicker to make."""
    import psycopg

    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE SCHEMA {schema}")
        yield f"{server_url}{'&' if '?' in server_url else '?'}options=-csearch_path%3D{schema}"
        admin.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def postgres_url(postgres_server):
    with fresh_schema(postgres_server) as url:
        yield url


@pytest.fixture
def private_postgres():
    """A server that the test may stop and restart."""
    _need_postgres(programs=True)
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def database(tmp_path):
    """An empty SQLite database, for tests of what works on any store."""
    with Database(tmp_path / "results.db") as opened:
        yield opened


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "gemmtune.db")
    return request.getfixturevalue("postgres_url")
