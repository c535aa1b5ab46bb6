"""Many clients ask for a snapshot while results arrive."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from gemmtune.client.api import Api
from gemmtune.client.connection import ServiceUnavailable
from gemmtune.model import snapshot
from gemmtune.model.features import FEATURES, HEADER
from gemmtune.model.snapshot import PARTS_HEADER, Snapshot
from gemmtune.model.snapshot_part import Part
from tests.cache.helpers import demands, won_by
from tests.factories import LAYER, results_in
from tests.service.helpers import worker_on
from tests.support.waiting import eventually

WAITING = 50  # more than the threads that other routes share


def fill(store, target, results=40):
    store.backup.restore(won_by(n, LAYER.with_n(n), target) for n in range(1, results + 1))


def test_waiting_requests_share_a_build_and_leave_leases_their_threads(own_service, target, monkeypatch):
    http = own_service()
    fill(http.database, target)
    http.database.jobs.submit(target.id, demands(999))
    lease = http.database.queue.claim(worker_on(target)).lease
    results, snapshots = http.database.results, http.service.snapshots
    builds, askers, may_end, build, get = [], [], Event(), results.snapshot_as, snapshots.get

    def slow_build(*arguments):
        builds.append(built := build(*arguments))
        may_end.wait()
        return built

    monkeypatch.setattr(results, "snapshot_as", slow_build)
    monkeypatch.setattr(snapshots, "get", lambda *arguments: askers.append(1) or get(*arguments))
    path = f"/v1/targets/{target.id}/snapshot"
    with ThreadPoolExecutor(WAITING + 1) as pool:
        try:
            early = pool.submit(http.get, path)
            eventually(lambda: builds)
            results.add(won_by(1, target=target))
            late = [pool.submit(http.get, path) for _ in range(WAITING)]
            eventually(lambda: len(askers) > WAITING)
            assert http.post(f"/v1/leases/{lease}/renew").status_code == 204
            results.add(won_by(2, target=target, day=1))
        finally:
            may_end.set()

    assert [len(each.result().json()["results"]) for each in (early, *late)] == [40] + [41] * WAITING
    assert len(builds) == 2


def test_made_up_sets_of_features_hold_up_no_client(own_service, target, monkeypatch):
    http = own_service()
    fill(http.database, target)
    begun, may_end, build = [], Event(), http.database.results.snapshot_as

    def stuck_if_rare(view, held):
        if len(view.known) == 1:
            begun.append(view)
            may_end.wait()
        return build(view, held)

    monkeypatch.setattr(http.database.results, "snapshot_as", stuck_if_rare)
    path = f"/v1/targets/{target.id}/snapshot"
    with ThreadPoolExecutor(len(FEATURES)) as pool:
        try:
            rare = [pool.submit(http.get, path, headers={HEADER: feature}) for feature in FEATURES]
            eventually(lambda: begun and len(http.service.rare_snapshots._locks) == len(FEATURES))
            assert (len(http.get(path).json()["results"]), len(begun)) == (40, 1)
        finally:
            may_end.set()
    assert {each.result().status_code for each in rare} == {200}


@pytest.mark.parametrize("results", [0, 1, 40])
def test_the_parts_in_a_row_are_one_sound_gzip_stream(http, target, results):
    http.database.targets.add(target)
    fill(http.database, target, results)
    path = f"/v1/targets/{target.id}/snapshot"

    with http.stream("GET", path, headers={"Accept-Encoding": "gzip"}) as answer:
        unpacked = gzip.decompress(b"".join(answer.iter_raw()))  # which checks its length and checksum

    assert unpacked == http.get(path, headers={"Accept-Encoding": "identity"}).content
    assert sorted(each["problem"]["n"] for each in json.loads(unpacked)["results"]) == [
        *range(1, results + 1)
    ]


def test_only_the_parts_that_differ_are_sent(http, target):
    fill(http.database, target)

    def parts_for(held):
        answer = http.get(f"/v1/targets/{target.id}/snapshot", headers={PARTS_HEADER: held.summary})
        return list(Part.read_all(answer.content))

    held = Snapshot.of_parts(parts_for(Snapshot()))
    assert (held.size, parts_for(held)) == (40, [])
    http.database.results.add(newer := won_by(99, LAYER.with_n(7), target, day=1))
    assert results_in(Snapshot.of_parts(parts_for(held))) == (newer,)


def test_a_change_that_the_summary_hides_is_found_by_the_digest(server, target, monkeypatch):
    with Api(server.url) as api:
        stored = api.results.add(won_by(1, target=target))
        held = api.results.snapshot(target.id)
        api.results.quarantine(stored.id)
        vars(held)["summary"] = api.results.snapshot(target.id).summary

        assert api.results.snapshot(target.id, held).size == 0

        monkeypatch.setattr(snapshot.Snapshot, "digest", "another")
        with pytest.raises(ServiceUnavailable, match="does not match its digest"):
            api.results.snapshot(target.id, held)


def test_snapshots_beyond_the_memory_for_them_are_dropped_and_still_served(own_service, target):
    http = own_service(max_snapshot_bytes=1)
    fill(http.database, target)
    for evidence in (False, True, False):
        answer = http.get(f"/v1/targets/{target.id}/snapshot", params={"evidence": evidence})
        assert (len(answer.json()["results"]), len(http.service.snapshots._held)) == (40, 1)
