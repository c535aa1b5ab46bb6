import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gemmtune.model.wire import MAX_BATCH, MAX_JOB_PROBLEMS, MAX_WAIT_S
from gemmtune.service.limits import MAX_FIELDS, MAX_NESTING
from tests.factories import LAYER, MI300X, make_result
from tests.service.helpers import refusal, solve
from tests.support.waiting import PATIENCE_S, eventually

JSON = {"Content-Type": "application/json"}
SMALL = {"m": 8, "n": 8, "k": 8, "dtype": "f32"}


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/v1/solve", {}, "problem"),
        ("/v1/solve", [], "body"),
        ("/v1/solve", {"problem": SMALL, "wait": 1}, "wait"),
        ("/v1/solve", {"problem": {**SMALL, "transA": "T"}}, "problem.transA"),
        ("/v1/solve", {"problem": {**SMALL, "m": -1}}, "problem.m"),
        ("/v1/solve", {"problem": {**SMALL, "lda": 2}}, "problem.lda"),
        ("/v1/solve", {"problem": {**SMALL, "dtype": "uint8"}}, "problem.dtype"),
        ("/v1/solve", {"problem": {**SMALL, "alpha": float("nan")}}, "problem.alpha"),
        ("/v1/solve", {"problem": SMALL, "target": 7}, "target"),
        ("/v1/solve", {"problem": SMALL, "target": "a\0b"}, "target"),
        ("/v1/solve", {"problem": SMALL, "target": {**MI300X.model_dump(), "version": "1"}}, "target.id"),
        ("/v1/solve", {"problem": SMALL, "wait_s": MAX_WAIT_S + 1}, "wait_s"),
        ("/v1/solve/batch", {"problems": [SMALL, {**SMALL, "k": "many"}]}, "problems.1.k"),
        ("/v1/solve/batch", {"problems": [SMALL], "calls": [1, 2]}, "calls"),
        ("/v1/solve/batch", {"problems": [SMALL] * (MAX_BATCH + 1)}, "problems"),
        ("/v1/jobs", {"problems": [SMALL] * (MAX_JOB_PROBLEMS + 1)}, "problems"),
        ("/v1/jobs", {"problems": []}, "problems"),
    ],
)
def test_a_bad_field_is_refused_by_name(http, path, body, field):
    problem = refusal(http.post(path, content=json.dumps(body), headers=JSON), 422)

    assert problem["field"] == field
    assert problem["detail"].startswith(f"{field}: ")


@pytest.mark.parametrize(
    ("url", "field"),
    [
        ("/v1/solutions?speedup=2", "speedup"),
        ("/v1/solutions?limit=1001", "limit"),
        ("/v1/solutions?cursor=made-up", "cursor"),
        ("/v1/jobs?state=sleeping", "state"),
        ("/v1/jobs/a%00b", "url"),
    ],
)
def test_a_bad_parameter_is_refused_by_name(http, url, field):
    assert refusal(http.get(url), 422)["field"] == field


@pytest.mark.parametrize("body", [b"", b"{", b"\xff\xfe{\0}\0", b'"\\ud800"', b"[" * 100_000, b"9" * 10_000])
def test_a_body_that_is_not_json_is_refused(http, body):
    assert refusal(http.post("/v1/solve", content=body, headers=JSON), 422)["field"] == "body"


def test_a_byte_order_mark_is_accepted(http, target):
    body = json.dumps({"problem": SMALL, "target": target.model_dump()}).encode("utf-8-sig")

    assert http.post("/v1/solve", content=body, headers=JSON).status_code == 202


def test_a_form_is_told_which_header_it_lacks(http):
    assert "application/json" in refusal(http.post("/v1/solve", data={"problem": "1"}), 415)["detail"]


def test_unknown_routes_and_methods_are_problem_json_too(http):
    refusal(http.get("/v2/solve"), 404)
    refusal(http.get("/v1/solve"), 405)


def test_nesting_is_refused_just_past_its_limit(http):
    def detail(depth):
        return refusal(http.post("/v1/solve", content="[" * depth + "]" * depth, headers=JSON), 422)["detail"]

    assert "nests" not in detail(MAX_NESTING)
    assert "nests" in detail(MAX_NESTING + 1)


def test_brackets_in_text_are_not_nesting(http, target):
    result = make_result(target=target, notes=("\\", '"' + "[" * 50 + ":" * 99 + "]" * 50))

    assert http.post("/v1/solutions", content=result.model_dump_json(), headers=JSON).status_code == 201


def test_many_faults_give_a_short_answer(http):
    response = http.post("/v1/solve", json={f"{index}{'x' * 1000}": 0 for index in range(MAX_FIELDS)})

    assert len(refusal(response, 422)["errors"]) == 10
    assert len(response.content) < 10_000


def test_an_object_with_too_many_fields_is_refused_unread(http):
    problem = {str(index): {} for index in range(MAX_FIELDS + 1)}

    assert "fields" in refusal(http.post("/v1/solve", json={"problem": problem}), 422)["detail"]


def test_a_large_body_is_refused_whether_or_not_its_length_is_declared(http):
    body = b" " * (http.service.settings.max_body_bytes + 1)

    for content in (body, iter([body])):
        assert "4 MiB" in refusal(http.post("/v1/solve", content=content, headers=JSON), 413)["detail"]


def test_a_result_may_be_larger_than_a_request(http, target):
    padded = make_result(target=target).model_dump_json() + " " * http.service.settings.max_body_bytes

    assert http.post("/v1/solutions", content=padded, headers=JSON).status_code == 201


def test_a_full_queue_refuses_new_work_but_not_what_it_holds(own_service):
    http = own_service(max_queued=1)
    solve(http, target=MI300X)

    for response in (solve(http, LAYER.with_n(2)), http.post("/v1/jobs", json={"problems": [SMALL]})):
        refusal(response, 429)
        assert response.headers["Retry-After"]
    assert solve(http).status_code == 202


def test_waiting_requests_leave_lookups_their_threads_and_have_a_limit(own_service):
    crowd = 50  # more than there are threads
    http = own_service(max_waiting=crowd)
    http.database.results.add(make_result())

    with ThreadPoolExecutor(crowd) as pool:
        waits = [pool.submit(solve, http, LAYER.with_n(2), wait_s=PATIENCE_S) for _ in range(crowd)]
        eventually(lambda: http.service.waiters.count == crowd)

        assert solve(http).status_code == 200
        (job,) = http.get("/v1/jobs").json()["items"]
        assert refusal(solve(http, LAYER.with_n(2), wait_s=1), 429)["field"] == "wait_s"
        assert not any(wait.done() for wait in waits)
        http.delete(f"/v1/jobs/{job['id']}")
