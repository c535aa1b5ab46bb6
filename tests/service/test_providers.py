from gemmtune.model.features import HEADER
from tests.factories import LAYER, TILED, won_by_triton

KNOWING_ALL = {HEADER: "*"}


def test_a_miss_is_queued_with_the_providers_asked_for_and_says_why_it_waits(http, target):
    http.post("/v1/workers", json={"id": target.id, "target": target.model_dump()})
    body = {"target": target.id, "problem": LAYER.model_dump(), "providers": "Triton, lt"}

    answer = http.post("/v1/solve", json=body).json()

    assert answer["job"]["settings"]["providers"] == ["lt", "triton"]
    assert "the provider triton is not available" in answer["detail"]


def test_an_unknown_provider_is_refused_with_the_known_ones(http, target):
    body, named = (
        {"target": target.model_dump(), "problems": [LAYER.model_dump()]},
        {"providers": ["cutlass"]},
    )
    for refusal in (
        http.post("/v1/jobs", json={**body, "settings": named}),
        http.post("/v1/solve/batch", json={**body, **named}),
    ):
        assert (refusal.status_code, refusal.json()["field"]) == (422, "providers")
        assert "lt, repack, rocblas, triton" in refusal.json()["detail"]


def test_a_released_worker_gets_lt_work_without_other_providers_solutions(own_service, target):
    http = own_service()  # in the shared one, other targets' winners would be hints too
    http.database.results.add(won_by_triton(LAYER.with_n(1), target))
    job = {"target": target.id, "problems": [LAYER.model_dump()], "settings": {"providers": ["lt"]}}
    http.post("/v1/jobs", json=job)
    worker = {"id": target.id, "target": target.model_dump()}

    released = http.post("/v1/leases", json=worker)
    http.delete(f"/v1/leases/{released.json()['lease']}")
    current = http.post("/v1/leases", json=worker, headers=KNOWING_ALL)

    assert ("provider" in released.text, len(released.json()["hints"])) == (False, 1)
    assert current.json()["hints"][1]["name"] == TILED.name
