"""Only an admin's token decides a result's standing and its place in the history."""

from datetime import UTC, datetime, timedelta

import pytest

from gemmtune.model import Config, Demand, Solution
from tests.cache.helpers import served_index, won_by
from tests.factories import LAYER
from tests.service.helpers import bearer, refusal, worker_on

LATER = "2100-01-01T00:00:00Z"


def post(guarded, role, path, **body):
    return guarded.post(path, headers=bearer(guarded.secrets[role]), **body)


def restore(guarded, role, result, **changes):
    row = {**result.model_dump(mode="json"), **changes}
    return post(guarded, role, "/v1/backup", json={"results": [row]})


def deliver(guarded, route, result):
    """Store a result with a worker's token."""
    body = result.model_dump(mode="json")
    if route == "backup":
        return restore(guarded, "worker", result)
    if route == "solutions":
        return post(guarded, "worker", "/v1/solutions", json=body)
    guarded.database.jobs.submit(result.target.id, [Demand(problem=LAYER)], force=True)
    lease = guarded.database.queue.claim(worker_on(result.target)).lease
    return post(guarded, "worker", f"/v1/leases/{lease}/finish", json=body)


@pytest.fixture(params=["quarantine", "rollback"])
def withdrawn(request, guarded, target):
    """The result with solution 2, withdrawn in favour of that with solution 1."""
    results = guarded.database.results
    good, bad = (results.add(won_by(index, target=target, day=index)) for index in (1, 2))
    getattr(results, request.param)(bad.id if request.param == "quarantine" else good.id)
    return bad.result


def test_only_an_admin_undoes_a_withdrawal_with_a_backup(guarded, target, withdrawn):
    assert "decided_at" in refusal(restore(guarded, "worker", withdrawn, decided_at=LATER), 403)["detail"]
    line = withdrawn.model_dump_json()[:-1] + f',"decided_at":"{LATER}"}}'
    refusal(post(guarded, "submit", "/v1/imports", content=line), 403)
    assert served_index(guarded.database, target=target) == 1

    assert restore(guarded, "admin", withdrawn, decided_at=LATER).json() == {"added": 0}
    assert served_index(guarded.database, target=target) == 2


@pytest.mark.parametrize("route", ["backup", "solutions", "finish"])
def test_a_withdrawn_result_that_is_sent_again_stays_withdrawn(guarded, target, withdrawn, route):
    assert deliver(guarded, route, withdrawn).is_success
    assert served_index(guarded.database, target=target) == 1


@pytest.mark.parametrize(
    "forged",
    [
        {"standing": "quarantined"},
        {"standing": "rolled_back"},
        {"reason": "none"},
        {"decided_at": LATER},
        {"ranked_at": LATER},
        {"created_at": LATER},
    ],
    ids=str,
)
def test_a_worker_restores_plain_results_only(guarded, target, forged):
    result = won_by(1, target=target)

    assert next(iter(forged)) in refusal(restore(guarded, "worker", result, **forged), 403)["detail"]
    assert restore(guarded, "admin", won_by(2, target=target), **forged).json() == {"added": 1}
    assert restore(guarded, "worker", result, calls=5).json() == {"added": 1}


def test_a_worker_whose_clock_is_a_little_fast_can_restore(guarded, target):
    result = won_by(1, target=target, created_at=datetime.now(UTC) + timedelta(seconds=30))
    assert restore(guarded, "worker", result).json() == {"added": 1}


@pytest.mark.parametrize("route", ["solutions", "finish"])
def test_a_result_from_the_future_does_not_outrank_those_that_follow(guarded, target, route):
    guarded.database.targets.add(target)
    assert deliver(guarded, route, won_by(1, target=target, created_at=LATER)).is_success
    assert served_index(guarded.database, target=target) == 1

    restore(guarded, "admin", won_by(2, target=target, created_at=datetime.now(UTC) + timedelta(seconds=1)))
    assert served_index(guarded.database, target=target) == 2


@pytest.mark.parametrize("route", ["backup", "solutions", "finish"])
@pytest.mark.parametrize(
    ("barred", "disguised"),
    [
        (Solution(index=2, name="Cijk"), Solution(index=2, name="Cijk", config=Config(id=1))),
        (Solution(config=Config(id=1)), Solution(config=Config(id=1), index=9, name="algo1")),
    ],
    ids=["hipblaslt", "cublaslt"],
)
def test_a_field_that_its_library_ignores_does_not_hide_a_quarantined_kernel(
    guarded, target, route, barred, disguised
):
    results = guarded.database.results
    results.quarantine(results.add(won_by(0, target=target, solution=barred)).id)

    assert deliver(guarded, route, won_by(0, target=target, solution=disguised, day=1)).is_success
    assert results.lookup(target.id, [LAYER]) == [None]
