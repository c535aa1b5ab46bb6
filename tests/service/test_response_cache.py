from time import monotonic

from gemmtune.model import Solution
from gemmtune.service.response_cache import STALE_AFTER_S, ResponseCache
from tests.factories import MI300X, make_result
from tests.service.helpers import refusal, solve
from tests.support.waiting import eventually


def _filled_cache():
    cache = ResponseCache()
    cache.note_revisions({MI300X.id: 1}, monotonic() + 3600)
    cache.generation.targets[None] = MI300X
    return cache


def test_the_cache_lasts_until_a_revision_changes():
    cache = _filled_cache()

    cache.note_revisions({MI300X.id: 1}, monotonic() + 3600)
    assert cache.generation.targets
    cache.note_revisions({MI300X.id: 2}, monotonic() + 3600)
    assert not cache.generation.targets


def test_the_cache_is_not_used_once_the_database_has_been_silent_for_the_stated_time():
    cache = _filled_cache()

    cache.note_revisions({MI300X.id: 1}, monotonic() - STALE_AFTER_S)

    assert not cache.generation.targets


def test_a_rollback_and_a_quarantine_reach_this_replica_at_once_and_others_soon(own_service):
    here, there = own_service(), own_service()
    older = here.database.results.add(make_result(solution=Solution(index=1)))
    here.database.results.add(make_result(solution=Solution(index=2)))

    def served(replica):
        response = solve(replica, tune=False)
        return response.json()["result"]["solution"]["index"] if response.is_success else None

    for replica in (here, there):
        eventually(lambda replica=replica: served(replica) == 2 and replica.service.responses.generation.hits)

    here.post(f"/v1/solutions/{older.id}/rollback")
    assert served(here) == 1
    eventually(lambda: served(there) == 1)

    here.post(f"/v1/solutions/{older.id}/quarantine", json={"reason": "NaNs in production"})
    assert refusal(solve(here, tune=False), 404)["reason"] == "quarantined"
    eventually(lambda: served(there) is None)
