"""Today's service takes the release's requests, and answers with all that the release answered."""

import shutil

import httpx
import pytest

from tests.released.comparison import assert_kept
from tests.released.conversation import converse
from tests.released.helpers import run_commands
from tests.released.openapi import describe_routes

ROLES = ("read", "submit", "worker", "admin")


@pytest.fixture(scope="module")
def services(released, today, tmp_path_factory):
    """The released service, today's, and the tokens for both. The release made the databases."""
    folder = tmp_path_factory.mktemp("services")
    commands = [f"token create {role} --role {role} --json --db old.db" for role in ROLES]
    tokens = {made["role"]: made["token"] for (made,) in run_commands(released, folder, commands).values()}
    shutil.copy(folder / "old.db", folder / "new.db")
    options = ("--no-worker", "--require-token")
    with (
        released.server(folder / "released", *options, db=folder / "old.db") as old,
        today.server(folder / "today", *options, db=folder / "new.db") as new,
    ):
        yield old, new, tokens


def routes_of(server, tokens):
    headers = {"Authorization": f"Bearer {tokens['read']}"}
    response = httpx.get(f"{server.url}/openapi.json", headers=headers, timeout=120, trust_env=False)
    return describe_routes(response.raise_for_status().json())


def test_every_route_parameter_and_field_is_still_there(services):
    old, new, tokens = services
    routes = routes_of(old, tokens)
    problem = routes["POST /v1/solve"]["body"]["application/json"]["object"]["problem"]["object"]
    assert problem["epilogue"]["string"]["gelu_bias"]
    assert_kept(routes, routes_of(new, tokens))


def test_every_route_answers_as_it_did(services):
    old, new, tokens = services
    before = converse(old.url, tokens)
    assert before.routes == {route for route in routes_of(old, tokens) if " /v1/" in route}
    assert_kept(before.answers, converse(new.url, tokens, allow_unconfirmed=True).answers)
