"""Grouped problems over HTTP, for callers that declare no features."""

from gemmtune.model import Demand, Worker
from gemmtune.model.queries import coverage_of
from tests.cache.kinds import BLOCK_SCALED, EXPERTS, without_lt_kernel
from tests.factories import make_result
from tests.service.helpers import refusal, solve


def test_whoever_sends_a_problem_without_an_lt_kernel_gets_the_kernel_that_runs(own_service, target):
    http = own_service()
    stored = http.database.results.add(without_lt_kernel(EXPERTS, target))
    body = {"target": target.id, "problems": [EXPERTS.model_dump()]}

    for result in (
        solve(http, EXPERTS, target=target).json()["result"],
        http.post("/v1/lookup", json=body).json()["items"][0],
    ):
        assert (result["problem"]["n"], result["best"]["solution"]["name"]) == (128, "64x64")
    assert "Problem.groups" in refusal(http.get(f"/v1/solutions/{stored.id}"), 406)["detail"]


def test_a_workspace_too_small_for_the_only_kernel_is_a_miss(own_service, target):
    http, best = own_service(), without_lt_kernel().best
    roomy = best.model_copy(update={"solution": best.solution.model_copy(update={"workspace_bytes": 64})})
    http.database.results.add(without_lt_kernel(EXPERTS, target, best=roomy))
    assert refusal(solve(http, EXPERTS, target=target, workspace_bytes=0), 404)["reason"] == "workspace"


def test_a_released_worker_gets_no_hint_from_a_block_scaled_result(own_service, target):
    http, plain = own_service(), BLOCK_SCALED.replace(scale_a=None, scale_b=None)
    http.database.results.add(make_result(BLOCK_SCALED, target))
    http.database.jobs.submit(target.id, [Demand(problem=EXPERTS), Demand(problem=plain)])
    worker = Worker(id="released", target=target).model_dump()

    first, second = (http.post("/v1/leases", json=worker) for _ in range(2))

    assert (first.json()["problem"]["scale_a"], first.json()["hints"], second.status_code) == (
        "scalar",
        [],
        204,
    )


def test_hits_and_misses_move_the_coverage(own_service, target):
    database = own_service().database
    database.results.add(without_lt_kernel(EXPERTS, target))
    database.demand.record_misses(target.id, [Demand(problem=EXPERTS.with_n(200))])
    database.demand.record_hits(target.id, {EXPERTS.key: 8, EXPERTS.with_n(200).key: 1})
    assert str(coverage_of(database, target, None)) == "66.7%"
