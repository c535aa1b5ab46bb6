"""No upload, export or stream can exhaust the service, or go on once its caller has gone."""

import bz2
import gzip
import json
import lzma
import socket
from contextlib import ExitStack
from threading import Event, Thread
from types import SimpleNamespace

import httpx
import psutil
import pytest
import uvicorn

from gemmtune.cache import Database
from gemmtune.service import body_budget, file_work, limits, streaming
from gemmtune.service.app import create_app
from gemmtune.service.heavy_child import Child
from gemmtune.service.settings import ServiceSettings
from tests.factories import LAYER, MI300X, make_result
from tests.service.helpers import refusal, solve
from tests.support.waiting import PATIENCE_S, eventually, is_gone

MIB = 1 << 20
JSON = {"Content-Type": "application/json"}
# Packed streams may be joined, so a huge text costs nothing to make.
BLANK_LINES = gzip.compress(b"\n" * MIB) * 11
# Minutes of work within all the limits on size: more distinct lines than the reader remembers.
SLOW = gzip.compress(b"".join(b"hipblaslt-bench -m 8 -n 8 -k 8 -i %d\n" % i for i in range(40_000)), 1) * 100


@pytest.fixture
def served(tmp_path):
    """A service on a real socket, where a caller can hang up, and in this process, where a test can look."""
    with Database(tmp_path / "db") as database, socket.create_server(("127.0.0.1", 0)) as listener:
        database.results.add(make_result())
        app = create_app(database, ServiceSettings(max_heavy_requests=1, max_reading_s=PATIENCE_S * 2))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = Thread(target=server.run, args=([listener],))
        thread.start()
        port = listener.getsockname()[1]
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE_S, trust_env=False) as http:
            yield SimpleNamespace(http=http, port=port, service=app.state.service)
        server.should_exit = True
        thread.join()


def begin(served, request_line, body=b"", length_bytes=None):
    """A connection with a request on it, whose answer nobody reads."""
    connection = socket.create_connection(("127.0.0.1", served.port), timeout=PATIENCE_S)
    head = (
        f"{request_line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length_bytes or len(body)}\r\n\r\n"
    )
    connection.sendall(head.encode() + body)
    return connection


