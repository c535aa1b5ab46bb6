"""Api against a real server, and beside the database that it must resemble."""

import json
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx
import pytest

from gemmtune.cache import Database
from gemmtune.client.api import Api
from gemmtune.client.connection import Denied, ServiceUnavailable
from gemmtune.errors import GemmtuneError, LeaseLost, NotFound, Refused
from gemmtune.model import Demand, Guess, ResultFilter, Settings, Solution, Timing
from gemmtune.model.wire import MAX_BATCH
from tests.factories import LAYER, MI300X, make_result
from tests.service.helpers import metric, own_target, worker_on
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def api(server):
    with Api(server.url) as api:
        yield api


def test_reads_give_what_the_database_gives(api, server, target):
    awkward = Solution(index=0, name='a\u2028b\n"<c>')
    for n in (1, 2, 128):
        stored = api.results.add(make_result(LAYER.with_n(n), target, solution=awkward, screened_us=(1.0,)))
    api.demand.record(target.id, [Demand(problem=LAYER, calls=9)])
    job = api.jobs.submit(target.id, [Demand(problem=LAYER.with_n(5))], Settings(budget_s=9), priority=3)
    where = ResultFilter(target=target.id, sort="n", is_default=False)

    def everything(store):
        first = store.results.page(where, limit=2)
        return [
            store.targets.resolve(target.id[:12]),
            store.results.lookup(target.id, [LAYER.with_n(1), LAYER.with_n(7)]),
            list(store.results.current(target.id)),
            (first.items, store.results.page(where, cursor=first.next).items),
            store.results.get(stored.id),
            store.results.history(target.id, LAYER),
            store.results.guidance(target, LAYER),
            list(store.backup.dump(target.id)),
            (store.jobs.get(job.id), store.jobs.items(job.id), store.jobs.page(target_id=target.id).items),
            [each for each in store.targets.summaries() if each.target == target],
        ]

    with Database(server.db) as database:
        assert everything(api) == everything(database)
    assert (job.priority, job.settings.budget_s) == (3, 9)


def test_a_worker_carries_a_job_through(api, server, target):
    worker = worker_on(target)
    assert api.queue.claim(worker) is None
    job = api.jobs.submit(target.id, [Demand(problem=LAYER)])

    api.queue.release(api.queue.claim(worker).lease)
    api.queue.fail(api.queue.claim(worker).lease, "the device was lost", permanent=False)
    assignment = eventually(lambda: api.queue.claim(worker))
    api.queue.renew(assignment.lease)
    with httpx.Client(base_url=server.url) as http:
        assert metric(http, "gemmtune_workers", target=target.id) == 1
        assert metric(http, "gemmtune_running", target=target.id) == 1
        result = make_result(target=target, tuning_s=1.5)
        assert api.queue.finish(assignment.lease, result) == api.queue.finish(assignment.lease, result)
        assert metric(http, "gemmtune_tuning_seconds_sum") >= 1.5
    assert api.jobs.get(job.id).state == "done"

    api.workers.leave(worker.id)
    assert worker.id not in [each.id for each in api.workers.all() if each.live]


def test_a_heartbeat_tells_of_a_cancellation(api, target):
    api.workers.register(worker := worker_on(target))
    job = api.jobs.submit(target.id, [Demand(problem=LAYER)])
    assignment = api.queue.claim(worker)

    assert api.jobs.cancel(job.id).state == "cancelled"
    with pytest.raises(LeaseLost):
        api.queue.renew(assignment.lease)


def test_a_snapshot_is_sent_again_only_when_it_has_changed(api, target):
    empty_etag, nothing = api.snapshot(target.id)
    result = make_result(target=target, runners_up=(Timing(solution=Solution(index=3), time_us=41),))
    stored = api.results.add(result)

    etag, results = api.snapshot(target.id, etag=empty_etag)
    assert (nothing, results) == ([], [result.brief()])
    assert api.snapshot(target.id, etag=etag) is None
    assert api.snapshot(target.id, etag=etag, evidence=True)[1] == [result]

    assert api.results.quarantine(stored.id, "wrong") is None
    assert api.snapshot(target.id, etag=etag) == (empty_etag, [])
    assert stored.id in [each.id for each in api.results.withdrawn()]
    assert api.results.release(stored.id).current
    assert api.snapshot(target.id, etag=etag) is None


