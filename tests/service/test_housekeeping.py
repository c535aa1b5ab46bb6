"""What only the service does for a fleet: described targets, retunes as jobs, and who may do what."""

import pytest
from sqlalchemy import func, select

from gemmtune.cache.schema import problems
from gemmtune.model import Settings, Target
from gemmtune.model.schedule import Effort
from gemmtune.model.value import INT64_MAX
from gemmtune.worker.retune_jobs import submit_retune
from tests.cache.helpers import demands, prune, won_by
from tests.factories import LAYER, MI300X
from tests.service.helpers import bearer, own_target, refusal, solve, worker_on
from tests.support.waiting import eventually


def described(target):
    return target.model_dump(exclude={"id", "build_digest"})


def test_a_target_is_found_by_what_the_c_api_tells_while_that_is_unambiguous(http, target):
    assert "no known target" in refusal(http.post("/v1/targets/match", json=described(target)), 404)["detail"]
    assert solve(http, target=described(target)).status_code == 202  # it becomes a target without a digest
    http.database.results.add(won_by(1, target=target))

    assert solve(http, target=described(target)).json()["result"]["target"]["id"] == target.id
    assert http.post("/v1/targets/match", json=described(target)).json()["id"] == target.id
    for field in ("version", "revision", "arch", "device_name", "compute_units"):
        other = described(target) | {field: 7 if field == "compute_units" else "7"}
        assert solve(http, target=other, tune=False).status_code == 404

    rebuilt = Target(**described(target), build_digest="rebuilt")
    assert solve(http, target=rebuilt).status_code == 202
    detail = refusal(solve(http, target=described(target)), 422)["detail"]
    assert (target.id in detail, rebuilt.id in detail) == (True, True)
    assert solve(http, target=rebuilt, tune=False).status_code == 404


def test_a_retune_is_queued_for_the_new_targets_workers_with_its_labels(http, target):
    database, newer = http.database, own_target()
    database.backup.restore(won_by(n, LAYER.with_n(n), target) for n in (1, 2, 3))
    database.demand.record(target.id, demands(2, calls=9))
    database.labels.add(target.id, "kept", [LAYER.with_n(1), LAYER.with_n(2)])
    database.labels.add(target.id, "other", [LAYER.with_n(2), LAYER.with_n(3)])
    body = {"source": target.id, "target": newer.model_dump(), "label": "kept"}

    [job] = http.post("/v1/jobs/retune", json=body).json()["items"]

    assert (job["target"], job["queued"], job["label"], job["created_by"]) == (newer.id, 2, "kept", "local")
    first = database.queue.claim(worker_on(newer))
    assert (first.problem.n, first.hints[0].index) == (2, 2)
    assert {each.name: each.problems for each in database.labels.all() if each.target == newer.id} == {
        "kept": 2,
        "other": 1,
    }


@pytest.mark.parametrize(
    ("route", "allowed"),
    [
        ("POST /v1/prune", {"admin"}),
        ("GET /v1/tokens", {"admin"}),
        ("POST /v1/jobs/retune", {"submit", "admin"}),
        ("POST /v1/labels", {"submit", "worker", "admin"}),
    ],
)
def test_housekeeping_needs_its_role(guarded, route, allowed):
    statuses = {
        role: guarded.request(*route.split(), json={}, headers=bearer(secret)).status_code
        for role, secret in guarded.secrets.items()
    }
    assert {role for role, status in statuses.items() if status != 403} == allowed


def test_a_token_shows_its_last_use_and_stops_working_when_it_has_expired(guarded):
    used, idle, expired = (
        guarded.database.tokens.create(name, "read", expires_in_s=in_s)[1]
        for name, in_s in (("used", 3600), ("idle", None), ("expired", -1))
    )
    assert guarded.get("/v1/targets", headers=bearer(used)).status_code == 200
    assert "expired" in refusal(guarded.get("/v1/targets", headers=bearer(expired)), 401)["detail"]

    def listed():
        answer = guarded.get("/v1/tokens", headers=bearer(guarded.secrets["admin"]))
        assert idle not in answer.text
        return {each["name"]: each["last_used_at"] for each in answer.json()["items"]}

    eventually(lambda: listed()["used"])
    assert (listed()["idle"], listed()["expired"]) == (None, None)


def test_a_read_token_can_neither_fill_the_database_nor_reorder_the_queue(own_service):
    http = own_service(max_queued=10, require_token=True)
    database = http.database
    database.targets.add(MI300X)
    database.jobs.submit(MI300X.id, demands(1, 2))
    body = {"problems": [LAYER.with_n(n).model_dump() for n in range(2, 102)], "calls": [INT64_MAX] * 100}

    http.post(
        "/v1/solve/batch", json=body | {"tune": False}, headers=bearer(database.tokens.create("r", "read")[1])
    )

    assert eventually(lambda: database.targets.summaries()[0].misses) == 100 * 1_000_000
    assert database._sql.read(select(func.count()).select_from(problems))[0][0] <= 12
    assert database.queue.claim(worker_on(MI300X)).problem.n == 1


def test_a_token_that_has_used_up_its_turns_leaves_others_theirs(own_service):
    http = own_service(require_token=True)
    greedy, other = (bearer(http.database.tokens.create(name, "read")[1]) for name in ("greedy", "other"))
    for turns in (http.service.stream_turns, http.service.own_heavy_turns):
        turns["greedy"].count = 10**6

    for method, path in (("GET", "/v1/backup"), ("POST", "/v1/shapes")):
        statuses = [
            http.request(method, path, content="8x8x8", headers=each).status_code for each in (greedy, other)
        ]
        assert statuses == [429, 200]


def test_a_retune_that_is_stopped_at_its_first_job_has_carried_all_labels(database):
    newer = own_target()
    database.results.add(won_by(1))
    database.targets.add(newer)
    for name in ("a", "b"):
        database.labels.add(MI300X.id, name, [LAYER])

    def stop(*_, **__):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        submit_retune(database, newer, Effort(Settings()), stop, None, "a")
    assert [each.name for each in database.labels.all() if each.target == newer.id] == ["a", "b"]


@pytest.mark.parametrize(
    ("route", "wanted"),
    [
        ("/v1/solve", {"problem": LAYER.model_dump()}),
        ("/v1/jobs", {"problems": [LAYER.model_dump()]}),
        ("/v1/demand", {"problems": [LAYER.model_dump()]}),
    ],
)
def test_a_write_brings_back_a_target_that_is_pruned_under_it(http, target, monkeypatch, route, wanted):
    register = http.service.register_target

    def register_then_prune(named):
        registered = register(named)
        prune(http.database, target=target.id)
        return registered

    monkeypatch.setattr(http.service, "register_target", register_then_prune)
    response = http.post(route, json={"target": target.model_dump(), **wanted})
    assert response.is_success, response.text
    assert target in http.database.targets.all()


def test_a_lookup_whose_job_is_pruned_stops_waiting_and_misses(http, target, monkeypatch):
    async def prune_meanwhile(job_ids, *_):
        prune(http.database, target=target.id)
        assert http.database.jobs.finished(job_ids) == job_ids

    monkeypatch.setattr(http.service.waiters, "wait", prune_meanwhile)
    assert refusal(solve(http, target=target, wait_s=30), 404)["reason"] in ("untuned", "other_targets")