def heavy_children():
    def is_heavy(process):
        try:
            return "heavy_child" in " ".join(process.cmdline())
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_heavy, psutil.Process().children()))


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/v1/shapes", gzip.compress(b"[" + b"{}," * 500_000 + b"{}]"), "500,000 objects"),
        ("/v1/shapes", BLANK_LINES, "10,000,000 lines"),
        ("/v1/shapes", bz2.compress(b"- m: 8\n  n: 8\n  k: 8\n" * 1000) * 110, "YAML document"),
        ("/v1/shapes", gzip.compress(b"x" * MIB) * 65, "line is longer"),
        ("/v1/imports", gzip.compress(b" " * MIB) * 65, "line is longer"),
        ("/v1/exports/aiter", lzma.compress(b"a\r" * 300_000, preset=0), "250,000 lines"),
        ("/v1/exports/migraphx", gzip.compress(b" " * MIB) * 65, "64 MiB"),
        ("/v1/exports/migraphx", gzip.compress(b"[" + b"[]," * 500_000 + b"[]]"), "500,000 objects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_small_upload_that_unpacks_to_too_much_is_refused_with_the_cause(http, path, body, cause):
    http.database.targets.add(MI300X)

    assert cause in refusal(http.post(path, params={"target": MI300X.id}, content=body), 413)["detail"]


def test_the_command_line_reads_past_the_services_limits(cli):
    lines = b"\n" * file_work.WORKLOAD_LIMITS.max_lines + b"64x8x32\n"

    assert len(cli("shapes", "-", "--json", stdin=gzip.compress(lines, 1)).objects) == 1


@pytest.mark.parametrize(
    ("limit", "cause"),
    [({"max_work_bytes": 20 * MIB}, "20 MiB of memory"), ({"max_reading_s": 0.1}, "longer than 0.1 s")],
)
def test_work_that_no_limit_on_size_stops_is_stopped_by_its_memory_or_time(own_service, limit, cause):
    assert cause in refusal(own_service(**limit).post("/v1/shapes", content=SLOW), 413)["detail"]


def test_of_two_that_pass_the_limit_on_memory_together_the_larger_is_told_to_retry(own_service, monkeypatch):
    http = own_service()
    monkeypatch.setattr(Child, "resident_bytes", 600 * MIB)
    monkeypatch.setattr(Child, "others_bytes", [700 * MIB])
    assert http.post("/v1/shapes", content="64x8x32").status_code == 200
    monkeypatch.setattr(Child, "others_bytes", [500 * MIB])
    refusal(http.post("/v1/shapes", content=SLOW), 429)


def test_a_crowd_waits_or_is_refused_and_its_work_ends_when_it_hangs_up(served):
    turns = served.service.heavy_turns
    with ExitStack() as crowd:
        for _ in range(9):
            crowd.enter_context(begin(served, "POST /v1/shapes", SLOW))
        eventually(lambda: turns.count == 9)
        children = eventually(heavy_children)

        assert served.http.get("/v1/exports/hipblaslt-override").headers["Retry-After"]
        refusal(served.http.post("/v1/shapes", content="64x8x32"), 429)
        assert solve(served.http).status_code == 200

    eventually(lambda: turns.count == 0 and any(map(is_gone, children)))
    assert served.http.post("/v1/shapes", content="64x8x32").status_code == 200


def test_bodies_under_way_share_a_budget_that_spares_small_ones_and_other_roles(served, monkeypatch):
    monkeypatch.setattr(body_budget, "MAX_HELD_BYTES", MIB)
    budget = served.service.body_budgets[("read",), True]
    large = b"64x8x32\n" + b" " * MIB
    result = make_result(LAYER.with_n(1)).model_dump_json() + " " * MIB

    with begin(served, "POST /v1/shapes", large, length_bytes=64 * MIB):
        eventually(lambda: budget.held_bytes == len(large) - body_budget.FREE_BYTES)
        refusal(served.http.post("/v1/shapes", content=large), 429)
        assert served.http.post("/v1/shapes", content="64x8x32").status_code == 200
        assert served.http.post("/v1/solutions", content=result, headers=JSON).status_code == 201

    eventually(lambda: budget.held_bytes == 0)
    assert served.http.post("/v1/shapes", content=large * 2).status_code == 200


def test_a_body_that_trickles_in_is_given_up(served, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEP_S", 0.1)

    with begin(served, "POST /v1/solve", length_bytes=MIB) as connection:
        connection.settimeout(0.01)

        def answer():
            try:
                return connection.recv(1000)
            except TimeoutError:
                connection.send(b" ")

        assert eventually(answer, poll_s=0).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"rejections": [{}] * limits.MAX_OBJECTS}, 413, "100,000 objects"),
        ({"screened_us": [1] * limits.MAX_VALUES}, 413, "1,000,000 values"),
        ({"screened_us": [0] * 50_000}, 422, "50,000 invalid values"),
        ({"screened_us": [1] * 50_000 + [0]}, 422, "screened_us.50000"),
    ],
)
def test_json_that_would_swell_in_memory_is_refused(http, changes, status, cause):
    body = json.dumps(make_result().model_dump(mode="json") | changes)

    assert cause in refusal(http.post("/v1/solutions", content=body, headers=JSON), status)["detail"]


@pytest.fixture
def endless_backup(served, monkeypatch):
    """Gives an event that is set once the service has let go of it."""
    dropped, result = Event(), make_result(notes=("x" * 4000,))

    def dump(*_, **__):
        try:
            while True:
                yield result
        finally:
            dropped.set()

    monkeypatch.setattr(served.service.database.backup, "dump", dump)
    return dropped


@pytest.mark.parametrize("path", ["/v1/backup", "/v1/exports/jsonl"])
def test_a_stream_ends_when_its_caller_hangs_up(served, endless_backup, path):
    with begin(served, f"GET {path}") as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        assert served.service.stream_turns["local"].count == 1

    assert endless_backup.wait(PATIENCE_S)
    eventually(lambda: served.service.stream_turns["local"].count == 0)


def test_a_stream_ends_when_its_caller_stops_reading_and_shows_that_it_was_cut(
    served, endless_backup, monkeypatch
):
    monkeypatch.setattr(streaming, "MAX_STALL_S", 0.05)

    with served.http.stream("GET", "/v1/backup") as response:
        assert endless_backup.wait(PATIENCE_S)
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