def test_a_snapshot_is_compressed_only_for_those_who_ask(server, target):
    def encoding(accepted):
        url = f"{server.url}/v1/targets/{target.id}/snapshot"
        response = httpx.get(url, headers={"Accept-Encoding": accepted})
        assert response.json() == {"results": []}
        return response.headers.get("Content-Encoding")

    assert [encoding("gzip, br"), encoding("identity")] == ["gzip", None]


def test_more_problems_than_fit_a_batch_are_sent_in_parts(api, target):
    demands = [Demand(problem=LAYER.with_n(n + 1)) for n in range(MAX_BATCH + 1)]
    api.backup.restore([make_result(demands[-1].problem, target)])

    statuses = [answer.status for answer in api.solve(target, demands, tune=False)]

    assert statuses == ["miss"] * MAX_BATCH + ["hit"]


def test_guesses_become_hints_and_are_never_served(api):
    target, problem = own_target(), LAYER.replace(m=77)
    guess = Guess(problem=problem, backend=target.backend, solution=Solution(index=41))

    assert [api.guesses.add([guess]), api.guesses.add([guess])] == [1, 0]
    assert guess in api.guesses.all()
    assert guess.solution in api.results.guidance(target, problem).hints
    assert api.solve(target, [Demand(problem=problem)], tune=False)[0].status == "miss"


@pytest.mark.parametrize("job_id", ["none", "..", "a/b", "a?b#c", "é\n", ""])
def test_any_unknown_id_is_not_found(api, job_id):
    with pytest.raises(NotFound):
        api.jobs.get(job_id)


def test_a_refusal_keeps_its_field(api):
    with pytest.raises(Refused) as raised:
        api.results.page(limit=0)
    assert raised.value.field == "limit"


def test_a_wrong_token_is_denied(server):
    with Api(server.url, "wrong") as api, pytest.raises(Denied, match="unknown or revoked"):
        api.targets.all()


@pytest.mark.parametrize(
    ("url", "token"),
    [("http://me:SECRET@localhost", None), ("ftp://localhost", None), ("localhost", "SECRET\nx")],
)
def test_a_bad_address_or_token_is_refused_without_repeating_it(url, token):
    with pytest.raises(GemmtuneError) as raised:
        Api(url, token)
    assert "SECRET" not in str(raised.value)


def test_a_service_that_does_not_answer_is_unavailable():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        api = Api(f"127.0.0.1:{silent.getsockname()[1]}", timeout_s=0.05)
        with api, pytest.raises(ServiceUnavailable, match="gemmtune serve"):
            api.ping()


@pytest.fixture
def answering():
    """An Api whose server gives one canned answer."""
    canned = []

    class Canned(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = canned
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Canned) as mock, Api(f"127.0.0.1:{mock.server_port}") as api:

        def answer(status, body):
            canned[:] = status, body
            Thread(target=mock.handle_request).start()
            return api

        yield answer


def test_fields_from_a_newer_service_are_ignored(answering):
    body = json.dumps({"items": [{**MI300X.model_dump(), "memory": 1}], "total": 1})

    assert answering(200, body).targets.all() == [MI300X]


@pytest.mark.parametrize("status", [200, 302, 404, 502])
def test_a_proxys_page_is_not_taken_for_an_answer(answering, status):
    with pytest.raises(ServiceUnavailable, match="gemmtune service"):
        answering(status, "<html>").targets.all()


def test_the_api_loads_neither_the_service_nor_sql():
    check = "import sys, gemmtune.client.api; sys.exit(len({'fastapi', 'sqlalchemy'} & sys.modules.keys()))"

    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
