"""Requests generated from the OpenAPI schema. GEMMTUNE_TEST_EXAMPLES makes the run longer."""

import os

import hypothesis
import pytest
import schemathesis

from gemmtune.cache import Database
from tests.factories import make_result
from tests.support.server import running_server

EXAMPLES = int(os.environ.get("GEMMTUNE_TEST_EXAMPLES", 3))


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("schema")) as server:
        with Database(server.db) as database:
            database.results.add(make_result())
        yield schemathesis.openapi.from_url(f"{server.url}/openapi.json")


def _without_waiting(case):
    for part in (case.body, case.query):
        if isinstance(part, dict):
            part.pop("wait_s", None)
    return case


def test_no_generated_request_gets_a_server_error(schema):
    operations = [operation.ok() for operation in schema.get_all_operations()]
    assert len(operations) > 30

    for operation in operations:
        cases = (operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)

        @hypothesis.given(case=hypothesis.strategies.one_of(*cases))
        @hypothesis.settings(max_examples=EXAMPLES, suppress_health_check=list(hypothesis.HealthCheck))
        def check(case):
            response = _without_waiting(case).call()
            assert response.status_code < 500, response.text

        check()
