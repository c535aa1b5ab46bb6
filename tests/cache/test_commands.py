import pytest

from gemmtune.cache import Database
from tests.cache.helpers import served_index, won_by


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_DB", str(tmp_path / "commands.db"))
    with Database(tmp_path / "commands.db") as database:
        yield database


def test_a_token_is_printed_alone_once_and_can_be_revoked(cli, store):
    secret = cli("token", "create", "[red]nodes", "--role", "worker").stdout.removesuffix("\n")
    assert store.tokens.authenticate(secret).role == "worker"
    listing = cli("token", "list").stdout
    assert "[red]nodes" in listing
    assert secret not in listing + cli("token", "revoke", secret, status=1).stderr
    cli("token", "revoke", "[red]nodes")
    assert store.tokens.authenticate(secret) is None
    assert cli("token", "list", "--json").objects[0]["revoked_at"]


def test_a_token_only_reads_unless_a_role_is_given(cli, store):
    [created] = cli("token", "create", "pods", "--json").objects
    assert store.tokens.authenticate(created["token"]).role == created["role"] == "read"
    assert "admin" in cli("token", "create", "other", "--role", "root", status=2).stderr


def test_quarantine_says_what_is_served_now_lists_it_and_releases_it(cli, store):
    first, second = (store.results.add(won_by(index, day=index)).id for index in (1, 2))
    assert f"current result is {first}" in cli("quarantine", second[:8], "--reason", "NaNs").stdout
    assert "no result now" in cli("quarantine", first).stdout
    assert "NaNs" in cli("quarantine").stdout
    assert cli("quarantine", second, "--release", "--json").objects[0]["current"]["id"] == second
    assert [each["id"] for each in cli("quarantine", "--json").objects] == [first]
    assert "no result has the id" in cli("quarantine", "nonsense", status=1).stderr


def test_rolling_back_twice_goes_back_once(cli, store):
    _, second, _ = (store.results.add(won_by(index, day=index)).id for index in (1, 2, 3))
    assert "Rolled" in cli("rollback", second).stdout
    assert "Nothing changed" in cli("rollback", second).stdout
    assert served_index(store) == 2
