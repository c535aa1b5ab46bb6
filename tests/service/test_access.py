import logging

import pytest
from fastapi.testclient import TestClient

from gemmtune.service.app import ROUTERS
from gemmtune.service.routing import GuardedRoute
from tests.factories import make_result
from tests.service.helpers import bearer, refusal, solve
from tests.support.waiting import eventually

ROLES = ("read", "submit", "worker", "admin")


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:8000", "[::1]:8000"])
def test_loopback_needs_no_token(http, host):
    assert http.get("/v1/targets", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "host", ["site.example", "localhost.site.example", "127.0.0.1.site.example", "a@localhost", "[", ""]
)
def test_loopback_refuses_a_foreign_host(http, host):
    assert refusal(http.get("/v1/targets", headers={"Host": host}), 403)["field"] == "Host"


@pytest.mark.parametrize("origin", ["https://site.example", "http://localhost:3000", "null", ""])
def test_a_foreign_origin_is_refused_even_with_a_token(http, guarded, origin):
    for service, headers in ((http, {}), (guarded, bearer(guarded.secrets["admin"]))):
        response = service.post("/v1/jobs", json={}, headers={**headers, "Origin": origin})
        assert refusal(response, 403)["field"] == "Origin"


def test_the_services_own_pages_may_post(http, target):
    assert solve(http, target=target, headers={"Origin": "http://localhost:8000"}).status_code == 202


def test_the_app_needs_a_token_on_any_other_address_whatever_the_host_header_says(http):
    elsewhere = TestClient(http.app, base_url="http://service.example")  # in process: nothing is dialled

    refusal(elsewhere.get("/v1/targets", headers={"Host": "localhost"}), 401)


@pytest.mark.parametrize("path", ["/", "/v1/targets", "/metrics", "/docs", "/openapi.json", "/nowhere"])
def test_without_a_token_nothing_answers(guarded, path):
    response = guarded.get(path)

    assert "gemmtune token create" in refusal(response, 401)["detail"]
    assert response.headers["WWW-Authenticate"].startswith("Basic")


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_probes_need_no_token(guarded, path):
    assert guarded.get(path, headers={"Host": "pod.example"}).status_code == 200


@pytest.mark.parametrize("header", [b"Bearer wrong", b"Bearer", b"Basic !", b"Basic a", b"Bearer \xff", b""])
def test_a_bad_token_is_refused(guarded, header):
    refusal(guarded.get("/v1/targets", headers={b"Authorization": header}), 401)


def test_a_browser_gives_the_token_as_its_password(guarded):
    assert guarded.get("/v1/targets", auth=("anyone", guarded.secrets["read"])).status_code == 200


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [
        ("GET", "/v1/solutions", ROLES),
        ("POST", "/v1/jobs", ("submit", "admin")),
        ("DELETE", "/v1/jobs/none", ("submit", "admin")),
        ("POST", "/v1/targets", ("submit", "worker", "admin")),
        ("POST", "/v1/guesses", ("submit", "worker", "admin")),
        ("POST", "/v1/demand", ("submit", "worker", "admin")),
        ("POST", "/v1/solutions", ("worker", "admin")),
        ("POST", "/v1/backup", ("worker", "admin")),
        ("POST", "/v1/leases", ("worker", "admin")),
        ("POST", "/v1/leases/none/finish", ("worker", "admin")),
        ("POST", "/v1/solutions/none/quarantine", ("admin",)),
        ("POST", "/v1/solutions/none/rollback", ("admin",)),
    ],
)
def test_each_role_reaches_only_its_routes(guarded, method, path, allowed):
    statuses = {
        r: guarded.request(method, path, headers=bearer(guarded.secrets[r])).status_code for r in ROLES
    }

    assert tuple(role for role, status in statuses.items() if status != 403) == allowed


def test_every_route_but_the_probes_has_a_role():
    routes = [route for router in ROUTERS for route in router.routes]

    assert {route.path for route in routes if not isinstance(route, GuardedRoute)} == {"/healthz", "/readyz"}


def test_a_read_token_gets_hits_but_cannot_queue(guarded, target):
    reader = bearer(guarded.secrets["read"])

    assert refusal(solve(guarded, target=target, headers=reader), 403)["field"] == "tune"
    assert solve(guarded, target=target, headers=reader, tune=False).status_code == 404
    assert target not in guarded.database.targets.all()

    guarded.database.results.add(make_result(target=target))
    assert solve(guarded, target=target, headers=reader).status_code == 200
    refusal(solve(guarded, target=target), 401)  # not even from memory


def test_a_revoked_token_stops_working(guarded, monkeypatch):
    monkeypatch.setattr("gemmtune.service.access.STALE_AFTER_S", 0.1)
    token, secret = guarded.database.tokens.create("soon revoked", "read")
    assert guarded.get("/v1/targets", headers=bearer(secret)).status_code == 200

    guarded.database.tokens.revoke(token.id)

    eventually(lambda: guarded.get("/v1/targets", headers=bearer(secret)).status_code == 401)


def test_no_token_reaches_the_log_wherever_it_is_put(guarded, caplog):
    secret = guarded.secrets["admin"]
    caplog.set_level(logging.DEBUG, "gemmtune")

    guarded.get(f"/v1/jobs/{secret}?token={secret}", headers=bearer(secret))
    guarded.get(f"/{secret}", headers=bearer(f"{secret}x"))

    assert [(record.status, record.caller) for record in caplog.records] == [(404, "admin"), (401, None)]
    assert secret not in str([vars(record) for record in caplog.records])
