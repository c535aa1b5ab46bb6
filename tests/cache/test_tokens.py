from typing import get_args

import pytest

from gemmtune.cache.schema import tokens
from gemmtune.errors import Refused
from gemmtune.model import Role


def test_a_secret_works_until_it_is_revoked(db):
    token, secret = db.tokens.create("nodes", "worker")
    assert (db.tokens.authenticate(secret), db.tokens.any_active()) == (token, True)
    assert db.tokens.authenticate(secret[:-1]) is None
    assert db.tokens.revoke("nodes").revoked_at
    assert (db.tokens.authenticate(secret), db.tokens.any_active()) == (None, False)


def test_what_is_stored_is_no_use_as_a_secret(db):
    _, secret = db.tokens.create("nodes", "worker")
    [row] = db._sql.read(tokens.select())
    assert secret.removeprefix("gemmtune_") not in str(row)
    assert db.tokens.authenticate(row.secret_sha256) is None


def test_a_name_is_free_again_once_its_token_is_revoked(db):
    first, _ = db.tokens.create("ci", "read")
    with pytest.raises(Refused, match="in use"):
        db.tokens.create("ci", "admin")
    db.tokens.revoke(first.id)
    db.tokens.create("ci", "admin")
    assert [token.role for token in db.tokens.all() if not token.revoked_at] == ["admin"]


@pytest.mark.parametrize(("name", "role"), [(" ", "read"), ("x" * 201, "read"), ("ci", "root")])
def test_a_bad_name_or_role_leaves_no_token(db, name, role):
    with pytest.raises((Refused, ValueError)):
        db.tokens.create(name, role)
    assert db.tokens.all() == []


def test_every_role_reads_and_only_an_admin_does_the_work_of_others(db):
    roles = get_args(Role)
    allowed = {role: list(filter(db.tokens.create(role, role)[0].allows, roles)) for role in roles}
    assert allowed == {
        "read": ["read"],
        "submit": ["read", "submit"],
        "worker": ["read", "worker"],
        "admin": list(roles),
    }


def test_a_token_that_has_expired_is_refused_listed_as_such_and_frees_its_name(db):
    _, lasting = db.tokens.create("nodes", "worker", expires_in_s=3600)
    _, expired = db.tokens.create("ci", "read", expires_in_s=-1)
    assert (db.tokens.authenticate(lasting).name, db.tokens.authenticate(expired)) == ("nodes", None)
    assert {token.name: token.state for token in db.tokens.all()} == {"nodes": "active", "ci": "expired"}

    db.tokens.revoke("nodes")
    assert not db.tokens.any_active()
    assert db.tokens.create("ci", "read")[0].state == "active"
