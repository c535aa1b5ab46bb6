"""What a client tells its source: each miss until that achieves something, and the counts of its calls."""

from itertools import count

import pytest

from gemmtune import Client, Problem
from gemmtune.cache import Database
from gemmtune.cache.demand import DemandLog
from gemmtune.client import refresher, reporter
from gemmtune.client.api import Api
from gemmtune.errors import DatabaseUnavailable
from gemmtune.model import Demand
from tests.client.cpu import CPU, LAYER, random, run_layer, tuned
from tests.support.server import running_server
from tests.support.waiting import eventually

QUEUE = 8
_sizes = count(100)


@pytest.fixture(autouse=True)
def _report_at_once(monkeypatch):
    monkeypatch.setattr(refresher, "REPORT_EVERY_S", 0.02)


@pytest.fixture(scope="module")
def _service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    with running_server(folder, env={"GEMMTUNE_MAX_QUEUED": str(QUEUE)}) as server, Api(server.url) as api:
        api.results.add(tuned())
        yield api


@pytest.fixture
def api(_service):
    yield _service
    for job in _service.jobs.page(state="queued").items:
        _service.jobs.cancel(job.id)


def new_problem():
    return Problem.linear(5, 12, next(_sizes), "f32")


def queued(api):
    return {job.title for job in api.jobs.page(state="queued").items}


def test_hits_misses_and_rejections_reach_the_service_while_the_client_runs(api):
    api.results.add(tuned(Problem.linear(5, 12, 8, "f32"), "no such kernel"))
    [before] = api.targets.summaries()
    with Client(api.location, device="cpu", refresh_s=0.05) as client:
        for _ in range(100):
            run_layer(client)
        for outputs in (8, 8, 9, 9, 9):
            client.linear(random(5, 12), random(outputs, 12))
        [status] = eventually(lambda: [each for each in api.clients.all() if each.misses == 3])
        assert (status.hits, status.rejections, status.live) == (100, client.stats().rejections, True)
        assert (status.etag, status.results, sum(status.rejections.values())) == (client.stats().etag, 2, 2)
    eventually(lambda: api.clients.all()[0].closed)
    assert api.targets.summaries()[0].hits - before.hits == 100


@pytest.mark.parametrize(("variable", "reported"), [("1", 1), ("0", 0)])
def test_reporting_can_be_switched_off(tmp_path, monkeypatch, variable, reported):
    monkeypatch.setenv("GEMMTUNE_REPORT", variable)
    with Database(tmp_path / "db") as database:
        database.results.add(tuned())
        with Client(database.location, device="cpu") as client:
            assert (bool(client.solve(LAYER)), client.solve(new_problem())) == (True, None)
        [summary] = database.targets.summaries()
        assert (summary.hits, summary.misses, len(database.clients.all())) == (reported,) * 3


def test_a_source_that_takes_no_reports_costs_one_warning_and_is_no_error(tmp_path, monkeypatch, caplog):
    attempts = []

    def refuse(*_):
        attempts.append(1)
        raise DatabaseUnavailable("it is read-only")

    monkeypatch.setattr(DemandLog, "report_misses", refuse)
    with Client(tmp_path / "db", device="cpu", refresh_s=0.02) as client:
        client.solve(LAYER)
        eventually(lambda: len(attempts) > 3)
        assert (client.stats().error, caplog.text.count("it is read-only")) == (None, 1)


def test_a_miss_is_queued_again_after_each_quarantine(api):
    problem = new_problem()
    with Client(api.location, device="cpu", refresh_s=86_400) as client:
        for kernel in ("first", "second", "third"):
            assert client.solve(problem) is None
            eventually(lambda: str(problem) in queued(api))
            api.results.quarantine(api.results.add(tuned(problem, kernel)).id)
            assert not queued(api)
            assert client.refresh()


def test_misses_that_met_a_full_queue_are_queued_when_it_has_room(api):
    filler = api.jobs.submit(CPU.id, [Demand(problem=new_problem()) for _ in range(QUEUE)])
    missed = [new_problem() for _ in range(2 * QUEUE)]
    with Client(api.location, device="cpu", refresh_s=0.05) as client:
        for problem in missed:
            client.solve(problem)
        eventually(lambda: missed[0] in [each.problem for each in api.demand.most_wanted(100)])
        api.jobs.cancel(filler.id)
        eventually(lambda: len(queued(api)) > QUEUE / 2)
        assert client.stats().error is None


def test_a_problem_is_reported_however_many_were_missed_before_it(api, monkeypatch):
    monkeypatch.setattr(reporter, "MAX_REMEMBERED", 2)
    with Client(api.location, device="cpu") as client:
        for problem in (new_problem() for _ in range(4)):
            client.solve(problem)
            eventually(lambda problem=problem: str(problem) in queued(api))


def test_a_miss_whose_job_was_cancelled_is_reported_again_later(api, monkeypatch):
    for module in (refresher, reporter):
        monkeypatch.setattr(module, "REPORT_AGAIN_S", 0.1)
    problem = new_problem()
    with Client(api.location, device="cpu") as client:
        for _ in range(2):
            eventually(lambda: client.solve(problem) or queued(api))
            api.jobs.cancel(api.jobs.page(state="queued").items[0].id)


def test_the_misses_of_one_range_of_rows_are_one_job_whose_result_serves_them_all(api):
    experts = Problem.linear(16, 12, next(_sizes), "f32", groups=3)
    with Client(api.location, device="cpu", refresh_s=86_400) as client:
        assert not any(client.solve(experts.with_n(rows)) for rows in (9, 13, 17))
        eventually(lambda: len(queued(api)) == 2)
        assert queued(api) == {str(experts), str(experts.with_n(32))}
        api.results.add(tuned(experts))
        assert client.refresh()
        assert [bool(client.solve(experts.with_n(rows))) for rows in (9, 13, 17)] == [True, True, False]
