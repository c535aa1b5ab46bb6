"""What the service's tests share besides fixtures."""

import uuid

from prometheus_client.parser import text_string_to_metric_families

from gemmtune.model import Target, Worker
from tests.factories import LAYER, MI300X


def own_target():
    """A target that no other test uses."""
    return Target(**{**MI300X.model_dump(exclude={"id"}), "revision": uuid.uuid4().hex})


def worker_on(target):
    return Worker(id=f"node/{uuid.uuid4().hex}", target=target)


def solve(http, problem=LAYER, *, target=None, headers=None, **fields):
    named = target.model_dump() if isinstance(target, Target) else target
    body = {"problem": problem.model_dump(), "target": named, **fields}
    return http.post("/v1/solve", json=body, headers=headers)


def refusal(response, status):
    """The body of an error, which must have that status and be problem+json."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def metric(http, name, **labels):
    samples = (
        s for family in text_string_to_metric_families(http.get("/metrics").text) for s in family.samples
    )
    return next((s.value for s in samples if s.name == name and labels.items() <= s.labels.items()), None)
