"""`fp8` in a request is FNUZ for a gfx942, and OCP for other GPUs."""

import pytest

from gemmtune.model import Problem
from tests.factories import H100, make_result
from tests.service.helpers import refusal

_SIZES = {"m": 64, "n": 48, "k": 32}
_GENERIC = {**_SIZES, "dtype": "fp8"}


@pytest.fixture
def stored(http, target):
    """A result in each encoding on a gfx942, and an OCP one on an H100."""
    for dtype, where in (("f8e4m3fnuz", target), ("f8e4m3", target), ("f8e4m3", H100)):
        http.database.results.add(make_result(Problem(**_SIZES, dtype=dtype), where))
    http.service.changed()


@pytest.mark.parametrize(
    ("path", "field", "answer_in"),
    [
        ("/v1/solve", "problem", lambda answer: answer["result"]),
        ("/v1/solve/batch", "problems", lambda answer: answer["answers"][0]["result"]),
        ("/v1/lookup", "problems", lambda answer: answer["items"][0]),
        ("/v1/history", "problem", lambda answer: answer["items"][0]),
    ],
)
def test_a_lookup_follows_its_target(http, target, stored, path, field, answer_in):
    def found(dtype, where):
        problem = {**_SIZES, "dtype": dtype}
        body = {field: problem if field == "problem" else [problem], "target": where.id}
        return answer_in(http.post(path, json=body).json())["problem"]["a_type"]

    assert found("fp8", target) == "f8e4m3fnuz"
    assert found("fp8", H100) == found("e4m3fn", target) == "f8e4m3"


def test_a_job_and_an_upload_follow_their_target(http, target):
    job = http.post("/v1/jobs", json={"problems": [_GENERIC], "target": target.model_dump()}).json()
    [item] = http.database.jobs.items(job["id"])
    assert item.problem.a_type == "f8e4m3fnuz"
    read = http.post("/v1/shapes", params={"dtype": "fp8", "target": target.id}, content="64x48x32").json()
    assert Problem(**read["demands"][0]["problem"]) == item.problem


def test_calls_count_for_the_targets_own_fp8(http, target, stored):
    http.post("/v1/demand", json={"problems": [_GENERIC], "calls": [7], "target": target.id})
    listed = http.get("/v1/solutions", params={"dtype": "fp8", "target": target.id}).json()["items"]
    assert [(each["problem"]["a_type"], each["calls"]) for each in listed] == [("f8e4m3fnuz", 7)]
    assert "f8e4m3fnuz" in http.get("/results", params={"dtype": "fp8", "target": target.id}).text


def test_a_problem_that_is_impossible_only_as_fnuz_is_refused(http, target):
    problem = {**_GENERIC, "c_type": "f8e4m3", "d_type": "fp8", "beta": 1, "in_place": True}
    response = http.post("/v1/solve", json={"problem": problem, "target": target.model_dump()})
    assert refusal(response, 422)["detail"].startswith("with fp8 as FNUZ, ")
