"""use_service.py URL: an application misses, gets a tuned result, and loses it to a quarantine."""

import json
import sys
import time

import numpy as np

from gemmtune import Client, Problem
from gemmtune.client.api import Api

LAYER = Problem.linear(tokens=24, in_features=48, out_features=40, dtype="f32")
rng = np.random.default_rng(0)
x, weight = rng.standard_normal((24, 48), "float32"), rng.standard_normal((40, 48), "float32")


def eventually(condition):
    deadline = time.monotonic() + 180
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def multiply(client):
    np.testing.assert_allclose(client.linear(x, weight), x @ weight.T, atol=1e-4)
    return client.stats()


def tuned_for_a_job(api):
    items = [item for job in api.jobs.page(state="done").items for item in api.jobs.items(job.id)]
    return [item for item in items if item.problem.m == LAYER.m]


def serves_another(client, result):
    """The miss after a quarantine is queued, so a newer result may come at any moment."""
    now = client.solve(LAYER)
    return now is None or now.created_at != result.created_at


with Client(sys.argv[1], device="cpu", refresh_s=0.1, timeout_s=120) as client, Api(sys.argv[1]) as api:
    untuned = multiply(client)
    (item,) = eventually(lambda: tuned_for_a_job(api))
    stored = api.results.get(item.result_id)

    served = eventually(lambda: client.solve(LAYER))
    hits_before = client.stats().hits
    tuned = multiply(client)

    api.results.quarantine(stored.id, "made up")
    eventually(lambda: serves_another(client, served))
    withdrawn = multiply(client)

seen = {
    "before tuning": {"hits": untuned.hits, "misses": untuned.misses},
    "queued": item.problem.key,
    "served what was stored": (served.solution, served.verified) == (stored.solution, True),
    "after tuning": {"hits": tuned.hits - hits_before},
    "rejections": withdrawn.rejections,
    "error": withdrawn.error,
}
print(json.dumps(seen))
