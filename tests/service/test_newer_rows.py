"""A service whose database holds rows that a newer release wrote, as during a rolling upgrade."""

import pytest
from sqlalchemy import func, text

from gemmtune.cache.schema import problems, results
from gemmtune.model import Demand
from tests.cache.helpers import WORKER, execute, won_by
from tests.factories import LAYER, MI300X, make_best
from tests.service.helpers import solve

NEWER = LAYER.with_n(77)
EVERYTHING = {"Gemmtune-Features": "*"}


def make_newer(database, column):
    """Give the problem with n=77 a field that this release lacks."""
    changed = func.replace(column, '"n":77,', '"n":77,"novelty":1,')
    execute(database.location, column.table.update().values({column: changed}))


@pytest.fixture
def service(own_service):
    service = own_service()
    service.database.results.add(won_by(1, best=make_best()))
    return service


def test_a_result_that_it_does_not_understand_is_served_to_nobody(service):
    service.database.results.add(won_by(2, NEWER))
    make_newer(service.database, results.c.brief)
    execute(service.database.location, text("UPDATE alembic_version SET version_num = '99'"))

    snapshot = service.get(f"/v1/targets/{MI300X.id}/snapshot", headers=EVERYTHING).json()["results"]
    page = service.get("/v1/solutions", headers=EVERYTHING).json()["items"]

    assert [each["problem"]["n"] for each in (*snapshot, *page)] == [LAYER.n] * 2
    assert solve(service, NEWER, tune=False).status_code == 404
    assert service.database.results.lookup(MI300X.id, [NEWER]) == [None]
    assert service.database.results.snapshot(MI300X.id).skipped == 1


def test_a_task_that_it_does_not_understand_waits_and_holds_up_no_other(service):
    database = service.database
    job = database.jobs.submit(MI300X.id, [Demand(problem=NEWER), Demand(problem=LAYER.with_n(1))])
    database.demand.record_misses(MI300X.id, [Demand(problem=NEWER)])
    make_newer(database, problems.c.body)

    assert database.queue.claim(WORKER).problem.n == 1
    assert database.queue.claim(WORKER) is None
    assert (database.jobs.get(job.id).queued, database.jobs.get(job.id).failed) == (1, 0)
    assert [item.problem.n for item in database.jobs.items(job.id)] == [1]
    assert service.get("/").status_code == 200


def test_a_repeated_lookup_is_answered_for_each_callers_own_features(service):
    for headers in (EVERYTHING, None, EVERYTHING, None):
        assert ("best" in solve(service, headers=headers).json()["result"]) == bool(headers)


def test_a_snapshot_has_an_etag_for_each_set_of_features(service):
    url = f"/v1/targets/{MI300X.id}/snapshot"
    plain = service.get(url)

    whole = service.get(url, headers={**EVERYTHING, "If-None-Match": plain.headers["ETag"]})

    assert ["best" in each.json()["results"][0] for each in (plain, whole)] == [False, True]
    assert "Gemmtune-Features" in plain.headers["Vary"]


def test_routes_that_take_a_target_take_its_name_and_an_unknown_id(service):
    service.database.results.quarantine(service.database.results.add(won_by(2, NEWER)).id)

    for name, count in (("mi300x", 1), ("t1-0123", 0)):
        lookup = service.post("/v1/lookup", json={"target": name, "problems": [LAYER.model_dump()]})
        streams = [service.get(f"/v1/targets/{name}/{part}") for part in ("solutions", "withdrawn")]

        assert [each.status_code for each in (lookup, *streams)] == [200] * 3
        assert [lookup.text.count('"problem"'), *(each.text.count("\n") for each in streams)] == [count] * 3
