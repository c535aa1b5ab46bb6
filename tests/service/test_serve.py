"""`gemmtune serve` as operators run it."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx

from gemmtune.cache import Database
from gemmtune.model import Problem
from tests.factories import H100, LAYER, make_result
from tests.service.helpers import bearer, metric, refusal, solve
from tests.support.waiting import PATIENCE_S, eventually


def _client(server, **options):
    return httpx.Client(base_url=server.url, timeout=2 * PATIENCE_S, **options)


def test_a_miss_is_tuned_by_the_services_own_worker(tuning_server):
    with _client(tuning_server) as http:
        (cpu,) = [each["id"] for each in http.get("/v1/targets").json()["items"] if each["backend"] == "cpu"]
        problem = Problem(m=33, n=35, k=37, dtype="f32")

        result = solve(http, problem, target=cpu, wait_s=PATIENCE_S).json()["result"]

        assert result["verified"]
        assert metric(http, "gemmtune_tuning_seconds_count") >= 1


def test_the_docs_load_nothing_from_elsewhere(http):
    links = re.findall(r'(?:src=|href=|url: )["\']([^"\']+)', http.get("/docs").text)

    assert len(links) >= 3
    assert all(re.match("/[^/]", link) and http.get(link).is_success for link in links)


def test_a_wait_ends_when_its_caller_hangs_up(server, target):
    body = json.dumps({"problem": LAYER.model_dump(), "target": target.model_dump(), "wait_s": 300})
    head = "POST /v1/solve HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json"
    with _client(server) as http:
        with socket.create_connection(("127.0.0.1", server.port)) as caller:
            caller.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            eventually(lambda: metric(http, "gemmtune_waiting_requests") == 1)

        eventually(lambda: metric(http, "gemmtune_waiting_requests") == 0)


def test_off_loopback_it_will_not_start_without_tokens(cli, tmp_path):
    ran = cli("serve", "--host", "0.0.0.0", "--port", "0", "--db", tmp_path / "new.db", status=1)

    assert "gemmtune token create" in ran.stderr


def test_a_taken_port_is_one_sentence(cli, server, tmp_path):
    ran = cli("serve", "--port", str(server.port), "--db", tmp_path / "new.db", status=1)

    assert ran.stderr.count("\n") == 1
    assert "--port" in ran.stderr


def test_a_shared_service_guards_logs_and_stops_cleanly(start_server, tmp_path):
    with Database(tmp_path / "shared.db") as database:
        _, secret = database.tokens.create("fleet", "submit")
        database.targets.add(H100)
        stored = database.results.add(make_result())
        options = ("--host", "0.0.0.0", "--log-level", "debug", "--default-target", "MI300X")
        server = start_server(*options, db=database.location, env={"CUDA_VISIBLE_DEVICES": ""})

        with _client(server, headers=bearer(secret)) as http, ThreadPoolExecutor(1) as pool:
            refusal(httpx.get(f"{server.url}/v1/targets"), 401)
            assert http.get("/v1/workers").json() == {"items": []}  # the CPU only if asked
            waiting = pool.submit(solve, http, LAYER.with_n(2), wait_s=300)
            eventually(lambda: metric(http, "gemmtune_waiting_requests") == 1)
            assert solve(http).status_code == 200

            assert server.stop() == 0
            assert waiting.result().status_code == 202

        assert database.results.get(stored.id).calls == 1
    events = [json.loads(line) for line in server.log().splitlines()]
    assert {"route": "/v1/solve", "caller": "fleet"}.items() <= next(
        event for event in events if event.get("status") == 202
    ).items()
    assert events[-1]["message"] == "stopped"
    assert secret not in server.log()


def test_without_its_database_it_answers_503_and_then_recovers(start_server, private_postgres):
    with Database(private_postgres.url) as database:
        database.results.add(make_result())
    server = start_server(db=private_postgres.url)
    with _client(server) as http:
        assert solve(http).status_code == 200

        private_postgres.stop()
        eventually(lambda: solve(http).status_code == 503)
        for path in ("/readyz", "/v1/solutions", "/v1/backup"):
            assert "127.0.0.1" not in refusal(http.get(path), 503)["detail"]
        assert http.get("/healthz").status_code == 200
        assert metric(http, "gemmtune_database_up") == 0

        private_postgres.start()
        assert solve(http).status_code == 200
        assert http.get("/readyz").status_code == 200
    assert "Traceback" not in server.log()
